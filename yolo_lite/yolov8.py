"""The YOLOv8n graph: backbone, neck and head.

Shapes are for a (B, 3, H, W) RGB batch in 0..1, with H and W multiples of 32. Level Pn has stride 2^n.
A is the number of cells over all levels, and C the number of classes.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import SPPF, C2f, Conv, with_activation
from .losses import widen

BINS = 16  # each side of a box is a distribution over the distances 0..15, in strides
WIDTHS = (32, 64, 128, 256)  # YOLOv8n's channels at strides 4 to 32, which the shapes below assume
STRIDES = (8, 16, 32)  # of the levels that predict


class Predictions(NamedTuple):
    """What a detector says of every cell. Cells run row by row, from the finest level to the coarsest."""

    box_logits: Tensor  # (B, A, 4, BINS): left, top, right, bottom
    class_logits: Tensor  # (B, A, C)
    centres: Tensor  # (A, 2): x, y in pixels
    strides: Tensor  # (A, 1) in pixels

    def boxes(self) -> Tensor:
        """(B, A, 4) corners in pixels."""
        return decode_boxes(self.box_logits, self.centres, self.strides)

    def scores(self) -> Tensor:
        """(B, A, C) probabilities, each class on its own."""
        return widen(self.class_logits).sigmoid()


def decode_boxes(box_logits: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """(..., 4, BINS), (..., 2), (..., 1) -> (..., 4) corners in pixels, in at least float32."""
    probabilities = widen(box_logits).softmax(dim=-1)
    bins = torch.arange(BINS, dtype=probabilities.dtype, device=probabilities.device)
    distances = (probabilities * bins).sum(dim=-1) * strides  # the expectation, (..., 4)
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], dim=-1)


class Backbone(nn.Module):
    """Layers 0 to 9. Each level halves the resolution and then runs a stage, which keeps its input's shape.

    The teacher and the student are this backbone with other stages.
    """

    taps = ("stage3", "stage4", "stage5")  # what distillation compares on each level: layers 4, 6 and 8

    def __init__(
        self,
        widths: Sequence[int] = WIDTHS,
        stage2: nn.Module | None = None,
        stage3: nn.Module | None = None,
        stage4: nn.Module | None = None,
        stage5: nn.Module | None = None,
    ) -> None:
        super().__init__()
        w2, w3, w4, w5 = widths
        self.stem = Conv(3, w2 // 2, 3, stride=2)  # layer 0
        self.down2 = Conv(w2 // 2, w2, 3, stride=2)
        self.stage2 = stage2 or C2f(w2, w2, n=1, residual=True)  # layer 2
        self.down3 = Conv(w2, w3, 3, stride=2)
        self.stage3 = stage3 or C2f(w3, w3, n=2, residual=True)  # layer 4
        self.down4 = Conv(w3, w4, 3, stride=2)
        self.stage4 = stage4 or C2f(w4, w4, n=2, residual=True)  # layer 6
        self.down5 = Conv(w4, w5, 3, stride=2)
        self.stage5 = stage5 or C2f(w5, w5, n=1, residual=True)  # layer 8
        self.pool = SPPF(w5, w5)

    def forward(self, images: Tensor) -> list[Tensor]:
        c2 = self.stage2(self.down2(self.stem(images)))  # (B, 32, H/4, W/4)
        c3 = self.stage3(self.down3(c2))  # (B, 64, H/8, W/8)
        c4 = self.stage4(self.down4(c3))  # (B, 128, H/16, W/16)
        c5 = self.stage5(self.down5(c4))  # (B, 256, H/32, W/32)
        return [c3, c4, self.pool(c5)]


class Neck(nn.Module):
    """Layers 10 to 21: meaning flows from coarse levels to fine ones, then position flows back."""

    def __init__(self, widths: Sequence[int] = WIDTHS[1:]) -> None:
        super().__init__()
        w3, w4, w5 = widths
        self.mid4 = C2f(w5 + w4, w4)  # layer 12
        self.out3 = C2f(w4 + w3, w3)  # layer 15
        self.down4 = Conv(w3, w3, 3, stride=2)
        self.out4 = C2f(w3 + w4, w4)  # layer 18
        self.down5 = Conv(w4, w4, 3, stride=2)
        self.out5 = C2f(w4 + w5, w5)  # layer 21

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        c3, c4, c5 = maps
        m4 = self.mid4(torch.cat([upsample(c5), c4], dim=1))
        p3 = self.out3(torch.cat([upsample(m4), c3], dim=1))  # (B, 64, H/8, W/8)
        p4 = self.out4(torch.cat([self.down4(p3), m4], dim=1))  # (B, 128, H/16, W/16)
        p5 = self.out5(torch.cat([self.down5(p4), c5], dim=1))  # (B, 256, H/32, W/32)
        return [p3, p4, p5]


def upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="nearest")


class Head(nn.Module):
    """Layer 22: on each level, one branch for boxes and one for classes. There are no anchors and no objectness.

    A branch is `depth` 3x3 Convs and a 1x1 convolution.
    """

    def __init__(self, num_classes: int, widths: Sequence[int], strides: Sequence[int], depth: int = 2) -> None:
        super().__init__()
        self.strides = tuple(strides)
        box_widths = [max(4 * BINS, widths[0] // 4)] * depth
        class_widths = [max(widths[0], min(num_classes, 100))] * depth
        # Scores start as if a 640 x 640 image held five objects, so that the background does not swamp the loss.
        priors = [math.log(5 / num_classes / (640 / stride) ** 2) for stride in strides]
        self.boxes = nn.ModuleList(branch([c, *box_widths], 4 * BINS, bias=1.0) for c in widths)
        self.classes = nn.ModuleList(branch([c, *class_widths], num_classes, bias) for c, bias in zip(widths, priors))

    def forward(self, maps: list[Tensor]) -> Predictions:
        box_logits = torch.cat([by_cell(box(x)) for box, x in zip(self.boxes, maps)], dim=1)  # (B, A, 4 * BINS)
        class_logits = torch.cat([by_cell(cls(x)) for cls, x in zip(self.classes, maps)], dim=1)  # (B, A, C)
        cells = torch.cat([cell_grid(x, stride) for x, stride in zip(maps, self.strides)])  # (A, 3)
        return Predictions(box_logits.unflatten(-1, (4, BINS)), class_logits, cells[:, :2], cells[:, 2:])

    def outputs(self, kind: Literal["boxes", "classes"]) -> list[nn.Conv2d]:
        """Each level's last layer. That of a class branch has a filter for each class."""
        return [layers[-1] for layers in getattr(self, kind)]


def branch(widths: Sequence[int], c_out: int, bias: float) -> nn.Sequential:
    output = nn.Conv2d(widths[-1], c_out, 1)
    output.bias = nn.Parameter(torch.full((c_out,), bias))
    return nn.Sequential(*(Conv(a, b, 3) for a, b in pairwise(widths)), output)


def by_cell(x: Tensor) -> Tensor:
    """(B, C, h, w) -> (B, h * w, C)."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def cell_grid(x: Tensor, stride: int) -> Tensor:
    """For a map (B, C, h, w), each cell's (centre x, centre y, stride) in pixels: (h * w, 3)."""
    rows, columns = (torch.arange(n, dtype=torch.float32, device=x.device) + 0.5 for n in x.shape[2:])
    ys, xs = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([xs, ys, torch.ones_like(xs)], dim=-1).flatten(0, 1) * stride


class YOLO(nn.Module):
    """A detector: (B, 3, H, W) -> `Predictions`. The backbone and the neck each give a map for each level."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, head: Head) -> None:
        super().__init__()
        self.backbone, self.neck, self.head = backbone, neck, head
        self.arguments: dict[str, Any] = {}  # what `build_model` was given, for the weights to record

    def forward(self, images: Tensor) -> Predictions:
        return self.head(self.neck(self.backbone(images)))

    def feature_taps(self) -> dict[int, str]:
        """For each stride, the map that distillation compares: the backbone's `taps`, or else its outputs."""
        own = [f"backbone.{name}" for name in getattr(self.backbone, "taps", ())]
        return {stride: own[i] if own else f"backbone[{i}]" for i, stride in enumerate(self.head.strides)}

    def logit_taps(self) -> dict[int, str]:
        return {stride: f"head.classes.{level}" for level, stride in enumerate(self.head.strides)}


def yolov8n(
    num_classes: int, widths: Sequence[int] = WIDTHS, activation: str = "silu", **stages: nn.Module | None
) -> YOLO:
    """YOLOv8n, with any of the backbone's `stage2` to `stage5` replaced by a module of that stage's width."""
    model = YOLO(Backbone(widths, **stages), Neck(widths[1:]), Head(num_classes, widths[1:], STRIDES))
    return with_activation(model, activation)
