"""The network that a run starts with: fresh or from earlier weights, alone or beside its teacher."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from distill import Distiller
from yolo_lite.blocks import fuse
from yolo_lite.criterion import two_hot
from yolo_lite.models import build_model
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import fill, load_weights
from yolo_lite.yolov8 import YOLO, Head

from .config import TrainConfig

log = logging.getLogger(__name__)

FEATURE_TAPS = ("backbone.stage3", "backbone.stage4", "backbone.stage5")  # layers 4, 6 and 8
LOGIT_TAPS = ("head.classes.0", "head.classes.1", "head.classes.2")


def make_network(classes: list[str], boxes: Tensor, config: TrainConfig) -> tuple[YOLO, YOLO | Distiller]:
    """The model to keep, and what the step calls: the model itself or a `Distiller` around it."""
    model = build_model(config.model, len(classes))
    if config.box_start == "data":
        start_at_sizes(model.head, boxes)
    if config.init:
        loaded = take_weights(model, classes, config.init)
        log.info("From %s: %s", config.init, loaded)
    if config.teacher is None:
        return model, model
    require_family(config.model)
    teacher = fuse(load_teacher(config.teacher, classes))
    features = FEATURE_TAPS if "cwd" in config.method else ()
    logits = LOGIT_TAPS if config.method == "cwd+" else ()
    return model, Distiller(model, teacher, torch.zeros(1, 3, 64, 64), features, logits, config.tau)


@torch.no_grad()
def start_at_sizes(head: Head, boxes: Tensor) -> None:
    """Set the box biases so that a side starts out distributed like the half sides of `boxes`, (n, 4) in pixels.

    Equal biases predict 120 pixels and more. That barely overlaps a small object, which then has almost no weight.
    """
    half_sides = (boxes[:, 2:] - boxes[:, :2]).flatten() / 2
    for level, stride in enumerate(head.strides):
        shares = two_hot(half_sides / stride).sum(dim=0) / max(len(half_sides), 1)  # (BINS,)
        head.get_parameter(f"boxes.{level}.2.bias").copy_((shares + 0.02).log().repeat(4))  # no bin is ruled out


def require_family(name: str) -> None:
    with torch.device("meta"):  # only the layers' names matter
        layers = dict(build_model(name, 1).named_modules())
    if not layers.keys() >= {*FEATURE_TAPS, *LOGIT_TAPS}:
        raise UserError(f"distillation compares layers of the yolov8n family, which {name} does not have")


def load_teacher(path: Path, classes: list[str]) -> YOLO:
    """The teacher, with its class outputs in the order of `classes`."""
    tensors, card = load_weights(path, "detector")
    if sorted(card.classes) != sorted(classes):
        raise UserError(f"the teacher {path} has the classes {card.classes}, but the dataset has {classes}")
    require_family(card.model)
    teacher = build_model(card.model, len(classes))
    order = [card.classes.index(name) for name in classes]
    fill(teacher, {name: value[order] if is_class_output(name) else value for name, value in tensors.items()}, path)
    return teacher


def take_weights(model: YOLO, classes: list[str], path: Path) -> str:
    """Copy the layers that match in name and shape, and the outputs of classes that match in name. Says what it did."""
    tensors, card = load_weights(path, "detector")
    state = model.state_dict()
    known = [name for name in classes if name in card.classes]

    # A block is taken whole or not at all: half of one, fed by fresh weights, is of no use.
    def fits(name: str) -> bool:
        first = int(is_class_output(name))  # an output's rows are the classes, which may differ
        return name in tensors and tensors[name].shape[first:] == state[name].shape[first:]

    fresh = dict.fromkeys(block_of(name) for name in state if not fits(name))
    taken = [name for name in state if block_of(name) not in fresh]
    if not taken:
        raise UserError(f"no layer of {path}, a {card.model}, fits this model")
    for name in taken:
        if is_class_output(name):
            state[name][[classes.index(c) for c in known]] = tensors[name][[card.classes.index(c) for c in known]]
        else:
            state[name].copy_(tensors[name])

    blocks = len({block_of(name) for name in state})
    outputs = f"and the outputs of {len(known)} of {len(classes)} classes" if "head.classes" not in fresh else ""
    return f"loaded {blocks - len(fresh)} of {blocks} blocks {outputs}".strip() + "".join(
        f"; {b} is new" for b in fresh
    )


def block_of(name: str) -> str:
    """ "backbone.stage3.split.conv.weight" -> "backbone.stage3"."""
    return ".".join(name.split(".")[:2])


def is_class_output(name: str) -> bool:
    """Whether a tensor belongs to the last layer of a class branch, such as "head.classes.0.2.bias"."""
    return name.startswith("head.classes.") and name.split(".")[3] == "2"
