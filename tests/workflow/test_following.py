"""One object, one finding: the camera's motion, and following objects through a sequence."""

import numpy as np
import pytest
from PIL import Image

from tests.workflow.dataset_files import save
from tests.workflow.detectors import CLASSES
from tests.workflow.passes import exact_weights, film, ground, predict, read, track, write_video
from yolo_lite import as_image
from yolo_lite.workflow.common.data.synthetic import camera_path, draw_track
from yolo_lite.workflow.inspection import following
from yolo_lite.workflow.inspection.following import Follower
from yolo_lite.workflow.inspection.motion import Camera

__all__ = ["exact_weights"]

LABELS = [0, 0, 1, 0, 0, 0, 1, 1, 0, 0]
NO_BOXES = np.zeros((0, 4))


def test_the_camera_is_not_misled_by_evenly_spaced_sleepers():
    picture, _, _ = draw_track(np.random.default_rng(0), 160, 4)  # a sleeper every 80 pixels
    corners, camera = [(0, 0), (0, 3), (5, 51), (5, 51), (2, 111), (2, 63), (9, 64)], Camera()
    steps = [camera.move(as_image(picture.crop((x, y, x + 150, y + 160))), NO_BOXES) for x, y in corners]
    assert steps[0] is None and np.abs(steps[1:] - np.diff(corners, axis=0)).max() < 0.7


@pytest.mark.parametrize("step", [1.3, 7, 19])
def test_each_object_is_one_finding_despite_a_stop_and_a_reversal(step):
    picture = track(LABELS)
    path = camera_path(picture.width - 64, step, stop=12, back=100)
    write_video("run.mov", film(picture, path))
    detections = predict("run.mov", "--no-pictures")
    findings = sorted(read("findings"), key=lambda row: row["first_frame"] + row["box"][0] / 1000 + path[row["frame"]])
    assert [row["label"] for row in findings] == [CLASSES[label] for label in LABELS]
    for number, row in enumerate(findings):
        left = 24 * number + 16
        showing = [frame for frame, camera in enumerate(path) if camera - 12 < left < camera + 64]
        assert (row.pop("first_frame"), row.pop("last_frame")) == (showing[0], showing[-1])
        assert row.pop("travelled") == pytest.approx(path[row["frame"]], rel=0.1, abs=1)
        assert row in detections and row["box"] == [left - path[row["frame"]], 24, left + 12 - path[row["frame"]], 40]


def test_each_folder_is_a_sequence_of_its_own_in_natural_order(tmp_path):
    for folder in ("up", "down"):
        for number, frame in enumerate(film(track(LABELS[:6]), range(0, 105, 8))):
            save(frame, tmp_path / f"in/{folder}/frame{number}.png")
    assert "frame" not in predict("in", "--sequence", "--no-pictures")[0]
    assert len(findings := read("findings")) == 12
    assert all(row["file"].endswith(f"/frame{row['frame']}.png") for row in findings)


def test_unrelated_frames_are_neither_merged_nor_dropped(caplog):
    write_video("slides.mov", [track([0, 1], seed).crop((0, 0, 64, 64)) for seed in range(4)])
    predict("slides.mov")
    assert len(read("findings")) == 8 and "share no view with the one before (3)" in caplog.text


def test_a_black_frame_does_not_count_objects_again():
    frames = film(track(LABELS[:6]), range(0, 105, 8))
    frames[6] = Image.new("RGB", (64, 64))
    write_video("run.mov", frames)
    predict("run.mov")
    assert len(read("findings")) == 6


def test_a_vehicles_body_in_most_of_the_frame_does_not_hide_the_motion():
    frames, body = film(track(LABELS[:6]), range(0, 105, 8)), ground(64, seed=1)
    for frame in frames:
        frame.paste(body.crop((0, 0, 64, 20)))
        frame.paste(body.crop((0, 44, 64, 64)), (0, 44))
    write_video("run.mov", frames)
    predict("run.mov")
    assert len(read("findings")) == 6


def follow(path, detect, steps=None):
    """Frames 100 pixels square at `path`. `detect(frame)` gives (left on the ground, score, label) of boxes 20 wide."""
    follower, settled, most = Follower(), [], 0
    for frame, (camera, step) in enumerate(zip(path, [None, *(np.diff(path) if steps is None else steps)])):
        rows = [row for row in detect(frame) if camera - 15 < row[0] < camera + 95]
        boxes = np.array([[left - camera, 40, left + 20 - camera, 60] for left, _, _ in rows]).reshape(-1, 4)
        scores, labels = [row[1] for row in rows], [row[2] for row in rows]
        follower.update(
            frame, (100, 100), None if step is None else (step, 0), boxes.clip(0, 100), scores, labels, frame
        )
        settled += follower.settle()
        most = max(most, len(follower.objects))
    return [followed for followed in settled + follower.settle(ended=True) if not followed.is_flicker], most


def test_the_class_is_voted_and_the_best_view_is_a_whole_one_of_that_class():
    views = {3: (0.99, 1), 8: (0.9, 0), 15: (0.95, 0)}  # in frame 15 the edge cuts it
    [found], _ = follow(range(0, 100, 5), lambda frame: [(70, *views.get(frame, (0.6, 0)))])
    assert (found.view.key, found.view.travelled, found.first_frame, found.last_frame) == (8, 40, 0, 16)


def test_a_long_stop_does_not_outvote_the_pass():
    path = [*range(0, 30, 5), *[30] * 50, *range(35, 70, 5)]
    [found], _ = follow(path, lambda frame: [(70, 0.8, int(path[frame] == 30))])
    assert path[found.view.key] != 30


@pytest.mark.parametrize(
    ("score", "frames", "kept"),
    [(0.9, [19], 0), (0.3, range(0, 40, 3), 0), (0.9, range(0, 40, 2), 1), (0.3, [n for n in range(40) if n % 3], 1)],
)
def test_a_flicker_is_dropped_and_an_object_that_is_often_missed_is_not(score, frames, kept):
    assert len(follow(range(0, 200, 5), lambda frame: [(100, score, 0)] * (frame in frames))[0]) == kept


def test_what_a_fixed_camera_sees_for_a_while_is_no_flicker():
    assert len(follow([0] * 300, lambda frame: [(40, 0.8, 0)] * (100 < frame < 125))[0]) == 1


def test_a_long_way_back_is_not_counted_again_though_the_steps_are_wrong():
    path = [*range(0, 3000, 10), *range(3000, 0, -20), *range(0, 3000, 25)]
    steps = [step * (1.05 if step > 0 else 0.97) for step in np.diff(path)]  # by the start, 8 objects off
    found, _ = follow(path, lambda _: [(left, 0.9, 0) for left in range(10, 3000, 30)], steps)
    assert len(found) == 100


def test_memory_does_not_grow_with_the_sequence(monkeypatch):
    monkeypatch.setattr(following, "REMEMBERED", 20)
    found, most = follow(range(0, 6000, 25), lambda _: [(left, 0.9, 0) for left in range(10, 6000, 30)])
    assert len(found) == 200 and most < 35
