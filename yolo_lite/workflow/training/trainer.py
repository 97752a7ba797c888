"""A model, its optimisers and its average, taken through one epoch after another."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from distill import Distiller
from yolo_lite.assigner import Targets
from yolo_lite.workflow.common.hardware import autocast
from yolo_lite.workflow.common.learning.epochs import rate_share, seed_epoch
from yolo_lite.workflow.common.learning.memory import require_memory
from yolo_lite.workflow.common.learning.optimisers import (
    EMA,
    load_optimiser_state,
    make_optimisers,
    optimiser_state,
    require_finite,
    set_lr,
)
from yolo_lite.workflow.common.weights import ModelCard

from .augment import DRAWS, Batch, augment
from .batches import Sampler
from .config import PRETRAINED_SHARE, TrainConfig
from .cuda_graph import GraphedStep, Step
from .photos import UNKNOWN, Photos
from .ranks import Ranks
from .start import first_model
from .step import TERMS, Objective, training_step
from .teacher import with_teacher

TEACHER = "network.teacher."
LOSS_IMAGES = 64


class Trainer:
    def __init__(self, photos: Photos, card: ModelCard, config: TrainConfig, ranks: Ranks) -> None:
        assert config.lr is not None, "the config must be completed"
        self.sampler, self.config, self.ranks, self.lr = Sampler(photos), config, ranks, config.lr
        self.epochs, self.steps = config.epochs_for(self.sampler.count), math.ceil(self.sampler.count / config.batch)
        photos.move_if_it_fits(ranks.device)

        torch.manual_seed(config.seed)
        model = first_model(card, torch.from_numpy(photos.boxes[photos.labels != UNKNOWN]), config)
        require_memory(model, config.batch, photos.tile, ranks.device)
        network = with_teacher(model, config.teacher, card.classes, config, ranks.device) if config.teacher else model
        self.objective = Objective(network, config, ranks.device)
        self.ema = EMA(model, config.ema)
        self.optimisers = make_optimisers(
            self.objective,
            [*model.head.outputs("boxes"), *model.head.outputs("classes")],
            config.optimiser == "muon",
            self.lr,
            config.momentum,
            config.weight_decay,
            config.bias_boost,
            shares={model.backbone.pretrained: PRETRAINED_SHARE} if config.backbone else {},  # type: ignore[dict-item]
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
        """This rank's part of each batch."""
        rng = seed_epoch(self.config.seed, epoch, attempt, self.ranks.index)
        mosaic = epoch < round(self.config.mosaic * self.epochs) and not self.sampler.photos.window
        mine = slice(self.ranks.index, None, self.ranks.count)
        for places, draws in zip(*self.sampler.plan(self.config.batch, mosaic, rng)):
            yield self.sampler.batch(places[mine], draws[mine], self.ranks.device)

    def learning_rate(self, step: int) -> float:
        total = self.epochs * self.steps
        warmup = int(min(self.config.warmup_epochs * self.steps, total / 4))
        return self.lr * rate_share(step, total, warmup, self.config.schedule)

    def plain_batches(self, sampler: Sampler, images: int) -> Iterator[tuple[Tensor, Targets, Targets | None]]:
        """About as many tiles as `images`, always the same ones, and not augmented."""
        places = sampler.places(np.random.default_rng(self.config.seed))[:images, None, None]
        for part in np.array_split(places, math.ceil(len(places) / min(16, self.config.batch))):
            draws = np.zeros((len(part), DRAWS), dtype=np.float32)
            yield augment(sampler.batch(part, draws, self.ranks.device), replace(self.config, flip=0))

    def settle_norms(self) -> None:
        """Give the average BatchNorm statistics of its own. Running ones lag by 30 steps and saw augmented images."""
        if self.config.norm_images:
            images = [batch[0] for batch in self.plain_batches(self.sampler, self.config.norm_images)]
            with autocast(self.ranks.device):
                update_bn(images, self.ema.model)

    @torch.no_grad()
    def held_out_losses(self, photos: Photos) -> dict[str, float]:
        """The average's detection loss on some validation photos, as in the paper's Figure 12."""
        criterion, terms = copy.deepcopy(self.objective.criterion).eval(), []
        for images, targets, unknown in self.plain_batches(Sampler(photos), LOSS_IMAGES):
            with autocast(self.ranks.device):
                predictions = self.ema.model(images)
            terms.append(criterion(predictions, targets, images.shape[2:], unknown))
        return {f"val_{name}": value for name, value in zip(TERMS, torch.stack(terms).mean(dim=0).tolist())}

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
