"""What a graph costs: operations and time."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yolo_lite.blocks import fuse
from yolo_lite.workflow.common.costs import time_in_turns
from yolo_lite.workflow.inference.detector import Detector


def gflops(model: nn.Module, size: int = 640) -> float:
    """Twice the multiply-adds of the folded model on a square image. HetConv's zeros do not count, though they run."""
    total = 0

    def count(layer: nn.Conv2d | nn.Linear, _inputs: Any, output: Tensor) -> None:
        nonlocal total
        total += 2 * int(layer.weight.count_nonzero()) * (output.numel() // len(layer.weight))

    folded = fuse(model)
    for layer in folded.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    with torch.no_grad():
        folded(torch.zeros(1, 3, size, size))
    return total / 1e9


def frame_rates(detectors: Mapping[str, Detector], image: Tensor, rounds: int = 7) -> dict[str, list[float]]:
    """Frames a second from a decoded image to boxes, one image at a time, for each round. The detectors take turns."""
    calls = {name: partial(detector, [image]) for name, detector in detectors.items()}
    return {name: [1 / s for s in seconds] for name, seconds in time_in_turns(calls, rounds).items()}
