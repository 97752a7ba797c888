"""The networks that `--model` names: BoltNet's presets, and the paper's baselines from torchvision."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from boltnet.model import PRESETS, BoltNet
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import ModelCard, fill, load_weights

Model = Literal["paper", "se", "lite", "resnet18", "alexnet", "inception_v3", "mobilenet_v2", "vit_b_16"]


class Defaults(NamedTuple):
    size: int  # the input's side in pixels
    any_size: bool  # whether the network takes others too
    lr: float


DEFAULTS = {
    "paper": Defaults(224, False, 0.002),
    "se": Defaults(224, False, 0.002),
    "lite": Defaults(96, True, 0.02),
    "resnet18": Defaults(224, True, 0.001),
    "alexnet": Defaults(224, False, 0.0005),
    "inception_v3": Defaults(299, False, 0.002),
    "mobilenet_v2": Defaults(224, True, 0.002),
    "vit_b_16": Defaults(224, False, 0.0005),
}


class Normalise(nn.Module):
    """Eq. 6 for each channel of (N, 3, H, W). As a layer, it is saved and exported with the weights."""

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.tensor(mean)), nn.Buffer(torch.tensor(deviation))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean[:, None, None]) / self.deviation[:, None, None]


def build_network(
    model: str, num_classes: int, mean: Sequence[float] = (0.0,) * 3, deviation: Sequence[float] = (1.0,) * 3
) -> nn.Sequential:
    """RGB in 0..1 (N, 3, S, S) -> logits (N, num_classes), with random weights. Nothing is downloaded."""
    if model in PRESETS:
        network: nn.Module = BoltNet(num_classes, model)
    else:
        from torchvision.models import get_model  # slow to import, and only the baselines need it

        options = {"aux_logits": False, "init_weights": False} if model == "inception_v3" else {}
        network = get_model(model, weights=None, num_classes=num_classes, **options)
    return nn.Sequential(OrderedDict(normalise=Normalise(mean, deviation), network=network))


def load_network(weights: str | Path) -> tuple[nn.Module, ModelCard]:
    """The network in a .safetensors file, on the CPU and in eval mode."""
    tensors, card = load_weights(weights, "classifier")
    if card.model not in DEFAULTS:
        raise UserError(f"{weights} holds a {card.model!r}, which this version does not know; upgrade yolo-lite")
    with torch.random.fork_rng([]):  # loading should not use up the caller's random numbers
        network = build_network(card.model, len(card.classes))
    fill(network, tensors, weights)
    return network.eval(), card


def channels_last(network: nn.Module, device: torch.device) -> nn.Module:
    """The network on `device`, in the memory layout in which convolutions and pooling run fastest."""
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
