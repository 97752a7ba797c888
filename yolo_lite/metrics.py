"""Scores for a detector: COCO's mAP, precision, recall and the confusion matrix (the fastener paper's Eq. 10 to 14).

An image's detections are {"boxes": (n, 4) corners, "scores": (n,), "labels": (n,)}, and its truth is the same
without scores. mAP equals pycocotools': 101 recall points, and at most 100 detections of a class in an image.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .losses import measure

Boxes = Mapping[str, Tensor]

# Written so as to round as COCO's own do: an IoU or a recall often lands exactly on one of them.
IOU_THRESHOLDS = [0.5 + i * ((0.95 - 0.5) / 9) for i in range(9)] + [0.95]
RECALLS = [i * 0.01 for i in range(101)]
MAX_DETECTIONS = 100


@dataclass(frozen=True)
class Scores:
    """All from 0 to 1. A class without true boxes has NaN for its AP and recall, and is left out of the means."""

    curves: Tensor  # (C, 10, 101): precision by class, IoU threshold and recall
    confusion: Tensor  # (C + 1, C + 1) counts: row = truth, column = detection, last = background
    confidence: float  # the lowest score that precision, recall and the confusion matrix count, at IoU 0.5

    @property
    def instances(self) -> Tensor:
        return self.confusion[:-1].sum(dim=1)

    @property
    def class_precision(self) -> Tensor:
        return self.confusion.diagonal()[:-1].double() / self.confusion[:, :-1].sum(dim=0).clamp(min=1)  # Eq. 10

    @property
    def class_recall(self) -> Tensor:
        return self.confusion.diagonal()[:-1].double() / self.instances  # Eq. 11

    @property
    def class_ap(self) -> Tensor:
        return self.curves.mean(dim=-1)  # Eq. 12, (C, 10)

    @property
    def precision(self) -> float:
        return self.over_classes(self.class_precision)

    @property
    def recall(self) -> float:
        return self.over_classes(self.class_recall)

    @property
    def map50_95(self) -> float:
        return self.over_classes(self.class_ap.mean(dim=1))  # Eq. 13

    @property
    def map50(self) -> float:
        return self.over_classes(self.class_ap[:, 0])  # Eq. 14

    def over_classes(self, values: Tensor) -> float:
        present = self.instances > 0
        return values[present].mean().item() if present.any() else 0.0


def score_detections(
    detections: Iterable[Boxes], truths: Iterable[Boxes], num_classes: int, confidence: float = 0.25
) -> Scores:
    """Score each image's detections against its truth."""
    confusion = torch.zeros(num_classes + 1, num_classes + 1, dtype=torch.int64)
    ranked = [
        (torch.zeros(0), torch.zeros(0, dtype=torch.int64), torch.zeros(0, len(IOU_THRESHOLDS), dtype=torch.bool))
    ]
    for found, truth in zip(detections, truths, strict=True):
        scores, order = found["scores"].sort(descending=True, stable=True)
        labels, true_labels = found["labels"][order], truth["labels"]
        iou = measure(found["boxes"][order, None].double(), truth["boxes"][None].double()).iou  # (n, m)
        matches = match(iou * (labels[:, None] == true_labels), IOU_THRESHOLDS)  # (n, 10)

        counted = (labels[:, None] == labels).tril().sum(dim=1) <= MAX_DETECTIONS  # its rank within its class
        ranked.append((scores[counted], labels[counted], matches[counted] >= 0))
        sure = scores >= confidence
        add_confusions(confusion, iou[sure], matches[sure, 0], labels[sure], true_labels)

    scores, labels, hits = (torch.cat(parts) for parts in zip(*ranked))
    order = scores.argsort(descending=True, stable=True)
    labels, hits = labels[order], hits[order]
    curves = [precision_curve(hits[labels == c], int(confusion[c].sum())) for c in range(num_classes)]
    return Scores(torch.stack(curves), confusion, confidence)


def match(iou: Tensor, thresholds: list[float]) -> Tensor:
    """COCO's greedy matching: from the surest detection down, each takes the free true box that it overlaps most.

    IoU (n, m), rows by falling score -> (n, thresholds): the true box that each detection took, or -1.
    """
    close = iou >= min(thresholds)
    pairs = [(row, column, value) for (row, column), value in zip(close.nonzero().tolist(), iou[close].tolist())]
    pairs.sort(key=lambda pair: (pair[0], -pair[2], -pair[1]))  # among equal overlaps, COCO takes the last box
    matches = [[-1] * len(iou) for _ in thresholds]
    for threshold, taken_by in zip(thresholds, matches):
        taken = set()
        for row, column, value in pairs:
            if value >= threshold and taken_by[row] < 0 and column not in taken:
                taken_by[row] = column
                taken.add(column)
    return torch.tensor(matches, dtype=torch.int64).T


def precision_curve(hits: Tensor, instances: int) -> Tensor:
    """Whether each of a class's detections is right, (n, 10) by falling score -> (10, 101) precision at `RECALLS`."""
    if instances == 0:
        return torch.full((hits.shape[1], len(RECALLS)), torch.nan, dtype=torch.float64)
    true_positives = hits.T.double().cumsum(dim=1).contiguous()  # (10, n)
    precision = F.pad(true_positives / torch.arange(1, len(hits) + 1), (0, 1))  # the 0 is for recalls never reached
    envelope = precision.flip(1).cummax(dim=1).values.flip(1)  # the best precision at this recall or beyond
    recalls = torch.tensor([RECALLS] * len(envelope), dtype=torch.float64)
    return envelope.gather(1, torch.searchsorted(true_positives / instances, recalls))


def add_confusions(confusion: Tensor, iou: Tensor, matches: Tensor, labels: Tensor, true_labels: Tensor) -> None:
    """Count one image. The diagonal is AP's true positives; what is left over may pair up across classes."""
    background = len(confusion) - 1
    columns = torch.arange(len(true_labels))
    left_over = (matches < 0)[:, None] & ~torch.isin(columns, matches)
    matches = matches.maximum(match(iou * left_over, IOU_THRESHOLDS[:1])[:, 0])
    missed = true_labels[~torch.isin(columns, matches)]
    truth = torch.cat([F.pad(true_labels, (0, 1), value=background)[matches], missed])  # match -1 is the background
    said = F.pad(labels, (0, len(missed)), value=background)
    confusion.index_put_((truth, said), torch.ones_like(said), accumulate=True)
