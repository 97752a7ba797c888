"""One training step, and the learning rate that it is taken with."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from yolo_lite.workflow.common.hardware import autocast
from yolo_lite.workflow.common.optim import make_optimisers

from .augment import Augment
from .config import TrainConfig

WARM_UP = 0.1  # of the run


class Step:
    """Augments a batch and learns from it. It never waits for the device."""

    def __init__(self, network: nn.Module, config: TrainConfig, device: torch.device) -> None:
        assert config.size is not None and config.lr is not None, "the config must be completed"
        self.network, self.smoothing, self.device = network, config.smoothing, device
        self.augment = Augment(config.augmentation, config.size).to(device)
        self.optimisers: list[torch.optim.Optimizer]
        if config.optimiser == "sgd":
            rate = torch.tensor(config.lr, device=device)
            self.optimisers = [torch.optim.SGD(network.parameters(), rate, weight_decay=config.weight_decay)]
        else:
            last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
            muon = config.optimiser == "muon"
            self.optimisers = make_optimisers(network, [last], muon, config.lr, 0.9, config.weight_decay)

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


def linear_schedule(progress: float) -> float:
    """The share of the highest learning rate when `progress`, 0 to 1, of the run is done."""
    return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


def plateau_schedule(validation_losses: Sequence[float]) -> float:
    """The share that PyTorch's ReduceLROnPlateau leaves after these epochs. Replayed, so it needs no saved state."""
    stand_in = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(stand_in)
    for loss in validation_losses:
        scheduler.step(loss)
    return stand_in.param_groups[0]["lr"]
