"""Altered copies of a photo are found, and photos that only look alike are not."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance

from tests.workflow.dataset_files import save, texture
from yolo_lite.workflow.common.copies import landmarks
from yolo_lite.workflow.common.copies.alignment import overlap
from yolo_lite.workflow.common.copies.matching import match_copies


def new_hue(image):
    hsv = np.array(image.convert("HSV"))
    hsv[..., 0] += 25
    return Image.frombytes("HSV", image.size, hsv.tobytes()).convert("RGB")


def noisy(image, sigma=10, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def speckled(image):
    pixels = np.array(image)
    pixels[np.random.default_rng(0).random(pixels.shape[:2]) < 0.02] = 255
    return Image.fromarray(pixels)


def with_blot(image, x, y, side):
    image = image.copy()
    ImageDraw.Draw(image).ellipse((x, y, x + side, y + side), fill="white")
    return image


CHANGES = {
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
    "recompressed": lambda image: image,
    "hue": new_hue,
    "grey": lambda image: image.convert("L"),
    "overexposed": lambda image: ImageEnhance.Brightness(image).enhance(1.6),
    "noisy": noisy,
    "speckled": speckled,
    "stretched": lambda image: image.resize((200, 70)),
    "rotated": lambda image: image.rotate(12, Image.Resampling.BILINEAR),
    "rotated-far": lambda image: image.rotate(-50, Image.Resampling.BILINEAR),
    "cropped": lambda image: image.crop((2, 10, 116, 124)),
}


@pytest.mark.parametrize("cell", [landmarks.CELL, 4], ids=["one-cell", "many-cells"])
def test_each_copy_is_matched_to_its_own_original(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(landmarks, "CELL", cell)
    pictures = [texture(seed, (128, 128)) for seed in range(len(CHANGES) + 5)]
    originals = [save(picture, tmp_path / f"{seed}.png", compress_level=0) for seed, picture in enumerate(pictures)]
    copies = {
        save(change(picture), tmp_path / f"{name}.jpg", quality=50 if name == "recompressed" else 90): original
        for (name, change), picture, original in zip(CHANGES.items(), pictures, originals)
    }
    held_out, unrelated = originals[:-3], originals[-3:]
    assert match_copies([held_out, [*copies, *unrelated]]) == {path: path for path in originals} | copies


def test_a_fixed_cameras_photos_of_different_objects_stay_apart(tmp_path):
    scene = texture(0, (160, 160))
    shots = [scene, *(with_blot(scene, 20 + 25 * n, 30 + 20 * n, side) for n, side in enumerate((5, 10, 20, 40)))]
    files = [save(noisy(shot, 2, n), tmp_path / f"{n}.jpg", quality=90) for n, shot in enumerate(shots)]
    flipped = save(shots[2].transpose(Image.Transpose.FLIP_LEFT_RIGHT), tmp_path / "flipped.jpg")
    assert match_copies([[file] for file in [*files, flipped]]) == {file: file for file in files} | {flipped: files[2]}


def test_tiles_that_share_half_their_picture_are_different_photos(tmp_path):
    wide = texture(0, (192, 128))
    tiles = [save(wide.crop((x, 0, x + 128, 128)), tmp_path / f"{x}.png") for x in (0, 64)]
    assert match_copies([[tile] for tile in tiles]) == {tile: tile for tile in tiles}


def test_roboflows_name_excuses_a_cutout_but_proves_nothing(tmp_path):
    original = save(texture(0), tmp_path / "IMG_1_jpg.rf.aa.jpg")
    cut_out = save(with_blot(texture(0), 20, 20, 12), tmp_path / "IMG_1_jpg.rf.bb.jpg")
    namesake = save(texture(1), tmp_path / "IMG_1_jpg.rf.cc.jpg")
    assert match_copies([[original], [cut_out, namesake]]) == {
        original: original,
        cut_out: original,
        namesake: namesake,
    }


def test_blank_and_tiny_pictures_match_only_their_own_bytes(tmp_path):
    pictures = [Image.new("L", (50, 50), 0), Image.new("L", (50, 50), 200), Image.new("L", (1, 1), 9)]
    files = [save(picture, tmp_path / f"{n}.png") for n, picture in enumerate([*pictures, pictures[0]])]
    assert list(match_copies([[file] for file in files]).values()) == [*files[:3], files[0]]
    assert match_copies([files[:1], files[3:]])[files[3]] == files[0]
    assert match_copies([[], []]) == {}


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 0.2), (1, 0.6), (0.8, 0.2), (1.25, 0.25), (0.9, 0.4)])
def test_overlap_is_close_to_a_count_of_points(scale, shift):
    points = torch.rand(100_000, 2) * 6 - 3
    in_second, in_first = points.norm(dim=1) < 1, (points - torch.tensor([shift, 0])).norm(dim=1) < scale
    counted = (in_first & in_second).sum() / min(in_first.sum(), in_second.sum())
    warp = torch.tensor([[0, scale, shift], [scale, 0, 0], [0, 0, 1.0]])
    assert float(overlap(warp)) == pytest.approx(float(counted), abs=0.05)


def test_simple_shapes_on_a_blank_ground_are_different_photos_but_a_mirror_image_is_a_copy(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{index}.png" for index in range(31)]
    for path in paths[:30]:
        pixels, (x, y, w, h) = np.full((128, 128), 110, np.uint8), rng.integers(20, 60, 4)
        pixels[y : y + h, x : x + w] = 230
        Image.fromarray(pixels).save(path)
    Image.fromarray(pixels[:, ::-1]).save(paths[30])
    assert list(match_copies([[path] for path in paths]).values()) == [*paths[:30], paths[29]]
