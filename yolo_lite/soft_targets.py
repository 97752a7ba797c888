"""Distilling a detector's answers: the teacher's scores and box distributions as targets. This is not in the paper.

Its Eq. 8 compares raw logits, nearly all of which are background and very negative. Here scores are compared as
probabilities, and boxes where the teacher sees an object, so the loss is spent where detections come from.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .criterion import CLASS_GAIN, DFL_GAIN, mean_total
from .losses import widen
from .yolov8 import Predictions


def soft_target_loss(student: Predictions, teacher: Predictions) -> Tensor:
    """KL(teacher || student) of class scores and of box sides, on the detection loss's scale: a scalar."""
    scores = teacher.scores()  # (B, A, C)
    confidence = scores.amax(dim=-1)  # (B, A), in the role of the assigner's weights

    cross_entropy = F.binary_cross_entropy_with_logits(widen(student.class_logits), scores, reduction="sum")
    entropy = F.binary_cross_entropy_with_logits(widen(teacher.class_logits), scores, reduction="sum")

    log_p, log_q = widen(teacher.box_logits).log_softmax(dim=-1), widen(student.box_logits).log_softmax(dim=-1)
    sides = (log_p.exp() * (log_p - log_q)).sum(dim=-1).mean(dim=-1)  # (B, A)

    total = CLASS_GAIN * (cross_entropy - entropy) + DFL_GAIN * (confidence * sides).sum()
    return total / mean_total(confidence.sum())


def on_levels(predictions: Predictions, own: Sequence[int], others: Sequence[int], size: Sequence[int]) -> Predictions:
    """The cells on those of a detector's `own` strides that are among `others`, for images of (height, width)."""
    if set(own) <= set(others):
        return predictions
    counts = [size[0] * size[1] // stride**2 for stride in own]

    def shared(cells: Tensor, dim: int) -> Tensor:
        return torch.cat([level for level, stride in zip(cells.split(counts, dim), own) if stride in others], dim)

    return Predictions(*(shared(cells, dim) for cells, dim in zip(predictions, (1, 1, 0, 0))))
