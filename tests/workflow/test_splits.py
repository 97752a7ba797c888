"""Training never sees a held-out photo, and always has a validation split that `eval` can make again."""

import json

import pytest
from PIL import ImageOps

from tests.workflow.dataset_files import save, texture, write, write_photos
from yolo_lite.workflow.common.data.dataset import MissingSplit, load_dataset
from yolo_lite.workflow.common.data.splits import evaluation_split, training_splits


def photos(seeds, prefix="p"):
    return {f"{prefix}{seed}.jpg": texture(seed, (64, 64)) for seed in seeds}


def mirrored(seeds):
    return {f"m{seed}.jpg": ImageOps.mirror(texture(seed, (64, 64))) for seed in seeds}


def names(dataset):
    return [sample.path.name for sample in dataset.samples]


def seeds_of(dataset):
    return {int(sample.path.stem.lstrip("pmrae")) for sample in dataset.samples}


def test_copies_of_held_out_photos_are_left_out_of_training_only(tmp_path, caplog):
    write_photos(tmp_path, train=photos(range(4)) | mirrored([0, 7, 9]), val=photos([7, 8]), test=photos([9]))
    splits = training_splits(tmp_path, seed=0)
    assert names(splits.train) == ["m0.jpg", "p0.jpg", "p1.jpg", "p2.jpg", "p3.jpg"]
    assert names(splits.val) == names(evaluation_split(tmp_path, "val", seed=5)) == ["p7.jpg", "p8.jpg"]
    assert json.loads(json.dumps(splits.record))["left_out"] == {
        "train/images/m7.jpg": "val/images/p7.jpg",
        "train/images/m9.jpg": "test/images/p9.jpg",
    }
    assert "2 of 7 images" in caplog.text
    assert len(load_dataset(tmp_path)) == 7


def test_a_made_split_follows_the_seed_and_keeps_copies_together(tmp_path, caplog):
    write_photos(tmp_path, train=photos(range(10)) | mirrored(range(10)))
    first, second = (training_splits(tmp_path, seed) for seed in (0, 1))
    for splits in (first, second):
        assert (len(splits.train), len(splits.val)) == (16, 4)
        assert not seeds_of(splits.train) & seeds_of(splits.val)
    assert names(first.val) != names(second.val) == names(evaluation_split(tmp_path, "valid", seed=1))
    assert first.record["val"] == [f"train/images/{name}" for name in names(first.val)]
    assert "no validation split, so seed 0 sets aside 4 of 20" in caplog.text
    with pytest.raises(MissingSplit):
        evaluation_split(tmp_path, "test", seed=0)


@pytest.mark.parametrize("val", ["the same folder", "copied files", "altered files"])
def test_validation_that_is_the_training_set_is_made_anew(tmp_path, caplog, val):
    write_photos(tmp_path, train=photos(range(5)), val=(mirrored if val == "altered files" else photos)(range(5)))
    if val == "the same folder":
        write(tmp_path / "data.yaml", "train: train/images\nval: train/images\ntest: train/images\n")
    splits = training_splits(tmp_path, seed=0)
    assert (len(splits.train), len(splits.val)) == (4, 1)
    assert seeds_of(splits.train) | seeds_of(splits.val) == set(range(5))
    assert names(evaluation_split(tmp_path, "val", seed=0)) == names(splits.val)
    assert "The validation split is the training set" in caplog.text
    assert ("The test split is the training set" in caplog.text) == (val == "the same folder")


def test_validation_that_is_part_of_the_training_set_stays(tmp_path):
    write_photos(tmp_path, train=photos(range(4)))
    write(tmp_path / "few.txt", "train/images/p2.jpg")
    write(tmp_path / "data.yaml", "train: train/images\nval: few.txt\n")
    splits = training_splits(tmp_path, seed=0)
    assert (seeds_of(splits.train), seeds_of(splits.val)) == ({0, 1, 3}, {2})


def test_a_fixed_cameras_photos_of_tiny_objects_are_told_apart_by_their_labels(tmp_path):
    def add(name, x, flip=False):
        shot = texture(0, (400, 400))
        shot.putpixel((round(400 * x), 120), (255, 255, 255))
        split = name.split("-")[0]
        save(ImageOps.mirror(shot) if flip else shot, tmp_path / f"{split}/{name}.jpg", quality=95)
        write(tmp_path / f"{split}/{name}.txt", f"0 {1 - x if flip else x} 0.3 0.005 0.005")

    for name, x in {"train-a": 0.2, "train-b": 0.3, "val-c": 0.4, "test-d": 0.7}.items():
        add(name, x)
    add("train-copy", 0.4, flip=True)
    splits = training_splits(tmp_path, seed=0)
    assert (names(splits.train), names(splits.val)) == (["train-a.jpg", "train-b.jpg"], ["val-c.jpg"])


def test_a_rare_class_reaches_both_sides(tmp_path):
    write_photos(tmp_path, train=photos(range(10)) | photos(range(10, 13), "rare"))
    for seed in range(4):
        assert sum(name.startswith("rare") for name in names(training_splits(tmp_path, seed).val)) == 1


def test_two_photos_train_and_one_gets_a_message(tmp_path):
    write_photos(tmp_path, train=photos([0]) | mirrored([0]))
    with pytest.raises(ValueError, match="at least two different photos"):
        training_splits(tmp_path, seed=0)
    write_photos(tmp_path, train=photos([1]))
    splits = training_splits(tmp_path, seed=0)
    assert sorted([*seeds_of(splits.train), *seeds_of(splits.val)]) == [0, 1]


def test_test_photos_need_no_labels_to_be_kept_out(tmp_path):
    write_photos(tmp_path, train=photos(range(4)), val=photos([5]), test=mirrored([3]))
    (tmp_path / "test/labels/m3.txt").unlink()
    assert seeds_of(training_splits(tmp_path, seed=0).train) == {0, 1, 2}
