"""Class folders, crops and splits."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from boltnet import crop_boxes
from boltnet.workflow.photos import find_photos
from boltnet.workflow.pixels import channel_statistics, frame_side, load_frames
from boltnet.workflow.splits import evaluation_split, make_splits
from tests.workflow.bolt_images import write_boxes, write_classes
from yolo_lite.workflow.common.files import write_json
from yolo_lite.workflow.common.images import read_image


def tally(photos):
    return {
        split: dict(Counter(photos.classes[label] for photo in members for label in photo.labels))
        for split, members in photos.splits.items()
    }


def both(count):
    return {"missing": count, "present": count}


def paths(photos):
    return [photo.path for photo in photos]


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


def test_missing_splits_are_stratified_and_depend_only_on_the_seed(tmp_path):
    write_classes(tmp_path, {"": 20})
    for index in range(7, 20):
        (tmp_path / "missing" / f"{index}.png").unlink()
    (made, record), (_, again), (_, other) = (make_splits(find_photos(tmp_path), seed) for seed in (0, 0, 1))
    held_out = {"missing": 1, "present": 3}
    assert tally(made) == {"train": {"missing": 5, "present": 14}, "val": held_out, "test": held_out}
    assert len({photo.path for split in made.splits.values() for photo in split}) == 27
    assert record == again and record["made"] != other["made"]
    assert [tmp_path / name for name in record["made"]["test"]] == paths(made.splits["test"])


def test_eval_finds_the_split_that_training_made_even_after_the_dataset_grew(tmp_path):
    data = write_classes(tmp_path / "data", {"": 14})
    later = {path: path.read_bytes() for path in data.glob("*/1?.png")}
    for path in later:
        path.unlink()
    made, record = make_splits(find_photos(data), seed=3)
    assert paths(evaluation_split(find_photos(data), "test", 3, tmp_path)) == paths(made.splits["test"])
    write_json(tmp_path / "split.json", record)
    for path, content in later.items():
        path.write_bytes(content)
    assert paths(evaluation_split(find_photos(data), "val", 3, tmp_path)) == paths(made.splits["val"])


def test_copies_of_held_out_photos_stay_out_of_training(tmp_path):
    write_classes(tmp_path, {"train": 4, "val": 2, "test": 2})
    Image.open(tmp_path / "test/present/0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(
        tmp_path / "train/present/flipped.png"
    )
    made, record = make_splits(find_photos(tmp_path), seed=0)
    assert record["copies_left_out"] == ["train/present/flipped.png"]
    assert tally(made) == {"train": both(4), "val": both(2), "test": both(2)}


def test_copies_stay_on_one_side_of_a_made_split(tmp_path):
    for path in list(write_classes(tmp_path, {"": 7}).glob("*/*.png")):
        Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path.with_suffix(".bmp"))
    for split in make_splits(find_photos(tmp_path), seed=0)[0].splits.values():
        assert set(Counter(path.with_suffix("") for path in paths(split)).values()) == {2}


@pytest.mark.parametrize("twin", ["train", "test"])
def test_a_validation_split_that_repeats_another_is_replaced(tmp_path, twin):
    write_classes(tmp_path, {"train": 7, "test": 2})
    shutil.copytree(tmp_path / twin, tmp_path / "val")
    assert tally(make_splits(find_photos(tmp_path), 0)[0]) == {"train": both(6), "val": both(1), "test": both(2)}


def test_weights_away_from_their_run_are_not_scored_on_a_copy_of_the_training_split(tmp_path):
    data = write_classes(tmp_path / "data", {"train": 7, "val": 7})
    shutil.copytree(data / "train", data / "test")
    photos = find_photos(data)
    trained_with = make_splits(photos, 0)[0].splits
    assert len(trained_with["test"]) == 2
    for split in ("test", "val"):
        assert paths(evaluation_split(photos, split, 0, tmp_path)) == paths(trained_with[split])


def test_a_class_of_look_alikes_is_not_one_photo(tmp_path):
    write_classes(tmp_path, {"": 14})
    for index in range(14):
        rendering = Image.new("RGB", (64, 64), (100 + 4 * index,) * 3)
        ImageDraw.Draw(rendering).ellipse((18, 18, 46, 46), "black")
        rendering.save(tmp_path / "missing" / f"{index}.png")
    assert tally(make_splits(find_photos(tmp_path), 0)[0]) == {"train": both(10), "val": both(2), "test": both(2)}


def test_too_few_photos_are_refused(tmp_path):
    with pytest.raises(ValueError, match="too few distinct photos"):
        make_splits(find_photos(write_classes(tmp_path, {"": 2})), 0)


def test_boxes_become_crops_that_stay_with_their_photo(tmp_path):
    made, _ = make_splits(find_photos(write_boxes(tmp_path / "data", 7)), seed=0)
    assert tally(made) == {"train": both(5), "val": both(1), "test": both(1)}
    assert len({photo.path for split in made.splits.values() for photo in split}) == 7
    assert made.splits["test"][0].objects().tolist() == [[0, 0.25, 0.25, 0.5, 0.5], [1, 0.75, 0.5, 0.5, 1]]
    frames, labels = load_frames(made.splits["test"], 20, tmp_path)
    assert [made.classes[label] for label in labels] == ["present", "missing"]
    assert frames[0].float().mean() > 170 and frames[1].float().mean() < 80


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
    frames, _ = load_frames(find_photos(tmp_path / "data").splits["train"], 32, tmp_path)
    assert torch.equal(frames, read_image(plain).permute(1, 2, 0).expand(12, -1, -1, -1))


def test_statistics_are_those_of_the_centre_crops():
    frames = torch.randint(256, (40, 12, 12, 3), dtype=torch.uint8) // torch.tensor([1, 2, 4], dtype=torch.uint8)
    pixels = frames[:, 2:10, 2:10].numpy().reshape(-1, 3) / 255
    assert np.allclose(channel_statistics(frames, 8), [pixels.mean(axis=0), pixels.std(axis=0)], atol=1e-5)


def test_split_folders_without_labels_are_not_taken_for_classes(tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / split).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / split / "a.png")
    with pytest.raises(ValueError, match="neither class folders"):
        find_photos(tmp_path)
