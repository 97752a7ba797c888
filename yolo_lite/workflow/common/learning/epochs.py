"""What both training loops do from epoch to epoch: draw chance, set the rate, choose the best, and say how it goes."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from tqdm import tqdm

log = logging.getLogger(__name__)

Row = dict[str, float]  # of metrics.csv
Schedule = Literal["linear", "trapezoid", "cosine"]


def seed_epoch(seed: int, epoch: int, attempt: int = 0, rank: int = 0) -> np.random.Generator:
    """Seed torch, and return a generator that all ranks share. So a checkpoint needs no generator's state."""
    rng = np.random.default_rng([seed, epoch, attempt])
    torch.manual_seed(int(rng.integers(2**62)) + rank)
    return rng


def rate_share(step: int, steps: int, warmup: int, schedule: Schedule) -> float:
    """The share of the highest learning rate at `step`, from 0: up for `warmup` steps, then down to 0."""
    if step < warmup:
        return (step + 1) / warmup
    left = (steps - step) / (steps - warmup)
    return {"linear": left, "trapezoid": min(1, left / 0.6), "cosine": (1 - math.cos(math.pi * left)) / 2}[schedule]


def best_epoch(history: Sequence[Row], column: str, lowest: bool = False) -> int:
    """The epoch with the first of the lowest values of `column`, or the last of the highest. 0 before any."""
    ranked = sorted((row[column], int(row["epoch"])) for row in history if column in row)
    return ranked[0 if lowest else -1][1] if ranked else 0


class Progress(tqdm):
    """A bar on a terminal. Elsewhere, as in a log file, a line for each epoch."""

    def __init__(self, name: str, done: int, epochs: int, steps: int = 1, speaks: bool = True) -> None:
        super().__init__(desc=name, initial=done * steps, total=epochs * steps, disable=None if speaks else True)
        self.name, self.epochs, self.speaks = name, epochs, speaks

    def end_epoch(self, row: Row, titles: Mapping[str, str]) -> None:
        """Show those columns of `row` that have a title."""
        values = (f"{title} {row[column]:.3f}" for column, title in titles.items() if column in row)
        text = ", ".join([f"epoch {row['epoch']:.0f}/{self.epochs}", *values])
        if not self.disable:
            self.set_postfix_str(text)
        elif self.speaks:
            log.info("%s: %s", self.name, text)
