"""The detection loss, and its counterpart with a teacher's answers as targets."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.testing import assert_close

from tests.maths import oracles
from tests.maths.inputs import as_cells, as_targets, double, on_ranks, random_predictions, random_truths, reseed, seeds
from yolo_lite.assigner import assign
from yolo_lite.criterion import BOX_LOSSES, DetectionLoss, box_loss_names, distribution_focal_loss
from yolo_lite.losses import balanced_eiou_plus_loss
from yolo_lite.soft_targets import soft_target_loss

SIZE = (32, 64)
BOX_ORACLES = {
    "ciou": oracles.ciou,
    "eiou": oracles.eiou,
    "eiou+": lambda pred, target: balanced_eiou_plus_loss(double(pred), double(target)).item(),
    "eiou+raw": oracles.eiou_plus,
    "mpdiou": oracles.mpdiou,
    "wiou": oracles.wiou,
}


def with_logits(predictions, change):
    return predictions._replace(
        box_logits=change(predictions.box_logits), class_logits=change(predictions.class_logits)
    )


@given(st.floats(-2, 18), seeds)
def test_dfl_is_the_cross_entropy_against_the_two_nearest_bins(distance, seed):
    reseed(seed)
    logits = torch.randn(16, dtype=torch.float64)
    for target in (distance, 0, 7, 15):
        assert distribution_focal_loss(logits, double(target)).item() == approx(oracles.dfl(logits.tolist(), target))


def test_dfl_is_least_when_the_expectation_is_the_distance():
    logits = double([0, 0, 0, 0.75, 0.25] + 11 * [0]).clamp(min=1e-30).log().requires_grad_()
    distribution_focal_loss(logits, double(3.25)).backward()
    assert logits.grad.abs().max() < 1e-12


@pytest.mark.parametrize("box_loss", BOX_ORACLES)
@settings(max_examples=6)
@given(counts=st.lists(st.integers(0, 4), min_size=1, max_size=2), seed=seeds)
def test_the_detection_loss_equals_a_plain_loop(box_loss, counts, seed):
    reseed(seed)
    predictions, truths = random_predictions(len(counts) + 1, SIZE), random_truths([*counts, 2], extent=32)
    wanted = oracles.detection_loss(as_cells(predictions), truths, SIZE, BOX_ORACLES[box_loss])
    assert DetectionLoss(box_loss)(predictions, as_targets(truths), SIZE).tolist() == approx(wanted, rel=1e-5)


def test_the_gradient_is_the_loops_slope_with_the_assignment_held_constant():
    start, direction, truths = random_predictions(2, SIZE), random_predictions(2, SIZE), random_truths([3, 1], 32)

    def moved(step):
        box_logits, class_logits = (logits + step * change for logits, change in zip(start[:2], direction[:2]))
        return start._replace(box_logits=box_logits, class_logits=class_logits)

    def terms(step):
        return DetectionLoss("eiou")(moved(step), as_targets(truths), SIZE)

    ahead, behind = (
        double(oracles.detection_loss(as_cells(moved(step)), truths, SIZE, oracles.eiou, held=as_cells(start)))
        for step in (1e-6, -1e-6)
    )
    assert_close(torch.autograd.functional.jacobian(terms, double(0)), (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("box_loss", box_loss_names())
def test_a_batch_without_boxes_only_pushes_scores_down(box_loss):
    predictions = with_logits(random_predictions(2, SIZE), torch.Tensor.requires_grad_)
    targets = as_targets([[], []], padding=3)
    terms = DetectionLoss(box_loss)(predictions, targets._replace(boxes=0 * targets.boxes), SIZE)
    terms.sum().backward()
    assert terms.tolist() == approx(oracles.detection_loss(as_cells(predictions), [[], []], SIZE, oracles.ciou))
    assert not predictions.box_logits.grad.any() and (predictions.class_logits.grad > 0).all()


@pytest.mark.parametrize("box_loss", [name for name in box_loss_names() if name != "eiou+raw"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_logits_and_collapsed_boxes_give_a_finite_float32_loss(box_loss, dtype):
    predictions = random_predictions(1, SIZE)
    predictions.box_logits[:, ::3, 1::2, 0] = 60  # no height at all
    predictions = predictions._make(field.float() for field in predictions)
    half = with_logits(predictions, lambda logits: logits.to(dtype).requires_grad_())
    targets = as_targets([[((2, 2, 40, 30), 0), ((50, 9, 50, 9), 1), ((0, 20, 64, 20), 2)]])
    targets = targets._replace(boxes=targets.boxes.float())
    terms = DetectionLoss(box_loss)(half, targets, SIZE)
    terms.sum().backward()
    assert_close(terms, DetectionLoss(box_loss)(with_logits(half, torch.Tensor.float), targets, SIZE))
    assert half.box_logits.grad.isfinite().all() and half.class_logits.grad.isfinite().all()


def test_wious_mean_is_over_assigned_cells_only():
    predictions, targets = random_predictions(1, SIZE), as_targets([[((1, 1, 15, 15), 0)]], padding=5)
    cells, assigned, _ = assign(predictions.boxes(), predictions.scores(), predictions.centres, targets)
    overlaps = [1 - oracles.iou(box, (1, 1, 15, 15)) for box in predictions.boxes()[0, cells[assigned]].tolist()]
    loss = DetectionLoss("wiou")
    loss(predictions, targets, SIZE)
    (mean,) = loss.state_dict().values()
    assert len(overlaps) == 5 and mean.item() == approx(0.99 + 0.01 * sum(overlaps) / 5)


@pytest.mark.parametrize("counts", [[4, 1], [3, 0], [0, 0]])
def test_the_mean_over_ranks_is_the_loss_of_the_whole_batch(counts):
    predictions, truths = random_predictions(2, SIZE), random_truths(counts, extent=32)

    def loss(rows):
        return DetectionLoss()(with_logits(predictions, lambda logits: logits[rows]), as_targets(truths[rows]), SIZE)

    assert_close(sum(on_ranks(loss, [slice(0, 1), slice(1, 2)])) / 2, loss(slice(0, 2)))


def test_a_box_loss_of_ones_own_can_be_added_and_an_unknown_one_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="choose from ciou"):
        DetectionLoss("one")
    monkeypatch.setitem(BOX_LOSSES, "one", lambda pred, target: torch.ones_like(pred[..., 0]))
    terms = DetectionLoss("one")(random_predictions(1, SIZE), as_targets(random_truths([6], extent=32)), SIZE)
    assert terms[0].item() == approx(7.5)


@pytest.mark.parametrize("background", [0, -9])
def test_soft_targets_are_the_teachers_kl_to_the_student_weighted_by_its_confidence(background):
    student, teacher = random_predictions(2, SIZE), random_predictions(2, SIZE)
    teacher.class_logits.add_(background)
    cells = [[cell for image in as_cells(side) for cell in image] for side in (student, teacher)]
    assert soft_target_loss(student, teacher).item() == approx(oracles.soft_target_loss(*cells))
    assert soft_target_loss(teacher, teacher).item() == approx(0, abs=1e-12)


def test_soft_targets_are_computed_in_float32():
    pair = [with_logits(random_predictions(1, SIZE), torch.Tensor.bfloat16) for _ in range(2)]
    assert torch.equal(soft_target_loss(*pair), soft_target_loss(*(with_logits(p, torch.Tensor.float) for p in pair)))
