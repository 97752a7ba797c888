"""The synthetic track scenes."""

import numpy as np
import pytest

from yolo_lite import load_dataset
from yolo_lite.workflow.common.data.synthetic import CLASSES, camera_path, draw_scene, draw_track, write_dataset


def test_a_scene_has_two_to_four_whole_fasteners_and_all_states_turn_up():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(30):
        image, boxes, labels = draw_scene(rng, 128)
        assert (image.mode, image.size) == ("RGB", (128, 128))
        assert 2 <= len(boxes) == len(labels) <= 4
        assert boxes.min() >= 0 and boxes.max() <= 128
        sides = boxes[:, 2:] - boxes[:, :2]
        assert sides.min() > 20 and sides.max() < 38
        seen.update(labels.tolist())
    assert seen == {0, 1, 2, 3}


def test_a_box_is_centred_on_its_bolt_or_on_the_hole_where_that_is_missing():
    rng, brightness = np.random.default_rng(1), {name: [] for name in CLASSES}
    for _ in range(12):
        image, boxes, labels = draw_scene(rng, 192)
        for box, label in zip(boxes, labels):
            brightness[CLASSES[label]].append(image.convert("L").getpixel(tuple((box[:2] + box[2:]) / 2)))
    assert max(brightness["missing"]) < 30 < min(brightness["normal"] + brightness["damaged"])


def test_a_written_dataset_loads_with_the_scenes_boxes(tmp_path):
    write_dataset(tmp_path / "tracks", train=3, val=2, test=1, size=64, seed=7)
    assert [len(load_dataset(tmp_path / "tracks", split)) for split in ("train", "val", "test")] == [3, 2, 1]
    dataset = load_dataset(tmp_path / "tracks", "train")
    image, target = dataset[0]
    _, boxes, labels = draw_scene(np.random.default_rng([7, 0]), 64)
    assert list(dataset.classes) == CLASSES and image.shape == (3, 64, 64)
    assert target["labels"].tolist() == labels.tolist()
    np.testing.assert_allclose(target["boxes"], boxes, atol=1e-3)


def test_a_seed_fixes_the_photos_and_no_two_are_alike(tmp_path):
    def photos(name, seed):
        write_dataset(tmp_path / name, train=2, val=2, test=2, size=32, seed=seed)
        return {path.read_bytes() for path in (tmp_path / name).rglob("*.jpg")}

    first = photos("first", seed=0)
    assert photos("again", seed=0) == first
    assert len(first | photos("other", seed=1)) == 12


def test_an_existing_dataset_is_not_written_into(tmp_path):
    (tmp_path / "images").mkdir()
    with pytest.raises(FileExistsError):
        write_dataset(tmp_path, train=1, val=1, test=0, size=32)
    assert [path.name for path in tmp_path.rglob("*")] == ["images"]


def test_a_track_has_four_fasteners_to_a_scene_with_boxes_on_them():
    image, boxes, labels = draw_track(np.random.default_rng(0), 192, 3, shares=[0.5, 0, 0, 0.5])
    assert image.size == (192, 576) and len(boxes) == 12 and set(labels.tolist()) == {0, 3}
    assert [image.convert("L").getpixel(tuple((box[:2] + box[2:]) / 2)) < 30 for box in boxes] == list(labels == 3)


def test_a_cameras_path_stops_and_goes_back():
    assert camera_path(60, step=10, stop=2, back=20) == [0, 10, 20, 30, 40, 40, 40, 30, 20, 30, 40, 50, 60]
