"""One training step, and the learning rate that it is taken with."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from yolo_lite.workflow.common.hardware import autocast
from yolo_lite.workflow.common.learning.optimisers import make_optimisers

from .augment import Augment
from .config import TrainConfig


class Step:
    """Augments a batch and learns from it. It never waits for the device."""

    def __init__(self, network: nn.Module, config: TrainConfig, device: torch.device) -> None:
        assert config.size is not None and config.lr is not None, "the config must be completed"
        self.network, self.smoothing, self.device = network, config.smoothing, device
        self.augment = Augment(config.augmentation, config.size).to(device)
        if device.type == "cpu":
            speed_up_narrow_norms(network)
        self.optimisers: list[torch.optim.Optimizer]
        if config.optimiser == "sgd":
            rate = torch.tensor(config.lr, device=device)
            self.optimisers = [torch.optim.SGD(network.parameters(), rate, weight_decay=config.weight_decay)]
        else:
            last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1:]
            muon = config.optimiser == "muon"
            self.optimisers = make_optimisers(network, last, muon, config.lr, 0.9, config.weight_decay)

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        """uint8 (N, F, F, 3) and (N,) on the device -> (2,): the sum of the losses, and how many were right."""
        images = self.augment(frames)
        with autocast(images.device):
            logits = self.network(images)
        loss = F.cross_entropy(logits.float(), labels, label_smoothing=self.smoothing)
        self.network.zero_grad()
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        return torch.stack([loss.detach() * len(labels), (logits.argmax(dim=1) == labels).sum()])


def speed_up_narrow_norms(network: nn.Module) -> None:
    """Run BatchNorms of under 16 channels with channels first, in a network that has them last.

    The CPU's kernel for channels last works on one pixel's channels at a time, and the paper's 5 and 11 do not fill a
    vector. Even with the copies there and back, this halves the time of that network's forward and backward pass.
    """
    first, last = torch.contiguous_format, torch.channels_last
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d) and norm.num_features < 16:
            norm.register_forward_pre_hook(lambda module, inputs: lay_out(inputs[0], first, gradient=last))
            norm.register_forward_hook(lambda module, inputs, output: lay_out(output, last, gradient=first))


def lay_out(maps: Tensor, layout: torch.memory_format, gradient: torch.memory_format) -> Tensor:
    """The same values in another memory layout. Their gradient goes back in the layout `gradient`."""
    maps = maps.contiguous(memory_format=layout)
    if maps.requires_grad:
        maps.register_hook(lambda grad: grad.contiguous(memory_format=gradient))
    return maps


def plateau_schedule(validation_losses: Sequence[float]) -> float:
    """The share that PyTorch's ReduceLROnPlateau leaves after these epochs. Replayed, so it needs no saved state."""
    stand_in = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(stand_in)
    for loss in validation_losses:
        scheduler.step(loss)
    return stand_in.param_groups[0]["lr"]
