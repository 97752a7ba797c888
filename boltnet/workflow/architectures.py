"""The networks that `--model` names: BoltNet's presets, and the paper's baselines from torchvision."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from boltnet.model import BoltNet
from boltnet.transforms import Normalise
from yolo_lite.workflow.common.weights import ModelCard, load_into


class Network(NamedTuple):
    build: Callable[[int], nn.Module]  # from the number of classes
    size: int = 96  # the input's side in pixels
    any_size: bool = True  # whether the network takes others too
    lr: float = 0.002


def baseline(name: str, num_classes: int, **options: bool) -> nn.Module:
    from torchvision.models import get_model  # slow to import, and only the baselines need it

    return get_model(name, weights=None, num_classes=num_classes, **options)


NETWORKS = {
    "paper": Network(partial(BoltNet, preset="paper"), 224, False),
    "se": Network(partial(BoltNet, preset="se"), 224, False),
    "lite": Network(partial(BoltNet, preset="lite"), lr=0.02),
    "resnet18": Network(partial(baseline, "resnet18"), 224, lr=0.001),
    "alexnet": Network(partial(baseline, "alexnet"), 224, False, 0.0005),
    "inception_v3": Network(partial(baseline, "inception_v3", aux_logits=False, init_weights=False), 299, False),
    "mobilenet_v2": Network(partial(baseline, "mobilenet_v2"), 224),
    "vit_b_16": Network(partial(baseline, "vit_b_16"), 224, False, 0.0005),
}


def build_network(
    model: str, num_classes: int, mean: Sequence[float] = (0.0,) * 3, deviation: Sequence[float] = (1.0,) * 3
) -> nn.Sequential:
    """RGB in 0..1 (N, 3, S, S) -> logits (N, num_classes), with random weights. Nothing is downloaded."""
    return nn.Sequential(OrderedDict(normalise=Normalise(mean, deviation), network=NETWORKS[model].build(num_classes)))


def load_network(weights: str | Path) -> tuple[nn.Module, ModelCard]:
    """The network in a .safetensors file, on the CPU and in eval mode."""
    return load_into({name: partial(build_network, name) for name in NETWORKS}, weights, "classifier")


def channels_last(network: nn.Module, device: torch.device) -> nn.Module:
    """The network on `device`, in the memory layout in which convolutions and pooling run fastest."""
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
