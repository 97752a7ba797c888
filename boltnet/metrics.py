"""A classifier's scores: Eq. 15 to 18 of BoltNet's paper, and an interval. This file imports only torch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

Z = 1.959964  # 95% of a normal distribution lies within this many deviations of its mean


class Scores(NamedTuple):
    confusion: Tensor  # (C, C): a row for each true class, and a column for each predicted one
    accuracy: float
    by_class: Tensor  # (C, 3): precision, recall and F1
    macro: Tensor  # (3,): their means over the classes that occur or are predicted
    weighted: Tensor  # (3,): their means over the examples


def score_labels(labels: Tensor, predicted: Tensor, num_classes: int) -> Scores:
    """Scores from 0 to 1 for true and predicted class indices (N,). A score with nothing to divide by is 0."""
    confusion = torch.bincount(labels * num_classes + predicted, minlength=num_classes**2).view(num_classes, -1)
    hits, support, claimed = confusion.diag().double(), confusion.sum(dim=1), confusion.sum(dim=0)
    accuracy = hits.sum().item() / len(labels)  # Eq. 15
    precision = hits / claimed  # Eq. 16
    recall = hits / support  # Eq. 17
    f1 = 2 * hits / (claimed + support)  # Eq. 18
    by_class = torch.stack([precision, recall, f1], dim=1).nan_to_num()
    macro = by_class[support + claimed > 0].mean(dim=0)
    return Scores(confusion, accuracy, by_class, macro, support.double() @ by_class / len(labels))


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """Wilson's (1927) 95% interval for an accuracy. Unlike p +- z sqrt(p (1 - p) / n), it has a width at 100%."""
    centre = (right + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(right * (total - right) / total + Z**2 / 4) / (total + Z**2)
    return max(centre - half, 0), min(centre + half, 1)  # rounding may overshoot
