"""A model, its optimisers and its average, taken through one epoch after another."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from distill import Distiller
from yolo_lite.workflow.common.hardware import autocast
from yolo_lite.workflow.common.learning.optimisers import (
    EMA,
    load_optimiser_state,
    make_optimisers,
    optimiser_state,
    require_finite,
    set_lr,
)

from .augment import Batch
from .batches import DecodedImages
from .config import TrainConfig
from .cuda_graph import GraphedStep, Step
from .ranks import Ranks
from .start import make_network
from .step import TERMS, Objective, training_step

TEACHER = "network.teacher."


class Trainer:
    def __init__(self, photos: DecodedImages, classes: list[str], config: TrainConfig, ranks: Ranks) -> None:
        self.photos, self.config, self.ranks = photos, config, ranks
        self.epochs, self.steps = config.epochs_for(len(photos)), math.ceil(len(photos) / config.batch)
        photos.move_if_it_fits(ranks.device)

        torch.manual_seed(config.seed)
        model, network = make_network(classes, photos.boxes[:-1], config)
        self.objective = Objective(network, config, ranks.device)
        self.ema = EMA(model, config.ema)
        outputs = [layer for layer in model.head.modules() if isinstance(layer, nn.Conv2d) and layer.bias is not None]
        muon = config.optimiser == "muon"
        self.optimisers = make_optimisers(
            self.objective, outputs, muon, config.lr, config.momentum, config.weight_decay, config.bias_boost
        )
        if config.compile:
            if isinstance(network, Distiller):
                network.keep_hooks()  # after the average was copied, which must have none
            self.objective.compile(dynamic=False)
        self.step: Step = partial(training_step, ranks.share(self.objective), self.optimisers, config.batch)
        if ranks.device.type == "cuda" and ranks.count == 1:
            self.step = GraphedStep(self.step)

    def train_epoch(
        self, epoch: int, on_step: Callable[[], object] = lambda: None, attempt: int = 0
    ) -> dict[str, float]:
        """Returns the mean of each loss term. `epoch` counts from 0. Another `attempt` draws other batches."""
        total = torch.zeros((), device=self.ranks.device)
        for index, batch in enumerate(self.batches(epoch, attempt), start=epoch * self.steps):
            set_lr(self.optimisers, self.learning_rate(index))
            total = total + self.step(batch)
            self.ema.update(index)
            on_step()
        means = self.ranks.mean(total / self.steps).tolist()  # the epoch's only wait for the device
        require_finite(losses := dict(zip(TERMS, means)), self.ema.model, epoch + 1)
        return losses

    def batches(self, epoch: int, attempt: int = 0) -> Iterator[Batch]:
        """This rank's part of each batch. All chance comes from (seed, epoch), so resuming needs no random state."""
        rng = np.random.default_rng([self.config.seed, epoch, attempt])
        torch.manual_seed(int(rng.integers(2**62)) + self.ranks.index)
        mosaic = epoch < round(self.config.mosaic * self.epochs)
        mine = slice(self.ranks.index, None, self.ranks.count)
        for tiles, draws in zip(*self.photos.plan(self.config.batch, mosaic, rng)):
            yield self.photos.batch(tiles[mine], draws[mine], self.ranks.device)

    def learning_rate(self, step: int) -> float:
        total = self.epochs * self.steps
        warmup = int(min(self.config.warmup_epochs * self.steps, total / 4))
        if step < warmup:
            return self.config.lr * (step + 1) / warmup
        done = (step - warmup) / (total - warmup)
        if self.config.schedule == "cosine":
            return self.config.lr * (1 + math.cos(math.pi * done)) / 2
        return self.config.lr * min(1, (1 - done) / 0.6)

    def settle_norms(self) -> None:
        """Give the average BatchNorm statistics of its own. Running ones lag by 30 steps and saw augmented images."""
        chosen = np.random.default_rng(self.config.seed).permutation(len(self.photos))[: self.config.norm_images]
        if len(chosen):
            parts = np.array_split(chosen, math.ceil(len(chosen) / 16))
            images = (self.photos.pixels[part].to(self.ranks.device).permute(0, 3, 1, 2) / 255 for part in parts)
            with autocast(self.ranks.device):
                update_bn(images, self.ema.model)

    def state_dict(self) -> dict[str, Any]:
        """All that changes in training: the model, the adapters, WIoU's mean, the average and the optimisers."""
        return {
            "objective": {k: v for k, v in self.objective.state_dict().items() if not k.startswith(TEACHER)},
            "ema": self.ema.model.state_dict(),
            "optimisers": optimiser_state(self.optimisers),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        teacher = {k: v for k, v in self.objective.state_dict().items() if k.startswith(TEACHER)}
        self.objective.load_state_dict(teacher | state["objective"])
        self.ema.model.load_state_dict(state["ema"])
        load_optimiser_state(self.optimisers, state["optimisers"])
