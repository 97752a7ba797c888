"""The fastener paper's teacher and student, and every graph by name."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

from torch import nn

from .baselines import yolov3_tiny, yolov5s
from .blocks import RCSOSA, C2f, C2fHet, ConvNeXtV2Block, EfficientRep
from .lite import lite
from .yolov8 import WIDTHS, YOLO, yolov8n


def teacher(
    num_classes: int,
    convnext: bool = True,
    rcs_osa: bool = True,
    efficient_rep: bool = True,
    widths: Sequence[int] = WIDTHS,
    activation: str = "silu",
) -> YOLO:
    """YOLOv8n-T (Figure 2): other blocks at the head, the middle and the end of the backbone."""
    w2, w3, w4, w5 = widths
    return yolov8n(
        num_classes,
        widths,
        activation,
        stage2=C2f(w2, w2, n=1, block=ConvNeXtV2Block) if convnext else None,
        stage3=nn.Sequential(RCSOSA(w3, w3), RCSOSA(w3, w3)) if rcs_osa else None,
        stage4=nn.Sequential(RCSOSA(w4, w4), RCSOSA(w4, w4)) if rcs_osa else None,
        stage5=EfficientRep(w5, w5, n=2) if efficient_rep else None,
    )


def student(num_classes: int, widths: Sequence[int] = WIDTHS, activation: str = "silu") -> YOLO:
    """YOLOv8n-S (Figure 7): C2f-Het in the backbone's three deeper stages."""
    _, w3, w4, w5 = widths
    return yolov8n(
        num_classes,
        widths,
        activation,
        stage3=C2fHet(w3, w3, n=2, residual=True),
        stage4=C2fHet(w4, w4, n=2, residual=True),
        stage5=C2fHet(w5, w5, n=1, residual=True),
    )


# A name and a function of the class count. Add an entry to train, save and load a graph of your own.
MODELS: dict[str, Callable[..., YOLO]] = {
    "yolov8n": yolov8n,
    "yolov8n-t": teacher,
    "yolov8n-s": student,
    "lite": lite,
    "yolov5s": yolov5s,
    "yolov3-tiny": yolov3_tiny,
}

# Table 2's rows between YOLOv8n and the whole teacher, such as "yolov8n+convnext+rcs_osa".
CHANGES = ("convnext", "rcs_osa", "efficient_rep")
MODELS |= {
    "+".join(["yolov8n", *chosen]): partial(teacher, **dict[str, Any]((c, c in chosen) for c in CHANGES))
    for chosen in [*combinations(CHANGES, 1), *combinations(CHANGES, 2)]
}


def build_model(name: str, num_classes: int, **arguments: Any) -> YOLO:
    """A freshly initialised detector, one of `MODELS`, with any `arguments` that it takes, such as `widths`."""
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
    if num_classes < 1:
        raise ValueError(f"a detector needs at least one class, not {num_classes}")
    model = MODELS[name](num_classes, **arguments)
    model.arguments = arguments
    return model
