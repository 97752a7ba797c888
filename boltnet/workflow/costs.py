"""What a network costs: parameters, multiply-adds, bytes and time."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from yolo_lite.workflow.common.costs import time_in_turns
from yolo_lite.workflow.common.weights import ModelCard

from .architectures import build_network, channels_last
from .classifier import Classifier


def count_costs(model: str, num_classes: int, size: int) -> dict[str, int]:
    """Parameters, multiply-adds for one image, and the weights' bytes. Only shapes are computed, so it is quick."""
    with torch.device("meta"):
        network = build_network(model, num_classes).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, size, size))
    return {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "multiply_adds": counter.get_total_flops() // 2,
        "bytes": sum(tensor.nbytes for tensor in network.state_dict().values()),
    }


def classifying(model: str, num_classes: int, size: int, device: torch.device) -> Callable[[], object]:
    """A call that classifies one decoded 256 x 256 image. The weights are random, which does not change its time."""
    card = ModelCard("classifier", model, [str(index) for index in range(num_classes)], size)
    classifier = Classifier(channels_last(build_network(model, num_classes).eval(), device), card, device)
    return partial(classifier, [torch.randint(256, (256, 256, 3), dtype=torch.uint8).permute(2, 0, 1)])


def latencies(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each call's median time in milliseconds."""
    return {name: 1000 * statistics.median(seconds) for name, seconds in time_in_turns(calls, rounds).items()}
