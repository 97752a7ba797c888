"""The fastener paper's teacher and student, and every graph by name."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

from torch import nn

from .baselines import yolov3_tiny, yolov5s
from .blocks import RCSOSA, C2f, C2fHet, ConvNeXtV2Block, EfficientRep
from .yolov8 import YOLO, yolov8n


def teacher(num_classes: int, convnext: bool = True, rcs_osa: bool = True, efficient_rep: bool = True) -> YOLO:
    """YOLOv8n-T (Figure 2): other blocks at the head, the middle and the end of the backbone."""
    return yolov8n(
        num_classes,
        stage2=C2f(32, 32, n=1, block=ConvNeXtV2Block) if convnext else None,
        stage3=nn.Sequential(RCSOSA(64, 64), RCSOSA(64, 64)) if rcs_osa else None,
        stage4=nn.Sequential(RCSOSA(128, 128), RCSOSA(128, 128)) if rcs_osa else None,
        stage5=EfficientRep(256, 256, n=2) if efficient_rep else None,
    )


def student(num_classes: int) -> YOLO:
    """YOLOv8n-S (Figure 7): C2f-Het in the backbone's three deeper stages."""
    return yolov8n(
        num_classes,
        stage3=C2fHet(64, 64, n=2, residual=True),
        stage4=C2fHet(128, 128, n=2, residual=True),
        stage5=C2fHet(256, 256, n=1, residual=True),
    )


# A name and a function of the class count. Add an entry to train, save and load a graph of your own.
MODELS: dict[str, Callable[..., YOLO]] = {
    "yolov8n": yolov8n,
    "yolov8n-t": teacher,
    "yolov8n-s": student,
    "yolov5s": yolov5s,
    "yolov3-tiny": yolov3_tiny,
}

# Table 2's rows between YOLOv8n and the whole teacher, such as "yolov8n+convnext+rcs_osa".
CHANGES = ("convnext", "rcs_osa", "efficient_rep")
MODELS |= {
    "+".join(["yolov8n", *chosen]): partial(teacher, **{change: change in chosen for change in CHANGES})
    for chosen in [*combinations(CHANGES, 1), *combinations(CHANGES, 2)]
}


def build_model(name: str, num_classes: int) -> YOLO:
    """A freshly initialised detector, one of `MODELS`."""
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
    if num_classes < 1:
        raise ValueError(f"a detector needs at least one class, not {num_classes}")
    return MODELS[name](num_classes)
