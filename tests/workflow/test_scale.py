"""Photos of any size: the scale that the labels ask for, windows, strips, and what view a large photo shows."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.workflow.detectors import exact_detector, find_rectangles, paint, rows
from tests.workflow.tiny import config, write_squares
from yolo_lite import Detector, ModelCard, as_image, load_dataset, train
from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.inference.fitting import same_view
from yolo_lite.workflow.inference.views import Views
from yolo_lite.workflow.training import scale
from yolo_lite.workflow.training.augment import augment
from yolo_lite.workflow.training.batches import Sampler
from yolo_lite.workflow.training.photos import Photos
from yolo_lite.workflow.training.scale import choose_overlaps, choose_scale

STILL = config(hue=0, saturation=0, exposure=0, zoom=0, shift=0, flip=0)


def sample(shape, boxes, labels=None, path=Path()):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
    return Sample(path, shape, boxes, torch.tensor(labels or [0] * len(boxes), dtype=torch.int64))


def scale_for(shape, sides, size=None):
    return choose_scale(Dataset([sample(shape, [(0, 0, side, side) for side in sides])], ["a"], Path()), size)


def test_small_objects_keep_their_pixels_and_large_ones_waste_none():
    small, large = scale_for((3000, 4000), [30] * 9), scale_for((3000, 4000), [1500] * 9)
    assert 30 * small.size / 4000 == pytest.approx(scale.SMALL_SIDE, rel=0.02) and small.window
    assert large.size == 256 and not large.window


def test_a_large_photo_is_not_enlarged_and_a_given_size_shows_it_whole():
    assert scale_for((1080, 1920), [5]).size == 1920
    assert scale_for((1080, 1920), [5], size=640)[:4] == (640, 1920, 1920 / 1080, 0)


def test_a_line_scan_keeps_its_width_whatever_its_length():
    chosen = scale_for((256, 16384), [100])
    card = ModelCard("detector", "lite", ["a"], **chosen._asdict())
    assert chosen.window and [round(256 * same_view(card, (256, n))) for n in (600, 16384, 90000)] == [192] * 3


def test_weights_that_saw_strips_whole_go_on_seeing_them_whole():
    card = ModelCard("detector", "yolov8n", ["a"], 400, photo_size=800)  # as version 1 wrote it
    assert (same_view(card, (200, 800)), same_view(card, (800, 16000))) == (0.5, 0.5)


def test_suppression_follows_how_the_labels_overlap():
    apart, heap = [(0, 0, 10, 10), (20, 0, 30, 10)], [(0, 0, 10, 10), (2, 0, 12, 10)]  # IoU 0 and 2/3
    low, across = choose_overlaps([sample((50, 50), apart)])
    assert low < 2 / 3 and across < 2 / 3
    assert choose_overlaps([sample((50, 50), heap)]) == (0.7, across)
    rare_on_common = [sample((50, 50), heap, [0, 1]), *[sample((50, 50), apart)] * 500]
    assert choose_overlaps(rare_on_common) == (low, pytest.approx(0.8))


def windows(tmp_path, width, objects, overview=0.0):
    paint(width, 200, objects).save(path := tmp_path / f"{width}.png")
    photo = sample((200, width), [box for _, *box in objects], [label for label, *_ in objects], path)
    card = ModelCard("detector", "lite", ["a", "b"], width, 0, width, aspect=width / 200, window=64, overview=overview)
    return Sampler(Photos([photo], card, tmp_path))


def seen(sampler, epochs):
    """For each window, the boxes that the loss is given, and those of the rectangles in its pixels."""
    for epoch in range(epochs):
        for step in zip(*sampler.plan(4, False, np.random.default_rng(epoch))):
            images, targets, _ = augment(sampler.batch(*step, torch.device("cpu")), STILL)
            painted, _ = find_rectangles((images * 255).round().byte().permute(0, 2, 3, 1))
            for index, boxes in enumerate(painted):
                own = targets.boxes[targets.valid & (targets.images == index)].round()
                yield own.tolist(), boxes[boxes.any(dim=1)].tolist()


def test_a_windows_boxes_are_those_of_its_pixels_and_most_windows_hold_one(tmp_path):
    objects = [(n % 2, 70 * n + 5, 11 * n, 70 * n + 25, 11 * n + 20) for n in range(16)]
    shown = list(seen(windows(tmp_path, 1200, objects), epochs=8))
    for taught, painted in shown:
        assert taught == [box for box in painted if (box[2] - box[0]) * (box[3] - box[1]) > 0.2 * 400]
    assert 0.6 < np.mean([bool(taught) for taught, _ in shown]) < 1 and len({str(x) for x in shown}) > 20


def test_an_epochs_length_follows_the_objects_and_not_the_pixels(tmp_path):
    def count(width, objects):
        return windows(tmp_path, width, [(0, 12 * n, 0, 12 * n + 9, 9) for n in range(objects)]).count

    assert count(1000, 16) == count(10_000, 16) == count(1000, 64) / 4


def test_an_object_larger_than_a_window_is_taught_whole_in_the_overview(tmp_path):
    taught = [box for boxes, _ in seen(windows(tmp_path, 800, [(0, 200, 40, 400, 80)], 0.25), 4) for box in boxes]
    sides = [(x2 - x1, y2 - y1) for x1, y1, x2, y2 in taught]
    assert (50, 10) in sides and max(height for _, height in sides) == 10


def near_sighted(longest, **card):
    """Finds painted rectangles only if they are from 8 to `longest` pixels long, as a trained detector might."""
    exact = exact_detector()
    detector = Detector(torch.nn.Identity(), replace(exact.card, **card), "cpu")

    def network(batch, _conf=0):
        boxes, scores = find_rectangles(batch)
        sides = (boxes[..., 2:] - boxes[..., :2]).amax(dim=-1, keepdim=True)
        for index, cell in scores.any(dim=-1).nonzero().tolist():
            x1, y1, x2, y2 = boxes[index, cell].int().tolist()
            scores[index, cell] *= (batch[index, y1:y2, x1:x2, 1] > 127).float().mean() > 0.5  # not specks far apart
        return boxes, scores * ((sides >= 8) & (sides <= longest))

    detector.network = network
    return detector


def test_prediction_finds_large_objects_in_the_overview_and_each_object_once():
    objects = [(0, 200, 40, 400, 80), (0, 600, 100, 620, 120), (0, 500, 120, 560, 160)]
    detector = near_sighted(64, size=800, photo_size=800, aspect=4, window=64, overview=0.25)
    assert rows(detector([paint(800, 200, objects)])[0]) == sorted(objects)


def test_a_large_photo_may_be_the_same_view_or_a_wider_one_and_a_flag_settles_it(caplog):
    enlarged, sheet = [(0, 160, 160, 400, 400)], [(0, 64 * n + 8, 64 * n, 64 * n + 20, 64 * n + 12) for n in range(8)]
    detector = near_sighted(40, photo_size=64)
    with caplog.at_level(logging.INFO, "yolo_lite"):
        assert [rows(found) for found in detector([paint(512, 512, x) for x in (enlarged, sheet)])] == [enlarged, sheet]
    assert "--view same" in caplog.text and "--tile-size 64" in caplog.text
    detector.views.view = "same"
    assert rows(detector([paint(512, 512, sheet)])[0]) == []


def test_once_a_cameras_view_is_known_each_of_its_photos_is_searched_once():
    detector, calls = near_sighted(40, photo_size=64), []
    detector.network = lambda batch, _, find=detector.network: calls.append(len(batch)) or find(batch)
    photos = [paint(256, 256, [(0, 40, 40, 160, 160)])] * 5
    detector(photos)
    calls.clear()
    assert all(len(found["boxes"]) == 1 for found in detector(photos)) and sum(calls) == 5


def test_a_scale_too_blurred_to_beat_a_sure_detection_is_not_searched():
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    photo = as_image(Image.fromarray(noise).resize((512, 512), Image.Resampling.BICUBIC))

    def sides_searched(score):
        sides, card = [], ModelCard("detector", "lite", ["a"], 64, photo_size=64)
        views = Views(card, "auto", lambda fitted: sides.append(fitted.image.shape[2]) or np.full(9, score))
        assert views.fit(photo).image.shape[2] == 64
        return sides

    assert sides_searched(0.9) == [64] and sides_searched(0.01) == [64, 128, 256, 512]


def test_a_close_vote_among_a_videos_first_frames_does_not_decide_the_rest(caplog):
    enlarged, sheet = [(0, 80, 80, 200, 200)], [(0, 64 * n + 8, 64 * n, 64 * n + 20, 64 * n + 12) for n in range(4)]
    frames = [sheet, sheet, sheet, enlarged] * 3 + [enlarged] * 70
    detector = near_sighted(40, photo_size=64)
    found = detector([paint(256, 256, objects) for objects in frames])
    assert [rows(each) for each in found[-40:]] == frames[-40:] and "256 x 256 disagree" in caplog.text
    assert len(detector.views.scales((256, 256))) == 1


def test_line_scans_train_in_windows_with_no_flag_and_eval_gives_the_runs_score(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(scale, "WINDOWS", (64, 64))
    data = write_squares(tmp_path / "data", train=24, val=6, shape=(64, 1024))
    result = train(data, tmp_path / "run", config(size=None, epochs=24, lr=0.01, validations=1))
    detector = Detector.load(tmp_path / "run/best.safetensors", "cpu")
    assert (detector.card.size, detector.card.window) == (1024, 64)
    assert (
        evaluate(detector, load_dataset(data, "val")).map50 == pytest.approx(result["map50"]) and result["map50"] > 0.8
    )
    scans = [np.array(Image.open(path)) for path in sorted((data / "val/images").iterdir())]
    [joined], singly = detector([np.hstack(scans)], conf=0.3), detector(scans, conf=0.3)
    assert abs(len(joined["boxes"]) - sum(len(found["boxes"]) for found in singly)) <= 1 < len(joined["boxes"])
