"""The model that a run starts with: fresh, on a pretrained backbone, or from earlier weights."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.criterion import two_hot
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import ModelCard
from yolo_lite.workflow.graphs import build_graph, find_pretrained
from yolo_lite.workflow.inference.detector import load_model
from yolo_lite.yolov8 import YOLO, Head

from .config import TrainConfig

log = logging.getLogger(__name__)


def first_model(card: ModelCard, boxes: Tensor, config: TrainConfig) -> YOLO:
    """The graph that `card` names. `boxes` (n, 4) are the dataset's, in the network's pixels."""
    arguments = dict(card.arguments)
    if config.backbone:
        arguments["backbone"], arguments["start"] = find_pretrained(config.backbone)
    model = build_graph(card.model, len(card.classes), **arguments)
    if config.box_start == "data":
        start_at_sizes(model.head, boxes)
    if config.init:
        log.info("From %s: %s", config.init, take_weights(model, card.classes, config.init))
    return model


@torch.no_grad()
def start_at_sizes(head: Head, boxes: Tensor) -> None:
    """Set the box biases so that a side starts out distributed like the half sides of `boxes`, (n, 4) in pixels.

    Equal biases predict 120 pixels and more. That barely overlaps a small object, which then has almost no weight.
    """
    half_sides = (boxes[:, 2:] - boxes[:, :2]).flatten() / 2
    for output, stride in zip(head.outputs("boxes"), head.strides):
        shares = two_hot(half_sides / stride).sum(dim=0) / max(len(half_sides), 1)  # (BINS,)
        output.get_parameter("bias").copy_((shares + 0.02).log().repeat(4))  # no bin is ruled out


@torch.no_grad()
def take_weights(model: YOLO, classes: list[str], path: Path) -> str:
    """Copy the blocks that match in name and shape, and the outputs of classes that match in name. Says what it did."""
    source, card = load_model(path)
    known = [name for name in classes if name in card.classes]
    for mine, theirs in zip(model.head.outputs("classes"), source.head.outputs("classes")):
        for name, new in mine.named_parameters():  # `source` gets this model's classes, with fresh rows for new ones
            if (old := theirs.get_parameter(name)).shape[1:] == new.shape[1:]:
                rows = new.clone()
                rows[[classes.index(c) for c in known]] = old[[card.classes.index(c) for c in known]]
                old.data = rows

    # A block is taken whole or not at all: half of one, fed by fresh weights, is of no use.
    state, tensors = model.state_dict(), source.state_dict()
    fresh = dict.fromkeys(block_of(k) for k, v in state.items() if k not in tensors or tensors[k].shape != v.shape)
    blocks = len({block_of(name) for name in state})
    if len(fresh) == blocks:
        raise UserError(f"no layer of {path}, a {card.model}, fits this model")
    model.load_state_dict({name: tensors[name] for name in state if block_of(name) not in fresh}, strict=False)

    outputs = "" if "head.classes" in fresh else f" and the outputs of {len(known)} of {len(classes)} classes"
    return "; ".join([f"loaded {blocks - len(fresh)} of {blocks} blocks{outputs}", *(f"{b} is new" for b in fresh)])


def block_of(name: str) -> str:
    """ "backbone.stage3.split.conv.weight" -> "backbone.stage3"."""
    return ".".join(name.split(".")[:2])
