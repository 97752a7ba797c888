"""The box losses."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.testing import assert_close

from tests.maths import oracles
from tests.maths.inputs import boxes, double, on_ranks, places, random_boxes
from yolo_lite.losses import WiseIoULoss, balanced_eiou_plus_loss, ciou_loss, eiou_loss, eiou_plus_loss, mpdiou_loss

LOSSES = {
    "ciou": ciou_loss,
    "eiou": eiou_loss,
    "eiou_plus": eiou_plus_loss,
    "mpdiou": partial(mpdiou_loss, image_size=(100, 100)),
    "wiou": WiseIoULoss().eval(),
    "balanced": balanced_eiou_plus_loss,
}
PUBLISHED = ["ciou", "eiou", "eiou_plus", "mpdiou", "wiou"]
each_loss = pytest.mark.parametrize("name", LOSSES)


def values(pred, target):
    return {name: loss(double(pred), double(target)).item() for name, loss in LOSSES.items()}


def gradient(loss, pred, target):
    pred = pred.clone().requires_grad_()
    return torch.autograd.grad(loss(pred, target).sum(), pred)[0]


@pytest.mark.parametrize(
    ("pred", "target", "expected"),
    [
        ((0, 0, 4, 2), (1, 0, 3, 4), [0.731668, 1.197917, 2.697917, 0.666967, 0.683428]),
        ((10, 10, 20, 20), (30, 40, 70, 50), [1.421181, 1.658654, 4.658654, 1.235, 1.810765]),
        ((5, 5, 45, 25), (15, 10, 35, 20), [0.75, 1.25, 1.25, 0.7625, 0.794688]),
    ],
)
def test_the_losses_give_the_worked_examples(pred, target, expected):
    assert [values(pred, target)[name] for name in PUBLISHED] == approx(expected, abs=1e-6)
    assert [getattr(oracles, name)(pred, target) for name in PUBLISHED] == approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", PUBLISHED)
@given(pred=boxes, target=boxes)
def test_a_loss_equals_its_formula(name, pred, target):
    assert LOSSES[name](double(pred), double(target)).item() == approx(getattr(oracles, name)(pred, target), abs=1e-10)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_gradient_is_the_formulas_slope_with_the_weights_held_constant(name):
    preds, targets, oracle = random_boxes(40, 10, 10), random_boxes(40, 10, 10), getattr(oracles, name)
    for pred, target, slopes in zip(preds, targets.tolist(), gradient(LOSSES[name], preds, targets)):
        ahead, behind = (
            double([oracle(moved, target, held=pred.tolist()) for moved in (pred + step * torch.eye(4)).tolist()])
            for step in (2**-20, -(2**-20))
        )
        assert_close(slopes, (ahead - behind) * 2**19, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["eiou", "eiou_plus", "mpdiou"])
def test_a_loss_that_holds_nothing_constant_passes_gradcheck(name):
    assert torch.autograd.gradcheck(LOSSES[name], [random_boxes(3, 4, 10).requires_grad_() for _ in range(2)])


@given(boxes, boxes)
def test_a_loss_is_zero_only_at_equality(pred, target):
    assert set(values(target, target).values()) == {0}
    assert pred == target or min(values(pred, target).values()) > 0


@given(boxes, boxes)
def test_the_losses_keep_to_their_ranges(pred, target):
    loss, overlap = values(pred, target), 1 - oracles.iou(pred, target) - 1e-12
    assert overlap <= loss["ciou"] < 2.5
    assert overlap <= loss["eiou"] < 4
    assert overlap <= loss["mpdiou"] < 3
    assert loss["eiou"] <= min(loss["eiou_plus"], loss["balanced"])


@given(boxes, boxes)
def test_prediction_and_target_may_swap(pred, target):
    assert values(pred, target) == approx(values(target, pred))


@given(boxes, boxes, places, places)
def test_moving_or_mirroring_both_boxes_changes_nothing(pred, target, dx, dy):
    pair = pred, target
    assert values(*[(x1 + dx, y1 + dy, x2 + dx, y2 + dy) for x1, y1, x2, y2 in pair]) == approx(values(*pair))
    assert values(*[(-x2, y1, -x1, y2) for x1, y1, x2, y2 in pair]) == approx(values(*pair))


@given(boxes, boxes, st.floats(0.5, 1000))
def test_the_unit_of_length_does_not_matter_if_mpdious_image_shares_it(pred, target, scale):
    pred, target = double(pred), double(target)
    for loss in LOSSES.keys() - {"mpdiou"}:
        assert LOSSES[loss](scale * pred, scale * target).item() == approx(LOSSES[loss](pred, target).item(), abs=1e-4)
    scaled = mpdiou_loss(scale * pred, scale * target, (30 * scale, 40 * scale))
    assert scaled.item() == approx(oracles.mpdiou(pred.tolist(), target.tolist(), image_size=(30, 40)))


def test_only_eiou_plus_tells_width_from_height():
    wide, tall = values((0, 0, 8, 2), (0, 0, 4, 2)), values((0, 0, 2, 8), (0, 0, 2, 4))
    assert wide["eiou_plus"] - wide["eiou"] == approx(2, abs=1e-6)
    assert tall["eiou_plus"] - tall["eiou"] == approx(0.25, abs=1e-6)
    assert all(wide[name] == approx(tall[name]) for name in ["ciou", "eiou", "mpdiou", "wiou"])


def test_eiou_plus_has_no_bound_but_eps():
    flat, square = double([0, 0, 1, 0]), double([0, 0, 1, 1])
    assert eiou_plus_loss(flat, square).item() == approx(1e7, rel=1e-6)
    assert (eiou_plus_loss(flat, square, eps=0.25) - eiou_loss(flat, square)).item() == approx(1 / 0.25 - 1 / 1.25)


@pytest.mark.parametrize("share", [0.1, 1.0])
def test_balanced_eiou_plus_pulls_the_way_of_eq_4_with_at_most_its_share_of_the_iou(share):
    pred, target = random_boxes(200, 4, 10), random_boxes(200, 4, 10)
    pred[:20, 3] = pred[:20, 1] + 1e-3  # nearly flat, where Eq. 4's own slope is in the millions
    iou = double([oracles.iou(*pair) for pair in zip(pred.tolist(), target.tolist())])

    def pull(loss):
        """The extra term's slope per relative change of width and of height."""
        extra = gradient(loss, pred, target) - gradient(eiou_loss, pred, target)
        return extra[:, 2:] * (pred[:, 2:] - pred[:, :2])

    balanced, raw = pull(partial(balanced_eiou_plus_loss, share=share)), pull(eiou_plus_loss)
    assert (balanced.abs() <= share * iou[:, None] + 1e-9).all()
    assert torch.equal(balanced[iou > 0].sign(), raw[iou > 0].sign())
    too_wide = raw[:, 0] > 0
    assert_close(balanced[too_wide, 0], share * iou[too_wide])


@each_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_points_lines_and_huge_boxes_give_finite_values_and_gradients(name, dtype):
    shapes = [(0, 0, 0, 0), (3, 3, 3, 3), (0, 3, 8, 3), (3, 0, 3, 8), (0, 0, 8, 8), (8, 0, 9, 8), (0, 0, 4096, 4096)]
    pred, target = torch.tensor(shapes, dtype=dtype)[:, None], torch.tensor(shapes, dtype=dtype)[None]
    assert LOSSES[name](pred, target).isfinite().all()
    assert gradient(LOSSES[name], pred, target).isfinite().all()


@each_loss
def test_a_flat_float16_boxs_gradient_is_the_true_one_as_far_as_float16_reaches(name):
    sides = [0, 2**-24, 2**-16, 2**-8, 1, 600]
    shapes = torch.tensor([(0, 0, w, h) for w in sides for h in sides])
    pred, target = shapes.repeat_interleave(len(shapes), dim=0), shapes.repeat(len(shapes), 1)
    true = gradient(LOSSES[name], pred, target)
    assert true.abs().max() > 65504
    assert_close(gradient(LOSSES[name], pred.half(), target.half()), true.clamp(-65504, 65504).half())


@each_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int64])
def test_narrow_types_are_computed_in_float32(name, dtype):
    pred, target = torch.tensor([0, 0, 640, 512]), torch.tensor([32, 0, 512, 768])  # areas beyond float16
    assert_close(LOSSES[name](pred.to(dtype), target.to(dtype)), LOSSES[name](pred.double(), target.double()).float())


@each_loss
def test_boxes_broadcast_and_reduce(name):
    loss, pred, target = LOSSES[name], random_boxes(3, 4, 10), random_boxes(5, 4, 10)
    table = loss(pred[:, None], target)
    assert_close(table, torch.stack([torch.stack([loss(p, t) for t in target]) for p in pred]))
    assert_close(loss(pred[:, None], target, reduction="sum"), table.sum())
    assert_close(loss(pred[:, None], target, reduction="mean"), table.mean())
    assert loss(pred[:0], target[:0], reduction="mean") == 0
    with pytest.raises(ValueError, match="average"):
        loss(pred, pred, reduction="average")


def test_wiou_uses_the_mean_so_far_and_then_moves_it_a_hundredth_of_the_way():
    loss, mean = WiseIoULoss().double(), 1.0
    for _ in range(3):
        pred, target = random_boxes(4, 2, 10), random_boxes(4, 2, 10)
        pairs = list(zip(pred.tolist(), target.tolist()))
        assert loss(pred.requires_grad_(), target).tolist() == approx([oracles.wiou(*p, mean=mean) for p in pairs])
        mean = 0.99 * mean + 0.01 * sum(1 - oracles.iou(*pair) for pair in pairs) / 4
        assert loss.state_dict()["running_mean"].item() == approx(mean)
    assert not loss.running_mean.requires_grad


def test_wious_mean_ignores_eval_mode_masked_boxes_and_empty_batches():
    pred, target, loss = double([[0, 0, 1, 1], [0, 0, 3, 1]]), double([0, 0, 4, 1]), WiseIoULoss(momentum=0.5)
    loss.eval()(pred, target)
    loss.train()(pred, target, mask=torch.tensor([False, False]))
    loss(pred[:0], target)
    assert loss.running_mean == 1
    loss(pred, target, mask=torch.tensor([False, True]))
    assert loss.running_mean == (1 + 0.25) / 2


def test_wious_mean_is_that_of_the_whole_batch_on_every_rank():
    pred, target = random_boxes(5, 2, 10), random_boxes(5, 2, 10)

    def mean_after(rows):
        loss = WiseIoULoss(momentum=1.0)
        loss(pred[rows], target[rows])
        return loss.running_mean.item()

    assert on_ranks(mean_after, [slice(0, 1), slice(1, 5), slice(0, 0)]) == approx(3 * [mean_after(slice(0, 5))])


def test_wiou_stays_finite_once_its_mean_has_reached_zero():
    loss, box = WiseIoULoss(momentum=1.0).half(), torch.tensor([0.0, 0, 2, 1])
    assert loss(box, box) == 0 and loss.running_mean == 0
    assert loss(box, box) == 0
