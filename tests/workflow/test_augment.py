"""Boxes go where their pixels go, whatever the augmentation."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tests.workflow.tiny import config, write_squares
from yolo_lite import ModelCard, load_dataset
from yolo_lite.workflow.training.augment import augment, recolour
from yolo_lite.workflow.training.batches import Sampler, padded_count
from yolo_lite.workflow.training.photos import Photos

CPU = torch.device("cpu")
NO_COLOUR = {"hue": 0, "saturation": 0, "exposure": 0}
NOTHING = {**NO_COLOUR, "zoom": 0, "shift": 0, "flip": 0}


def sampler(root, size, folder=None):
    card = ModelCard("detector", "tiny", ["red", "blue"], size)
    return Sampler(Photos(load_dataset(root).samples, card, folder or root.parent))


def first_batch(root, mosaic, size=96, batch=8):
    photos = sampler(root, size)
    tiles, draws = photos.plan(batch, mosaic, np.random.default_rng(0))
    return photos.batch(tiles[0], draws[0], CPU), tiles[0, ..., 0]


@pytest.mark.parametrize("flip", [0, 1])
def test_without_other_augmentation_the_image_and_its_box_are_the_datasets_or_their_mirror(tmp_path, flip):
    root = write_squares(tmp_path / "data", shape=(64, 96))
    batch, tiles = first_batch(root, mosaic=False)
    images, targets, _ = augment(batch, config(**{**NOTHING, "flip": flip}))
    assert targets.valid.sum() == 8
    for index, source in enumerate(tiles.flatten()):
        image, truth = load_dataset(root)[source]
        x1, y1, x2, y2 = truth["boxes"][0].tolist()
        assert_close(images[index], (image.flip(2) if flip else image) / 255, atol=1e-4, rtol=0)
        assert targets.boxes[index].tolist() == pytest.approx(
            [96 - x2, y1, 96 - x1, y2] if flip else [x1, y1, x2, y2], abs=1e-3
        )
        assert (targets.labels[index], targets.images[index]) == (truth["labels"][0], index)


@pytest.mark.parametrize("mosaic", [False, True])
@pytest.mark.parametrize("rotation", [0, 40])
def test_a_box_in_full_view_is_tight_around_pixels_of_its_colour(tmp_path, mosaic, rotation):
    batch, _ = first_batch(write_squares(tmp_path / "data", train=32, shape=(64, 96)), mosaic, batch=32)
    images, targets, _ = augment(batch, config(**NO_COLOUR, zoom=0.4, rotation=rotation))
    checked = 0
    for box, label, image in zip(*(field[targets.valid] for field in targets[:3])):
        others = targets.boxes[targets.valid & (targets.images == image)]
        near = ((others[:, :2] < box[2:] + 4) & (others[:, 2:] > box[:2] - 4)).all(dim=1)
        if near.sum() == 1 and box.min() > 3 and box[2] < 93 and box[3] < 61:
            x1, y1, x2, y2 = (box + torch.tensor([-2, -2, 3, 3])).int().tolist()
            ys, xs = (images[image, 2 * label, y1:y2, x1:x2] > 0.6).nonzero().T  # red is channel 0, and blue 2
            assert_close(
                torch.stack([xs.min() + x1, ys.min() + y1, xs.max() + x1 + 1, ys.max() + y1 + 1]).float(),
                box,
                atol=2,
                rtol=0,
            )
            checked += 1
    assert checked >= 5


def test_boxes_that_a_mosaic_leaves_out_of_view_are_masked_and_the_others_clipped(tmp_path):
    batch, _ = first_batch(write_squares(tmp_path / "data", train=32), mosaic=True, size=64, batch=32)
    _, targets, _ = augment(batch, config())
    assert 16 < targets.valid.sum() < 64  # about a quarter of the 128 are in view
    seen = targets.boxes[targets.valid]
    assert seen.min() >= 0 and seen.max() <= 64 and (seen[:, 2:] > seen[:, :2]).all()


def test_hue_turns_colours_about_grey_and_saturation_and_exposure_scale_them():
    pixel = torch.tensor([200.0, 100.0, 30.0]).view(1, 3, 1, 1)

    def changed(draws, **strengths):
        return 255 * recolour(pixel, torch.tensor([draws]), config(**{**NO_COLOUR, **strengths})).flatten()

    assert_close(changed([1.0, 0, 0, 0], hue=120), torch.tensor([30.0, 200, 100]))
    assert_close(changed([0, -1.0, 0, 0], saturation=1), torch.tensor([110.0, 110, 110]))
    assert_close(changed([0, 0, 1.0, 0], exposure=0.5), torch.tensor([255.0, 150, 45]))


def test_noise_has_the_chosen_deviation():
    noisy = recolour(torch.full((1, 3, 64, 64), 128.0), torch.tensor([[0, 0, 0, 1.0]]), config(noise=0.05))
    assert noisy.std() == pytest.approx(0.05, rel=0.05)


def test_an_epoch_shows_every_image_and_fills_its_last_batch(tmp_path):
    photos = sampler(write_squares(tmp_path / "data", train=10), 64)
    tiles = photos.plan(4, True, np.random.default_rng(0))[0][..., 0]
    assert tiles.shape == (3, 4, 2, 2)
    assert all(set(place) == set(range(10)) for place in tiles.reshape(12, 4).T)


def test_a_crowded_image_keeps_every_label_and_enlarges_only_its_own_batch(squares):
    rows = [f"0 {(i % 40 + 0.5) / 40} {(i // 40 + 0.5) / 25} 0.02 0.03\n" for i in range(1000)]
    (squares / "train/labels/0.txt").write_text("".join(rows))
    photos = sampler(squares, 64)
    batches = [photos.batch(*step, CPU) for step in zip(*photos.plan(2, False, np.random.default_rng(0)))]
    assert sorted(len(batch.targets.boxes) for batch in batches) == [32, 32, 32, 1024]
    assert sum(augment(batch, config(**NOTHING))[1].valid.sum() for batch in batches) == 1007


def test_box_counts_are_padded_to_powers_of_two():
    assert [padded_count(n) for n in (0, 1, 32, 33, 64, 1000)] == [32, 32, 32, 64, 64, 1024]


def test_decoded_images_leave_no_file_and_an_edit_shows_in_the_next_run(squares, tmp_path):
    before = sampler(squares, 64, tmp_path / "run").photos
    Image.new("RGB", (64, 64), (1, 2, 3)).save(squares / "train/images/0.png")
    after = sampler(squares, 64, tmp_path / "run").photos
    assert next(after.fitted()).image.unique().tolist() == [1, 2, 3] != next(before.fitted()).image.unique().tolist()
    del before, after
    assert list((tmp_path / "run").iterdir()) == []
