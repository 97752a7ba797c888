"""Box regression losses: CIoU, EIoU, EIoU+, MPDIoU and WIoU.

This file imports only torch, so it can be copied alone. Boxes are (..., 4) corners (x1, y1, x2, y2) with
x1 <= x2 and y1 <= y2, in any one unit. `pred` and `target` broadcast, and the loss is (...,) unless `reduction`
is "mean" or "sum". Everything is computed in at least float32, since areas overflow float16.
Equation numbers are those of the fastener paper (Electronics 2024, 13(17), 3399).
"""

import math
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

Reduction = Literal["none", "mean", "sum"]
TINY = 1e-12  # the least a denominator may be. A clamp, unlike a sum, leaves ordinary boxes exact.


class Pair(NamedTuple):
    """What the losses need to know of a predicted box and its target, each (...,)."""

    iou: Tensor
    w: Tensor
    h: Tensor
    w_gt: Tensor
    h_gt: Tensor
    w_c: Tensor  # the sides of the smallest box around both
    h_c: Tensor
    rho2: Tensor  # the squared distance between the centres

    @property
    def diagonal2(self) -> Tensor:
        return (self.w_c**2 + self.h_c**2).clamp(min=TINY)


def measure(pred: Tensor, target: Tensor) -> Pair:
    x1, y1, x2, y2 = wide_boxes(pred).unbind(dim=-1)
    x1_gt, y1_gt, x2_gt, y2_gt = wide_boxes(target).unbind(dim=-1)
    w, h, w_gt, h_gt = x2 - x1, y2 - y1, x2_gt - x1_gt, y2_gt - y1_gt
    shared_w = (x2.minimum(x2_gt) - x1.maximum(x1_gt)).relu()  # unlike clamp, has no slope at 0 in any release
    shared_h = (y2.minimum(y2_gt) - y1.maximum(y1_gt)).relu()
    intersection = shared_w * shared_h
    iou = intersection / (w * h + w_gt * h_gt - intersection).clamp(min=TINY)
    w_c = x2.maximum(x2_gt) - x1.minimum(x1_gt)
    h_c = y2.maximum(y2_gt) - y1.minimum(y1_gt)
    rho2 = (((x1 + x2) - (x1_gt + x2_gt)) ** 2 + ((y1 + y2) - (y1_gt + y2_gt)) ** 2) / 4
    return Pair(iou, w, h, w_gt, h_gt, w_c, h_c, rho2)


def ciou_loss(pred: Tensor, target: Tensor, reduction: Reduction = "none") -> Tensor:
    """Complete IoU (Zheng et al. 2020), YOLOv8's own: overlap, centre distance and the angle of the diagonal."""
    p = measure(pred, target)
    v = 4 / math.pi**2 * (angle(p.w_gt, p.h_gt) - angle(p.w, p.h)) ** 2
    a = (v / (1 - p.iou + v).clamp(min=TINY)).detach()  # a weight, not something to optimise
    return reduce(1 - p.iou + p.rho2 / p.diagonal2 + a * v, reduction)


def angle(w: Tensor, h: Tensor) -> Tensor:
    return torch.atan(w.clamp(min=TINY) / h.clamp(min=TINY))  # w too, or a point's slope would be 1 / TINY


def eiou_loss(pred: Tensor, target: Tensor, reduction: Reduction = "none") -> Tensor:
    """Efficient IoU (Zhang et al. 2022): overlap, centre distance, and width and height each on its own."""
    return reduce(eiou(measure(pred, target)), reduction)


def eiou_plus_loss(pred: Tensor, target: Tensor, reduction: Reduction = "none", eps: float = 1e-7) -> Tensor:
    """EIoU+, exactly as printed. It has no upper bound: train with `balanced_eiou_plus_loss`."""
    p = measure(pred, target)
    ratio, ratio_gt = aspect_ratios(p, eps)
    return reduce(eiou(p) + (ratio - ratio_gt).abs(), reduction)  # Eq. 4, 5


def balanced_eiou_plus_loss(
    pred: Tensor, target: Tensor, reduction: Reduction = "none", eps: float = 1e-7, share: float = 0.1
) -> Tensor:
    """EIoU+ with Eq. 4 weighted, box by box, so that it pulls at most `share` times as hard as the IoU term.

    Per relative change of a side, the IoU term's slope is about IoU, and Eq. 4's is w / h: without bound for a
    flat box, and as steep for a box that is nowhere near its target as for one that fits.
    """
    p = measure(pred, target)
    ratio, ratio_gt = aspect_ratios(p, eps)
    weight = (share * p.iou / ratio.maximum(ratio_gt).clamp(min=eps)).detach()
    return reduce(eiou(p) + weight * (ratio - ratio_gt).abs(), reduction)


def eiou(p: Pair) -> Tensor:
    overlap = 1 - p.iou  # Eq. 1
    distance = p.rho2 / p.diagonal2  # Eq. 2
    sides = ((p.w - p.w_gt) / p.w_c.clamp(min=TINY)) ** 2 + ((p.h - p.h_gt) / p.h_c.clamp(min=TINY)) ** 2  # Eq. 3
    return overlap + distance + sides


def aspect_ratios(p: Pair, eps: float) -> tuple[Tensor, Tensor]:
    return p.w / (p.h + eps), p.w_gt / (p.h_gt + eps)  # the two terms of Eq. 4


def mpdiou_loss(pred: Tensor, target: Tensor, image_size: tuple[float, float], reduction: Reduction = "none") -> Tensor:
    """Minimum point distance IoU (Ma and Xu 2023). `image_size` is (height, width) in the boxes' own unit."""
    height, width = image_size
    pred, target = wide_boxes(pred), wide_boxes(target)
    corners2 = ((pred - target) ** 2).sum(dim=-1)  # top-left and bottom-right distances, squared
    return reduce(1 - measure(pred, target).iou + corners2 / (width**2 + height**2), reduction)


class WiseIoULoss(nn.Module):
    """Wise IoU v3 (Tong et al. 2023): boxes of ordinary quality count most, very good and very bad ones less.

    Quality is judged against a running mean of 1 - IoU. A call uses the mean so far, and in training mode then
    updates it, over the boxes where `mask` (...,) is true and over all ranks of a distributed run.
    """

    running_mean: Tensor

    def __init__(self, momentum: float = 0.01, alpha: float = 1.9, delta: float = 3.0) -> None:
        super().__init__()
        self.momentum, self.alpha, self.delta = momentum, alpha, delta
        self.register_buffer("running_mean", torch.tensor(1.0))

    def forward(
        self, pred: Tensor, target: Tensor, reduction: Reduction = "none", mask: Tensor | None = None
    ) -> Tensor:
        p = measure(pred, target)
        overlap = 1 - p.iou
        attention = torch.exp(p.rho2 / p.diagonal2.detach())  # detached, or growing the box would lower the loss
        outlier = overlap.detach() / widen(self.running_mean).clamp(min=TINY)  # detached: the gain is a weight
        gain = outlier / (self.delta * self.alpha ** (outlier - self.delta))
        if self.training:
            self.update(overlap.detach(), torch.ones_like(overlap) if mask is None else mask.to(overlap.dtype))
        return reduce(gain * attention * overlap, reduction)

    def update(self, overlap: Tensor, mask: Tensor) -> None:
        sums = torch.stack([(overlap * mask).sum(), mask.sum()])
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(sums)
        total, count = sums.unbind()
        step = self.momentum * (count > 0).to(total.dtype)  # a batch without boxes leaves the mean alone
        self.running_mean.add_(step * (total / count.clamp(min=1) - self.running_mean))


def widen(x: Tensor) -> Tensor:
    """`x` in float32, or in float64 if it is so already."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def wide_boxes(boxes: Tensor) -> Tensor:
    return FromHalf.apply(boxes) if boxes.dtype == torch.float16 else widen(boxes)


class FromHalf(torch.autograd.Function):
    """float16 to float32. A flat box's slope can pass 65,504, and then comes back as that, not as infinity."""

    @staticmethod
    def forward(_context: Any, x: Tensor) -> Tensor:
        return x.float()

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> Tensor:
        most = torch.finfo(torch.float16).max
        return gradients[0].clamp(-most, most).half()


def reduce(loss: Tensor, reduction: Reduction) -> Tensor:
    match reduction:
        case "none":
            return loss
        case "sum":
            return loss.sum()
        case "mean":
            return loss.sum() / max(loss.numel(), 1)  # 0 for no boxes, where mean() is NaN
    raise ValueError(f"reduction is 'none', 'mean' or 'sum', not {reduction!r}")
