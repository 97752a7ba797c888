"""Class folders, crops and splits."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from boltnet import crop_boxes
from boltnet.workflow.photos import find_photos
from boltnet.workflow.pixels import frame_side, load_frames
from tests.workflow.bolt_images import write_boxes, write_classes
from tests.workflow.test_splits import film, frames
from yolo_lite.workflow.common.data.splits import split_sets, unseen_images
from yolo_lite.workflow.common.images import read_image
from yolo_lite.workflow.common.weights import ModelCard


def tally(photos):
    return {
        split: dict(Counter(photos.classes[label] for photo in members for label in photo.labels))
        for split, members in photos.splits.items()
    }


def both(count):
    return {"missing": count, "present": count}


def split(data, seed=0, **options):
    return split_sets(find_photos(data).sets, ["test", "val"], seed, **options)


def sides(splits):
    return {"train": splits.train, "val": splits.val, "test": splits.test}


def counts(splits):
    return {
        name: np.bincount([c for s in part.samples for c in s.labels]).tolist() for name, part in sides(splits).items()
    }


def scored(data, name, trained_on, seed=0):
    sets, card = find_photos(data).sets, ModelCard("classifier", "lite", [], 32, seed, trained_on=trained_on)
    return unseen_images(sets.get(name, sets["train"]), name, name in sets, lambda: sets, card, data / "weights").paths


@pytest.mark.parametrize(
    "layout", ["{split}/{name}", "{name}/{split}", "unpacked/{split}/{name}", "{split}/{name}/day1"]
)
def test_folder_layouts(tmp_path, layout):
    plain = write_classes(tmp_path / "plain", {"Train": 3, "valid": 2, "test": 1})
    for folder in list(plain.glob("*/*")):
        shutil.copytree(folder, tmp_path / "data" / layout.format(split=folder.parent.name, name=folder.name))
    for clutter in ("__MACOSX/._0.png", ".ipynb_checkpoints/0.png", "README.txt", "info.json"):
        (tmp_path / "data" / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / "data" / clutter).write_text("{}")
    assert tally(find_photos(tmp_path / "data")) == {"train": both(3), "val": both(2), "test": both(1)}


def test_a_class_may_be_called_train(tmp_path):
    assert tally(find_photos(write_classes(tmp_path, {"": 2}, {"tram": 0, "train": 9}))) == {
        "train": {"train": 2, "tram": 2}
    }


def test_every_problem_is_named_at_once(tmp_path):
    write_classes(tmp_path, {"train": 2, "val": 1})
    (tmp_path / "train/present/broken.jpg").write_text("not a picture")
    (tmp_path / "train/loose").mkdir()
    with pytest.raises(ValueError) as raised:
        find_photos(tmp_path)
    for words in ("broken.jpg", "loose: this class folder holds no images", "val has", "lacks ['loose']"):
        assert words in str(raised.value)


def test_a_detection_dataset_without_labels_is_not_taken_for_classes(tmp_path):
    write_classes(tmp_path, {"train": 1, "val": 1}, {"images": 0})
    with pytest.raises(ValueError, match="neither class folders"):
        find_photos(tmp_path)


def test_missing_splits_hold_every_class_and_depend_only_on_the_seed(tmp_path):
    write_classes(tmp_path, {"": 20})
    for index in range(5, 20):
        (tmp_path / "missing" / f"{index}.png").unlink()
    made, again, other = (split(tmp_path, seed) for seed in (0, 0, 1))
    assert all(len(row) == 2 and min(row) > 0 for row in counts(made).values()) and len(made.train) > 12
    assert sorted(made.train.paths + made.val.paths + made.test.paths) == sorted(tmp_path.glob("*/*"))
    assert made.record == again.record != other.record
    assert [tmp_path / name for name in made.record["test"]] == made.test.paths


def test_eval_scores_the_split_that_training_made_and_the_photos_that_came_later(tmp_path):
    later = {path: path.read_bytes() for path in write_classes(tmp_path, {"": 12}).glob("*/1?.png")}
    for path in later:
        path.unlink()
    made = split(tmp_path)
    for path, content in later.items():
        path.write_bytes(content)
    for name in ("val", "test"):
        assert set(scored(tmp_path, name, made.trained_on())) == {*sides(made)[name].paths, *later}


def test_version_1_weights_are_scored_on_the_split_that_it_made(tmp_path):
    data = write_classes(tmp_path, {"": 8})
    found = {name: scored(data, name, "", seed=2) for name in ("test", "val")}
    assert {name: [f"{p.parent.name}/{p.stem}" for p in paths] for name, paths in found.items()} == {
        "test": ["missing/1", "present/3"],
        "val": ["missing/4", "present/2"],
    }


def test_copies_of_held_out_photos_stay_out_of_training_unless_they_are_kept(tmp_path):
    write_classes(tmp_path, {"train": 4, "val": 2, "test": 2})
    Image.open(tmp_path / "test/present/0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(
        tmp_path / "train/present/flipped.png"
    )
    assert split(tmp_path).record["left_out"] == {"train/present/flipped.png": "test/present/0.png"}
    assert counts(split(tmp_path))["train"] == [4, 4] and counts(split(tmp_path, keep_copies=True))["train"] == [4, 5]


def test_copies_stay_on_one_side_of_a_made_split(tmp_path):
    for path in list(write_classes(tmp_path, {"": 7}).glob("*/*.png")):
        Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path.with_suffix(".bmp"))
    for part in sides(split(tmp_path)).values():
        assert set(Counter(path.with_suffix("") for path in part.paths).values()) == {2}


@pytest.mark.parametrize(("copy", "twin"), [("val", "train"), ("val", "test"), ("test", "train")])
def test_a_split_that_repeats_another_is_replaced_in_training_and_in_eval(tmp_path, copy, twin):
    write_classes(tmp_path, {"train": 7, "test" if copy == "val" else "val": 2})
    shutil.copytree(tmp_path / twin, tmp_path / copy)
    made = split(tmp_path)
    pixels = [{path.read_bytes() for path in part.paths} for part in sides(made).values()]
    assert sum(map(len, pixels)) == len(set.union(*pixels)) == 18
    for name, expected in zip(("val", "test"), pixels[1:]):
        assert sorted(path.read_bytes() for path in scored(tmp_path, name, made.trained_on())) == sorted(expected)


@pytest.mark.parametrize("videos", [1, 2])
def test_class_folders_of_frames_are_cut_into_stretches(tmp_path, videos):
    if videos == 1:
        film(tmp_path, "a", (9, 0), 70, folder=lambda frame: "xy"[frame // 3 % 2])
    for seed, name in enumerate("xy" * (videos - 1)):
        film(tmp_path, "a", (0, 5), 70, seed=seed, folder=lambda frame, name=name: name)
    for file in tmp_path.glob("*/*.txt"):
        file.unlink()
    made = split(tmp_path)
    assert all(len(row) == 2 and min(row) > 0 for row in counts(made).values())
    for video in [set(tmp_path.glob(pattern)) for pattern in (["*/*"] if videos == 1 else ["x/*", "y/*"])]:
        train, val, test = (frames(part.only(video)) for part in sides(made).values())
        steps = min(abs(a - b) for one, other in [(train, val + test), (val, test)] for a in one for b in other)
        assert steps * (9 if videos == 1 else 5) > 32 and len(train) > 70 / 3


def test_a_class_of_look_alikes_is_not_one_photo(tmp_path):
    write_classes(tmp_path, {"": 14})
    for index in range(14):
        rendering = Image.new("RGB", (64, 64), (100 + 4 * index,) * 3)
        ImageDraw.Draw(rendering).ellipse((18, 18, 46, 46), "black")
        rendering.save(tmp_path / "missing" / f"{index}.png")
    assert all(len(row) == 2 and min(row) > 0 for row in counts(split(tmp_path)).values())


def test_too_few_photos_are_refused(tmp_path):
    with pytest.raises(ValueError, match="too few distinct photos"):
        split(write_classes(tmp_path, {"": 1}))


def test_boxes_become_crops_that_stay_with_their_photo(tmp_path):
    made = split(write_boxes(tmp_path / "data", 7))
    assert sorted(made.train.paths + made.val.paths + made.test.paths) == sorted(tmp_path.glob("data/images/*"))
    crops, labels = load_frames(made.test.samples[:1], 20, tmp_path)
    assert [made.test.classes[label] for label in labels] == ["present", "missing"]
    assert crops[0].float().mean() > 170 and crops[1].float().mean() < 80


def test_crops_are_never_empty():
    image = torch.arange(3 * 4 * 6).view(3, 4, 6)
    crops = crop_boxes(image, torch.tensor([[1.2, 0.7, 3.1, 2], [2, 2, 2, 2], [-5, -5, 99, 99], [6, 4, 6, 4]]))
    assert [crop.tolist() for crop in crops] == [
        part.tolist() for part in (image[:, 0:2, 1:4], image[:, 2:3, 2:3], image, image[:, 3:, 5:])
    ]


def test_odd_images_give_the_plain_images_pixels(tmp_path):
    grey = np.random.default_rng(0).integers(256, size=(frame_side(32),) * 2, dtype=np.uint8)
    plain, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    for name in ("é 螺栓", "b"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for mode in ("L", "P", "RGBA", "CMYK"):
            plain.convert(mode).save(tmp_path / "data" / name / f"{mode}.TIF")
        Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "data" / name / "16.png")
        plain.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "data" / name / "turned.png", exif=exif)
    crops, _ = load_frames(find_photos(tmp_path / "data").splits["train"], 32, tmp_path)
    assert torch.equal(crops, read_image(plain).permute(1, 2, 0).expand(12, -1, -1, -1))


def test_split_folders_without_labels_are_not_taken_for_classes(tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / split).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / split / "a.png")
    with pytest.raises(ValueError, match="neither class folders"):
        find_photos(tmp_path)
