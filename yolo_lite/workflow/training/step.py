"""The training step. It is the only one: CPU or GPU, with a teacher or without, in one process or many.

It has no loop over images or boxes. Where a GPU replays it as a CUDA graph, or `torch.compile` takes its forward pass
whole, its shapes are fixed and it reads nothing back from the device.
"""

from typing import cast

import torch
from torch import Tensor, nn

from distill import Distiller
from yolo_lite.assigner import Targets
from yolo_lite.criterion import DetectionLoss
from yolo_lite.soft_targets import on_levels, soft_target_loss
from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.yolov8 import YOLO

from .augment import Batch, augment
from .config import TrainConfig

TERMS = ("box", "class", "dfl", "cwd", "l2", "soft")
MAX_GRADIENT_NORM = 10.0


class Objective(nn.Module):
    """A `Batch` -> the loss's weighted `TERMS`: three, or six with a teacher."""

    def __init__(self, network: YOLO | Distiller, config: TrainConfig, device: torch.device) -> None:
        super().__init__()
        self.network, self.criterion, self.config = network, DetectionLoss(config.box_loss), config
        self.half_precision = fast_dtype(device) == torch.bfloat16  # decided here: torch.compile cannot trace it
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, batch: Batch) -> Tensor:
        config = self.config
        images, targets, unknown = augment(batch, config)  # (B, 3, H, W), and T padded boxes
        if images.is_cpu and not config.compile:  # a mosaic shows a quarter of its boxes, and a CPU pays for each
            targets = Targets(*(field[targets.valid] for field in targets))
        shape = images.shape[2:]
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.half_precision, cache_enabled=False):
            output = self.network(images)  # every loss widens this to float32
        if not isinstance(self.network, Distiller):
            return self.criterion(output, targets, shape, unknown)

        student, teacher, cwd, l2 = output
        soft = torch.zeros_like(cwd)
        if "soft" in config.method or config.unlabelled:  # without labels, the teacher's answers are all there is
            own, other = (cast(YOLO, model).head.strides for model in (self.network.student, self.network.teacher))
            soft = soft_target_loss(on_levels(student, own, other, shape), on_levels(teacher, other, own, shape))
        distilled = torch.stack([config.cwd_weight * cwd, config.l2_weight * l2, config.soft_weight * soft])
        return torch.cat([self.criterion(student, targets, shape, unknown), distilled])


def training_step(
    objective: nn.Module, optimisers: list[torch.optim.Optimizer], batch_size: int, batch: Batch
) -> Tensor:
    """Update the weights from one batch, and return the loss's terms."""
    terms = objective(batch)
    (batch_size * terms.sum()).backward()
    weights = [weight for optimiser in optimisers for group in optimiser.param_groups for weight in group["params"]]
    nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM, foreach=True)
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
    return terms.detach()
