"""From any kind of image to boxes in its own pixels, whole or in tiles."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import nms

from tests.workflow.dataset_files import texture
from tests.workflow.detectors import card, exact_detector, lively_model, paint, rows
from yolo_lite import Detector, ModelCard
from yolo_lite.workflow.common.arrays import as_image
from yolo_lite.workflow.inference import bands
from yolo_lite.workflow.inference.deployed import fastest
from yolo_lite.workflow.inference.fitting import stack
from yolo_lite.workflow.inference.suppression import suppress
from yolo_lite.workflow.inference.tiles import detect_tiled


@given(st.integers(0, 300), st.sampled_from([(20, 20), (400, 5), (5, 400)]), st.integers(0, 2**32 - 1))
def test_suppression_equals_torchvisions(count, spread, seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, spread, (count, 2))
    boxes, labels = np.hstack([low, low + rng.uniform(20, 40, (count, 2))]), rng.integers(0, 3, count)
    expected = []
    for indices in (np.flatnonzero(labels == label) for label in range(3)):
        expected += indices[nms(torch.tensor(boxes[indices]), -torch.tensor(indices).double(), 0.7).numpy()].tolist()
    assert np.flatnonzero(suppress(boxes, labels)).tolist() == sorted(expected)


def said(boxes, scores, shape=(64, 64), size=64, conf=0.25, **settings):
    """The detections in an image of `shape`, if the network gives these cells."""
    classes = list("abc"[: len(scores[0])])
    detector = Detector(
        torch.nn.Identity(), ModelCard("detector", "any", classes, size), "cpu", view="same", **settings
    )
    detector.network = lambda *_: [torch.tensor(np.array(x), dtype=torch.float32)[None] for x in (boxes, scores)]
    return detector([torch.zeros(3, *shape, dtype=torch.uint8)], conf)[0]


def test_an_object_has_one_class_unless_a_low_threshold_asks_for_the_second_opinion():
    boxes, scores = [[0, 0, 30, 30], [1, 0, 31, 30], [40, 40, 60, 60]], [[0.8, 0], [0, 0.6], [0, 0.3]]
    assert said(boxes, scores)["scores"].tolist() == pytest.approx([0.8, 0.6, 0.3])
    assert said(boxes, scores, iou_across=0.5)["scores"].tolist() == pytest.approx([0.8, 0.3])
    low = said(boxes, scores, conf={"b": 0.1, "a": 0.9}, iou_across=0.5)
    assert low["scores"].tolist() == pytest.approx([0.3, 0.6 * 0.2])


def test_the_cards_overlap_decides_whether_two_boxes_are_one_object():
    boxes, scores = [[0, 0, 30, 30], [10, 0, 40, 30]], [[0.8], [0.6]]  # IoU 0.5
    assert [len(said(boxes, scores, iou=iou)["boxes"]) for iou in (None, 0.4)] == [2, 1]


def test_outputs_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="not finite"):
        said([[0, 0, 9, 9]], [[np.nan]])


def test_a_stream_answers_before_it_asks_for_the_next_frame():
    asked = []
    frames = (asked.append(n) or paint(64, 64, [(0, n, 0, n + 9, 9)]) for n in range(3))
    for n, found in enumerate(exact_detector().stream(frames)):
        assert asked[-1] == n and rows(found) == [(0, n, 0, n + 9, 9)]


def test_suppression_in_lanes_of_a_large_picture_equals_torchvisions():
    rng = np.random.default_rng(0)
    low = rng.uniform(0, 900, (11_000, 2))
    boxes = np.hstack([low, low + rng.uniform(20, 40, low.shape)])
    expected = nms(torch.tensor(boxes), -torch.arange(len(boxes)).double(), 0.7).tolist()
    assert np.flatnonzero(suppress(boxes, np.zeros(len(boxes), int))).tolist() == expected


def test_a_photo_that_a_file_of_one_shape_cannot_hold_is_shrunk_and_not_cut():
    detector = exact_detector(128)
    detector.fixed_shape = 64, 128
    assert rows(detector([paint(64, 128, [(0, 8, 4, 56, 124)])])[0]) == [(0, 8, 4, 56, 124)]


def test_a_thousand_objects_are_all_kept_once():
    grid = np.array([(x, y, x + 8, y + 8) for x in range(0, 400, 10) for y in range(0, 250, 10)], dtype=np.float32)
    boxes = np.concatenate([grid + 0.03 * cell for cell in range(10)])
    scores = np.linspace(0.9, 0.3, len(boxes), dtype=np.float32)[:, None]
    found = said(boxes, scores, (256, 416), 416)
    assert found["boxes"].tolist() == grid.tolist()


def test_boxes_are_clipped_to_the_image_and_none_comes_from_the_padding():
    found = said([[-5, -5, 70, 30], [10, 34, 30, 41]], [[0.5], [0.5]], (64, 128), 64, conf=0.5)
    assert rows(found) == [(0, 0, 0, 128, 60)]


def test_boxes_come_in_each_originals_pixels_and_in_order():
    objects = [(0, 16, 8, 32, 24)]
    shapes = [(256, 104), (104, 256), (128, 128), (32, 32), (256, 160), (256, 104)]
    detector = exact_detector()
    detector.views.view, detector.batch_pixels = "same", 3 * 64 * 64
    found = detector([paint(*shape, objects * (index != 2)) for index, shape in enumerate(shapes)])
    assert [rows(one) for one in found] == [objects, objects, [], objects, objects, objects]
    assert found[2]["boxes"].shape == (0, 4) and found[2]["labels"].dtype == torch.int64


def test_the_threshold_counts_and_the_surest_comes_first():
    picture = paint(64, 64, [(1, 0, 0, 9, 9), (0, 20, 20, 30, 30)])
    assert exact_detector()([picture])[0]["labels"].tolist() == [0, 1]
    assert exact_detector()([picture], conf=0.7)[0]["labels"].tolist() == [0]
    with pytest.raises(ValueError, match="from 0 to 1, not 25"):
        exact_detector()([picture], conf=25)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16"])
def test_every_route_gives_the_same_pixels(tmp_path, mode):
    rgb = texture(0, (90, 50))
    picture = Image.fromarray(np.asarray(rgb)[..., 0] * np.uint16(257)) if mode == "I;16" else rgb.convert(mode)
    picture.save(path := tmp_path / "a.png")
    array = np.array(picture)
    tensor = torch.from_numpy(array).permute(2, 0, 1) if array.ndim == 3 else torch.from_numpy(array)
    floats = tensor.float() / np.iinfo(array.dtype).max
    backwards = array[::-1].copy()[::-1]
    for source in (str(path), picture, array, np.asarray(picture), backwards, tensor, floats):
        assert torch.equal(as_image(source), as_image(path))


def test_a_large_turned_jpeg_is_the_same_by_path_by_pil_and_as_upright_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    texture(1, (640, 400)).save(path := tmp_path / "a.jpg", exif=exif)
    with Image.open(path) as opened:
        for source in (opened, np.rot90(np.asarray(opened), -1)):
            assert as_image(source).shape == (3, 640, 400)
            assert torch.equal(as_image(source), as_image(path))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([torch.zeros(40, 40, 3)], r"shape \(40, 40, 3\)"),
        ([np.zeros((0, 9, 3), np.uint8)], "shape"),
        ([torch.full((3, 9, 9), 200.0)], "floats from 0 to 1"),
        ([np.ones((9, 9), np.int64)], "not int64"),
        (torch.zeros(3, 9, 9), "list of images"),
        ("photo.jpg", "list of images"),
    ],
)
def test_what_could_be_misread_is_refused(images, message):
    with pytest.raises(ValueError, match=message):
        exact_detector()(images)


@pytest.mark.parametrize("name", ["yolov8n-s", "yolov8n-t", "lite"])
@pytest.mark.parametrize(("dtype", "pixels", "score"), [(torch.float32, 0.01, 1e-4), (torch.bfloat16, 8, 0.05)])
@torch.no_grad()
def test_the_fast_network_computes_what_the_model_does(name, dtype, pixels, score):
    network = fastest(lively_model(name), torch.device("cpu"), dtype)
    for shape in [(64, 32), (32, 96)]:  # the second is not the shape that the weights were packed for
        batch = stack([as_image(texture(9, shape))])
        expected, (boxes, scores) = lively_model(name)(batch.permute(0, 3, 1, 2) / 255), network(batch)
        torch.testing.assert_close(boxes, expected.boxes(), atol=pixels, rtol=0)  # compares the dtypes too
        torch.testing.assert_close(scores, expected.scores(), atol=score, rtol=0)


@torch.no_grad()
def test_the_fast_network_decodes_just_the_cells_that_are_sure_enough():
    batch = stack([as_image(texture(seed, (64, 32))) for seed in (8, 9)])
    expected = lively_model()(batch.permute(0, 3, 1, 2) / 255)
    best = expected.scores().amax(dim=-1, keepdim=True)
    conf = best.flatten().quantile(0.5).item()
    boxes, _ = fastest(lively_model(), torch.device("cpu"), torch.float32)(batch, conf)
    torch.testing.assert_close(boxes, expected.boxes() * (best >= conf), atol=0.01, rtol=0)


@pytest.mark.parametrize("fault", ["disabled", "missing"])
@torch.no_grad()
def test_prediction_runs_on_plain_layers_without_the_private_operators(monkeypatch, fault):
    if fault == "disabled":
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    batch = stack([as_image(texture(9, (64, 32)))])
    boxes, _ = fastest(lively_model(), torch.device("cpu"), torch.float32)(batch)
    torch.testing.assert_close(boxes, lively_model()(batch.permute(0, 3, 1, 2) / 255).boxes(), atol=0.01, rtol=0)


def test_a_result_does_not_depend_on_the_rest_of_the_batch():
    detector = Detector(lively_model(), card(), "cpu", torch.float32)
    pictures = [texture(1, (96, 40)), texture(2, (40, 96)), texture(3, (96, 50))]
    for picture, together in zip(pictures, detector(pictures)):
        assert len(together["boxes"]) > 0
        torch.testing.assert_close(detector([picture])[0], together, atol=1e-2, rtol=0)


SURVEYS = {
    "a row with gaps of 1 px": (700, 40, [(0, x, 10, x + 20, 30) for x in range(3, 670, 21)]),
    "a column": (50, 500, [(y % 2, 0, y, 30, y + 29) for y in range(0, 460, 37)]),
    "a grid": (200, 170, [(0, x, y, x + 25, y + 25) for x in range(0, 176, 35) for y in range(5, 146, 28)]),
    "larger than half a tile": (600, 64, [(1, x, 5, x + 50, 60) for x in range(7, 540, 53)]),
    "two long cracks side by side": (400, 100, [(0, 9, 40, 390, 44), (0, 50, 46, 400, 50)]),
    "larger than a tile both ways": (220, 220, [(1, 20, 30, 190, 170)]),
    "smaller than a tile": (64, 20, [(0, 0, 0, 64, 20)]),
    "empty": (200, 64, []),
}


@pytest.mark.parametrize("survey", SURVEYS)
def test_tiles_give_one_box_for_each_object(survey):
    width, height, objects = SURVEYS[survey]
    assert rows(detect_tiled(exact_detector(), as_image(paint(width, height, objects)))) == sorted(objects)


def test_a_tile_is_as_large_as_a_training_photo():
    detector, objects = exact_detector(64), [(0, 20, 20, 60, 60)]
    detector.card = dataclasses.replace(detector.card, photo_size=256)
    shapes, find = [], detector.network
    detector.network = lambda batch, _: shapes.append(batch.shape) or find(batch)
    assert rows(detect_tiled(detector, as_image(paint(512, 256, objects)))) == objects
    assert shapes == [(1, 64, 128, 3)]


@pytest.mark.parametrize("survey", ["a row with gaps of 1 px", "a column", "larger than half a tile", "a sheet"])
def test_bands_give_one_box_for_each_object_across_seams(survey, monkeypatch):
    sheet = 600, 500, [(0, x, y, x + 41, y + 37) for x in range(0, 560, 43) for y in range(5, 460, 39)]
    width, height, objects = SURVEYS.get(survey, sheet)
    monkeypatch.setattr(bands, "BAND_PIXELS", 0)
    detector, shapes = exact_detector(), []
    detector.network = lambda batch, _, find=detector.network: shapes.append(batch.shape) or find(batch)
    if survey != "a sheet":  # a narrow band may be long, so make these as a file of one shape would
        detector.fixed_shape = 64 if height <= 64 else 256, 64 if width <= 64 else 256
    assert rows(detect_tiled(detector, as_image(paint(width, height, objects)))) == sorted(objects)
    assert len(shapes) > 2 and max(max(shape) for shape in shapes) <= 256
