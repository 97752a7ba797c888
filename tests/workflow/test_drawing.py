"""Boxes and captions on pictures."""

import numpy as np
import pytest
import torch

from yolo_lite.workflow.common.drawing import class_colour, draw_boxes, is_fault, percent


def drawn(height, width, boxes, name="missing", score=0.9):
    """Which pixels of a grey picture are drawn on."""
    image = torch.full((3, height, width), 99, dtype=torch.uint8)
    labels, scores = torch.zeros(len(boxes), dtype=torch.long), torch.full((len(boxes),), score)
    picture = draw_boxes(image, torch.tensor(boxes, dtype=torch.float32).view(-1, 4), labels, [name], scores)
    assert (image == 99).all()
    return (np.asarray(picture) != 99).any(axis=2)


def test_a_class_is_a_fault_unless_its_name_says_otherwise():
    sound = ["normal", "OK", "clip_present", "GoodFastener", "intact-2", "non-defective", "no_defect", "bolt", "正常"]
    faults = ["missing", "abnormal", "not_ok", "NoGood", "not present", "crack_present", "broken", "loose bolt", "7"]
    assert [name for name in sound + faults if is_fault(name)] == faults


def test_a_score_is_shown_as_the_highest_threshold_that_it_passes():
    for dtype in (torch.float32, torch.float64):
        assert [percent(score) for score in (torch.arange(101, dtype=dtype) / 100).tolist()] == list(range(101))
    assert percent(0.699) == 69
    assert np.array_equal(*(drawn(99, 99, [[9, 30, 60, 60]], score=score) for score in (0.691, 0.699)))


def test_classes_differ_in_colour():
    assert len({class_colour(label) for label in range(80)}) == 80


def test_a_fault_has_the_bolder_line():
    fault, sound = (drawn(416, 416, [[100, 100, 300, 300]], name)[200].sum() for name in ("missing", "normal"))
    assert fault == 2 * sound > 0


@pytest.mark.parametrize("height, width", [(1080, 1920), (300, 12_000), (12_000, 300)])
def test_lettering_is_legible_and_lower_than_a_small_box(height, width):
    caption_height = drawn(height, width, [[100, 100, 134, 134]])[:100].any(axis=1).sum()
    assert 12 <= caption_height <= 20


def test_a_caption_keeps_off_its_neighbour():
    marks = drawn(1080, 1920, [[500, 540, 534, 574], [500, 500, 534, 534]])
    assert not marks[506:528, 506:528].any() and not marks[546:568, 506:528].any()


def test_odd_boxes_are_drawn():
    assert not drawn(50, 50, []).any()
    assert drawn(1, 1, [[0, 0, 1, 1]], "two\nlines").all() and drawn(50, 50, [[-9, -9, 70, 70], [50, 50, 50, 50]]).any()
