"""The task-aligned assigner."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.maths import oracles
from tests.maths.inputs import as_cells, as_targets, double, random_predictions, random_truths, reseed, seeds
from yolo_lite.assigner import CHUNK, assign


def assign_batch(predictions, targets):
    return assign(predictions.boxes(), predictions.scores(), predictions.centres, targets)


def check_against_the_loop(predictions, truths, padding=1):
    targets = as_targets(truths, padding)
    cells, assigned, weights = assign_batch(predictions, targets)
    found = {
        (row, int(targets.images[row]), int(cells[row, k])): weights[row, k].item()
        for row, k in weights.nonzero().tolist()
    }
    wanted, first_row = {}, 0
    for image, (image_cells, image_truths) in enumerate(zip(as_cells(predictions), truths)):
        assignment = oracles.assign_cells(image_cells, image_truths)
        wanted |= {(first_row + index, image, cell): weight for cell, (index, weight) in assignment.items()}
        first_row += len(image_truths)
    assert found == approx(wanted, rel=1e-6, abs=0)

    taken = [(int(targets.images[row]), int(cells[row, k])) for row, k in assigned.nonzero().tolist()]
    assert len(set(taken)) == len(taken), "a cell has two boxes"
    assert not weights[~assigned].any() and not assigned[~targets.valid].any()
    assert weights.min() >= 0 and weights.max() <= 1


@given(st.lists(st.integers(0, 6), min_size=1, max_size=3), st.sampled_from([6, 24, 60]), st.integers(1, 4), seeds)
def test_the_assigner_equals_a_plain_loop(counts, longest, padding, seed):
    reseed(seed)
    check_against_the_loop(random_predictions(len(counts), (64, 32)), random_truths(counts, 48, longest), padding)


@pytest.mark.parametrize("counts", [[CHUNK - 1], [CHUNK - 3, 6], [1000, 2]])
def test_a_crowd_of_boxes_is_assigned_as_by_the_loop(counts):
    check_against_the_loop(random_predictions(len(counts), (64, 64)), random_truths(counts, longest=24))


def cells_of(*corners, image_size=(64, 64)):
    """The cells that each of one image's boxes is assigned."""
    cells, assigned, _ = assign_batch(random_predictions(1, image_size), as_targets([[(box, 0) for box in corners]]))
    return [sorted(row[mask].tolist()) for row, mask in zip(cells, assigned)][: len(corners)]


def test_a_large_box_keeps_ten_cells():
    assert len(cells_of((0, 0, 64, 64))[0]) == 10


def test_a_centre_on_a_boxs_edge_is_not_inside():
    assert cells_of((20, 4, 36, 12.5), (3, 44, 7, 60)) == [[11, 65], [48]]  # (28, 12) and (24, 8); (4, 52)


def test_a_box_that_holds_no_centre_gets_the_nearest_cell():
    assert cells_of((17, 1, 19, 3), (33, 58, 34, 59)) == [[2], [60]]  # (20, 4) and (36, 60)


def test_a_box_labelled_twice_is_assigned_once():
    first, second = cells_of((0, 0, 40, 40), (0, 0, 40, 40))
    assert (len(first), len(second)) == (0, 10)


def test_the_best_aligned_cell_weighs_as_much_as_the_best_overlap():
    centres, targets = double([[3, 3], [5, 5]]), as_targets([[((0, 0, 8, 8), 1)]])
    boxes = double([[[0, 0, 8, 8], [2, 2, 6, 6]]])  # u = 1 and 1/4
    scores = double([[[0.9, 4.0**-14], [0.1, 1]]])  # t = 4^-7 and 4^-6
    cells, _, weights = assign(boxes, scores, centres, targets)
    assert dict(zip(cells[0].tolist(), weights[0].tolist())) == approx({1: 1, 0: 0.25})


def test_no_gradient_passes_through_the_assigner():
    predictions = random_predictions(1, (32, 32))
    predictions.box_logits.requires_grad_()
    assert not assign_batch(predictions, as_targets(random_truths([2]))).weights.requires_grad


def test_a_tiny_object_keeps_its_weight_in_float32():
    """u = 0.01 and s = 1e-4 give t = 1e-14, which an epsilon of the usual size would drown."""
    targets = as_targets([[((45, 45, 55, 55), 0)]])
    targets = targets._replace(boxes=targets.boxes.float())
    boxes, scores, centres = torch.tensor([[[0.0, 0, 100, 100]]]), torch.tensor([[[1e-4]]]), torch.tensor([[50.0, 50]])
    assert assign(boxes, scores, centres, targets).weights[0].item() == approx(0.01, rel=1e-4)
