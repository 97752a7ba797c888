"""Training never sees a held-out photo, and `eval` never scores a training photo."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from torch import nn

from tests.workflow.dataset_files import save, texture, write, write_photos
from yolo_lite.workflow.common.data.dataset import MissingSplit, load_dataset
from yolo_lite.workflow.common.data.splits import evaluation_split, training_splits
from yolo_lite.workflow.common.weights import ModelCard, load_weights, save_weights


def photos(seeds, prefix="p"):
    return {f"{prefix}{seed}.jpg": texture(seed, (64, 64)) for seed in seeds}


def mirrored(seeds):
    return {f"m{seed}.jpg": ImageOps.mirror(texture(seed, (64, 64))) for seed in seeds}


def names(dataset):
    return [sample.path.name for sample in dataset.samples]


def seeds_of(dataset):
    return {int(sample.path.stem.lstrip("pmrae")) for sample in dataset.samples}


def weights_of(splits, file, unlabelled=()):
    card = ModelCard("detector", "none", splits.train.classes, 64, trained_on=splits.trained_on(unlabelled))
    save_weights(file, nn.Linear(1, 1), card)
    return file


def scored(data, split, weights):
    return evaluation_split(data, split, load_weights(weights, "detector")[1], weights)


def test_copies_of_held_out_photos_are_left_out_of_training_only(tmp_path, caplog):
    write_photos(tmp_path, train=photos(range(4)) | mirrored([0, 7, 9]), val=photos([7, 8]), test=photos([9]))
    splits = training_splits(tmp_path, seed=0)
    assert names(splits.train) == ["m0.jpg", "p0.jpg", "p1.jpg", "p2.jpg", "p3.jpg"]
    assert (
        names(splits.val) == names(scored(tmp_path, "val", weights_of(splits, tmp_path / "w"))) == ["p7.jpg", "p8.jpg"]
    )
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
        assert len(splits.train) + len(splits.val) == 20 and 2 <= len(splits.val) <= 10
        assert not seeds_of(splits.train) & seeds_of(splits.val)
    weights = weights_of(second, tmp_path / "w")
    assert names(first.val) != names(second.val) == names(scored(tmp_path, "valid", weights))
    assert first.record["val"] == [f"train/images/{name}" for name in names(first.val)]
    assert f"Seed 0 sets aside {len(first.val)} of 20" in caplog.text
    with pytest.raises(MissingSplit):
        scored(tmp_path, "test", weights)


@pytest.mark.parametrize("val", ["the same folder", "copied files", "altered files"])
def test_validation_that_is_the_training_set_is_made_anew(tmp_path, caplog, val):
    write_photos(tmp_path, train=photos(range(5)), val=(mirrored if val == "altered files" else photos)(range(5)))
    if val == "the same folder":
        write(tmp_path / "data.yaml", "train: train/images\nval: train/images\ntest: train/images\n")
    splits = training_splits(tmp_path, seed=0)
    assert len(splits.train) + len(splits.val) == 5 and not splits.has_test
    assert seeds_of(splits.train) | seeds_of(splits.val) == set(range(5))
    for split in ["val", "test"][: 1 + (val == "the same folder")]:
        assert names(scored(tmp_path, split, weights_of(splits, tmp_path / "w"))) == names(splits.val)
        assert f"The {split} split repeats the train split" in caplog.text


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
    with pytest.raises(ValueError, match="too few distinct photos"):
        training_splits(tmp_path, seed=0)
    write_photos(tmp_path, train=photos([1]))
    splits = training_splits(tmp_path, seed=0)
    assert sorted([*seeds_of(splits.train), *seeds_of(splits.val)]) == [0, 1]


def test_test_photos_need_no_labels_to_be_kept_out(tmp_path):
    write_photos(tmp_path, train=photos(range(4)), val=photos([5]), test=mirrored([3]))
    (tmp_path / "test/labels/m3.txt").unlink()
    assert seeds_of(training_splits(tmp_path, seed=0).train) == {0, 1, 2}


def cracked(root, seeds, width=1, whole=False):
    """A fixed camera's photos, each with a crack of its own. With `whole`, the box is the same in all."""
    for seed in seeds:
        shot, (x, y) = texture(0, (480, 480)), np.random.default_rng(seed).uniform(0.15, 0.85, 2)
        ImageDraw.Draw(shot).line([480 * x - 40, 480 * y - 30, 480 * x + 40, 480 * y + 30], (40, 40, 40), width)
        save(shot, root / f"{seed}.jpg", quality=92)
        write(root / f"{seed}.txt", "0 0.5 0.5 1 1" if whole else f"0 {x} {y} 0.2 0.15")


@pytest.mark.parametrize("whole", [False, True])
def test_a_hairline_crack_makes_another_photo_but_another_label_does_not(tmp_path, whole):
    cracked(tmp_path / "train", range(4), whole=whole)
    cracked(tmp_path / "val", [9], whole=whole)
    save(Image.open(tmp_path / "val/9.jpg"), tmp_path / "train/again.jpg", quality=70)
    write(tmp_path / "train/again.txt", "0 0.3 0.3 0.3 0.3")
    assert training_splits(tmp_path, seed=0).record["left_out"] == {"train/again.jpg": "val/9.jpg"}


def film(root, name, step, count, label=0, seed=0, folder=lambda frame: "train"):
    """A camera that moves (x, y) of its 64 pixels at a time. Frames are numbered without leading zeros."""
    ground = np.random.default_rng(seed).integers(256, size=(200, 200), dtype=np.uint8)
    ground = Image.fromarray(ground).resize((1000, 1000), Image.Resampling.BICUBIC)
    for frame in range(count):
        x, y = (along * frame + 900 * (along < 0) for along in step)
        file = save(ground.resize((64, 64), box=(x, y, x + 64, y + 64)), root / folder(frame) / f"{name}_{frame}.jpg")
        write(file.with_suffix(".txt"), f"{label} 0.5 0.5 0.4 0.4")


def frames(dataset, name="a"):
    return [int(path.stem.split("_")[1]) for path in dataset.paths if path.stem.startswith(name)]


def gap(splits, name="a"):
    return min(abs(a - b) for a in frames(splits.train, name) for b in frames(splits.val, name))


@pytest.mark.parametrize(("step", "count"), [((1.5, 0), 70), ((0, -11), 30), ((-6, 6), 30), ((27, 0), 20)])
def test_each_video_validates_on_a_stretch_that_shares_under_half_a_view_with_training(tmp_path, step, count):
    for label, name in enumerate("ab"):
        film(tmp_path / "data", name, step, count, label, seed=label)
    splits = training_splits(tmp_path / "data", seed=0)
    for name in "ab":
        held = sorted(frames(splits.val, name))
        assert held == list(range(held[0], held[-1] + 1)) and len(frames(splits.train, name)) > count / 3
        assert gap(splits, name) * max(map(abs, step)) > 32
    weights = weights_of(splits, tmp_path / "w")
    assert scored(tmp_path / "data", "val", weights).paths == splits.val.paths
    assert training_splits(tmp_path / "data", 1, weights=[weights]).summary() == splits.summary()


@pytest.mark.parametrize("dealt", [False, True], ids=["a-stretch", "every-fifth"])
def test_a_given_split_of_one_video_gets_its_gap(tmp_path, dealt):
    film(
        tmp_path, "a", (8, 0), 40, folder=lambda frame: "val" if (frame % 5 == 2 if dealt else frame > 33) else "train"
    )
    splits = training_splits(tmp_path, seed=0)
    assert gap(splits) * 8 > 32 and len(splits.train) > 20
    assert (splits.record["validation"] == "the dataset's own") != dealt
    assert len(training_splits(tmp_path, seed=0, keep_copies=True).train) == (32 if dealt else 34)


def test_a_second_pass_along_the_track_does_not_train_on_the_held_out_stretch(tmp_path):
    film(tmp_path, "a", (4, 0), 80)
    film(tmp_path, "b", (5, 0), 64)
    splits = training_splits(tmp_path, seed=0)
    train, val = (
        [4 * n for n in frames(split)] + [5 * n for n in frames(split, "b")] for split in (splits.train, splits.val)
    )
    assert min(abs(a - b) for a in train for b in val) > 32 and len(train) > 40


def test_parts_that_pass_a_fixed_camera_are_a_video_and_parts_in_a_jig_are_not(tmp_path):
    for name, places in {"belt": range(10, 86, 2), "jig": np.random.default_rng(0).integers(40, 56, 38)}.items():
        for frame, x in enumerate(places):
            shot = texture(0)
            shot.paste(texture([frame, 1], (20, 20)), (x - 10, 38))
            file = save(shot, tmp_path / name / f"a_{frame}.png")
            write(file.with_suffix(".txt"), f"0 {x / 96} 0.5 0.2 0.2")
    assert gap(training_splits(tmp_path / "belt", seed=0)) * 2 > 48
    assert gap(training_splits(tmp_path / "jig", seed=0)) == 1


def test_unlabelled_frames_near_a_held_out_one_are_kept_from_the_teacher(tmp_path):
    film(tmp_path, "a", (8, 0), 30, folder=lambda frame: "frames")
    write_photos(
        tmp_path / "data", train=photos([1]), val=photos([2]), test={"t.jpg": Image.open(tmp_path / "frames/a_0.jpg")}
    )
    given = [tmp_path / f"frames/a_{frame}.jpg" for frame in range(30)]
    kept = training_splits(tmp_path / "data", 0).not_held_out(
        [*given, save(mirrored([2])["m2.jpg"], tmp_path / "m.png")]
    )
    assert 5 <= 30 - len(kept) <= 9 and kept == given[-len(kept) :]


def test_with_two_photos_of_each_class_all_train_and_the_unvalidated_are_named(tmp_path, caplog):
    for seed in range(40):
        write(save(texture(seed, (48, 48)), tmp_path / f"{seed}.png").with_suffix(".txt"), f"{seed % 20} .5 .5 .4 .4")
    splits = training_splits(tmp_path, seed=0)
    trained, held = ({seed % 20 for seed in seeds_of(split)} for split in (splits.train, splits.val))
    assert len(trained) == 20 and len(held) >= 8
    assert f"cannot be validated: {', '.join(map(str, sorted(trained - held)))}" in caplog.text


@pytest.mark.parametrize("empty", ["train", "val"])
def test_a_split_without_boxes_is_refused(tmp_path, empty):
    for file in write_photos(tmp_path, train=photos([0, 1]), val=photos([2])).glob(f"{empty}/labels/*"):
        file.write_text("")
    with pytest.raises(ValueError, match=f"the {empty} split has no boxes"):
        training_splits(tmp_path, seed=0)


def test_photos_keep_their_side_as_a_dataset_grows_and_is_renamed(tmp_path):
    first = training_splits(write_photos(tmp_path / "small", train=photos(range(30))), seed=0)
    grown = training_splits(write_photos(tmp_path / "grown", train=photos(range(60), "a")), seed=0)
    assert seeds_of(grown.val) & set(range(30)) == seeds_of(first.val) < seeds_of(grown.val)


def test_earlier_weights_never_leak_into_validation_however_the_photos_were_saved(tmp_path):
    extra = save(texture(20, (64, 64)), tmp_path / "unlabelled.png")
    first = training_splits(write_photos(tmp_path / "a", train=photos(range(20))), seed=0)
    weights, trained = weights_of(first, tmp_path / "w", [extra]), seeds_of(first.train) | {20}
    again = {f"e{seed}.png": ImageOps.flip(texture(seed, (64, 64)).resize((80, 80))) for seed in range(40)}
    second = training_splits(write_photos(tmp_path / "b", train=again), seed=1, weights=[weights])
    assert seeds_of(first.val) < seeds_of(second.val) and not trained & seeds_of(second.val)
    assert seeds_of(scored(tmp_path / "b", "val", weights)) == set(range(40)) - trained

    # A third round meets the first one's photos again, as its own validation split.
    between = training_splits(write_photos(tmp_path / "c", train=photos([50, 51])), 0, weights=[weights])
    weights, old = weights_of(between, tmp_path / "w2"), sorted(trained)[:3]
    for name, val in {"few": [old[0], 70, 71], "most": [*old, 70]}.items():
        data = write_photos(tmp_path / name, train=photos(range(60, 66)), val=photos(val))
        third = training_splits(data, 0, weights=[weights])
        assert 70 in seeds_of(third.val) and not trained & seeds_of(third.val) and old[0] in seeds_of(third.train)
    with pytest.raises(ValueError, match="that --init or --teacher has not trained on"):
        training_splits(write_photos(tmp_path / "all", train=photos(old)), 0, weights=[weights])


def test_eval_goes_by_content_and_not_by_name(tmp_path):
    splits = training_splits(write_photos(tmp_path / "here", train=photos(range(10))), seed=0)
    weights, trained = weights_of(splits, tmp_path / "w"), min(seeds_of(splits.train))
    assert len(splits.trained_on()) == 40 * 10
    there = write_photos(tmp_path / "there", train={f"p{n}.jpg": texture(100 + n, (64, 64)) for n in range(10)})
    assert len(scored(there, "val", weights)) == 10
    turned = {"r0.jpg": texture(trained, (64, 64)).rotate(9, Image.Resampling.BICUBIC)}
    write_photos(tmp_path / "here", test=photos([trained], "a") | turned)
    with pytest.raises(ValueError, match="was trained on every image"):
        scored(tmp_path / "here", "test", weights)
    assert names(scored(write_photos(tmp_path / "here", test=photos([77])), "test", weights)) == ["p77.jpg"]


def test_a_fixed_cameras_new_photos_are_all_scored_and_its_old_ones_are_not(tmp_path):
    cracked(tmp_path / "old", range(3))
    splits = training_splits(tmp_path / "old", seed=0)
    cracked(tmp_path / "new", range(10, 13))
    save(Image.open(old := splits.train.paths[0]), tmp_path / "new/99.jpg", quality=80)
    shutil.copy(old.with_suffix(".txt"), tmp_path / "new/99.txt")
    assert seeds_of(scored(tmp_path / "new", "val", weights_of(splits, tmp_path / "w"))) == {10, 11, 12}


def test_version_1_keeps_the_split_that_it_made(tmp_path):
    data, held = (
        write_photos(tmp_path / "data", train=photos(range(15)) | mirrored([1])),
        ["p11.jpg", "p5.jpg", "p9.jpg"],
    )  # as it printed
    save_weights(
        weights := tmp_path / "w", nn.Linear(1, 1), ModelCard("detector", "none", ["normal", "missing"], 64, 3)
    )
    assert names(scored(data, "val", weights)) == names(training_splits(data, 0, weights=[weights]).val) == held
    record = {"train": [f"train/images/p{seed}.jpg" for seed in range(1, 15)], "val": ["train/images/p0.jpg"]}
    write(tmp_path / "split.json", json.dumps(record))
    assert names(scored(data, "val", weights)) == ["p0.jpg"]
    resumed = training_splits(data, 3, resumed=tmp_path)
    assert names(resumed.val) == held and resumed.record["version"] == 1
