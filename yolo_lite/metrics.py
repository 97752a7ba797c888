"""Scores for a detector: COCO's mAP, precision, recall and the confusion matrix (the fastener paper's Eq. 10 to 14).

An image's detections are {"boxes": (n, 4) corners, "scores": (n,), "labels": (n,)}, and its truth is the same
without scores. A truth may also have "crowd_boxes" and "crowd_labels": regions of many unboxed objects, where a
detection of that class which finds no boxed object is neither right nor wrong.

mAP equals pycocotools': 101 recall points, and at most 100 detections of a class in an image. It departs only where
an image has more than 100 objects of a class. There every detection counts, or a perfect detector would fail.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Boxes = Mapping[str, Tensor]
Confidence = float | Sequence[float]  # one for all classes, or one for each
Overlap = tuple[int, int, float]  # two boxes by their indices, and how much they overlap

# Written so as to round as COCO's own do: an IoU or a recall often lands exactly on one of them.
IOU_THRESHOLDS = [0.5 + i * ((0.95 - 0.5) / 9) for i in range(9)] + [0.95]
RECALLS = [i * 0.01 for i in range(101)]
MAX_DETECTIONS = 100
CHUNK = 512  # boxes whose overlaps are computed at once


@dataclass(frozen=True)
class Scores:
    """All from 0 to 1. A class without true boxes has NaN for its AP and recall, and is left out of the means."""

    curves: Tensor  # (C, 10, 101): precision by class, IoU threshold and recall
    confusion: Tensor  # (C + 1, C + 1) counts: row = truth, column = detection, last = background
    confidence: Confidence  # the lowest score that precision, recall and the confusion matrix count, at IoU 0.5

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
    detections: Iterable[Boxes], truths: Iterable[Boxes], num_classes: int, confidence: Confidence = 0.25
) -> Scores:
    """Score each image's detections against its truth."""
    confusion = torch.zeros(num_classes + 1, num_classes + 1, dtype=torch.int64)
    no_verdicts = torch.zeros(0, len(IOU_THRESHOLDS), dtype=torch.bool)
    ranked: list[tuple[Tensor, ...]] = [(torch.zeros(0), torch.zeros(0, dtype=torch.int64), no_verdicts, no_verdicts)]
    for found, truth in zip(detections, truths, strict=True):
        found = pick(found, found["scores"].argsort(descending=True, stable=True))
        counted = within_cap(found, truth["labels"].bincount(minlength=num_classes))
        ranked.append((counted["scores"], counted["labels"], *judge(counted, truth)))

        sure = above(found, confidence)
        rows, columns = torch.tensor(pair_up(sure, truth), dtype=torch.int64).view(-1, 2).T
        said = F.pad(sure["labels"], (0, 1), value=num_classes)[rows]  # so that index -1 is the background
        true = F.pad(truth["labels"], (0, 1), value=num_classes)[columns]
        confusion.index_put_((true, said), torch.ones_like(said), accumulate=True)

    scores, labels, right, wrong = (torch.cat(parts) for parts in zip(*ranked))
    order = scores.argsort(descending=True, stable=True)
    by_class = order[labels[order].argsort(stable=True)].split(labels.bincount(minlength=num_classes).tolist())
    curves = [precision_curve(right[own], wrong[own], int(confusion[c].sum())) for c, own in enumerate(by_class)]
    return Scores(torch.stack(curves), confusion, confidence)


def pick(found: Boxes, which: Tensor) -> Boxes:
    return {name: found[name][which] for name in ("boxes", "scores", "labels")}


def above(found: Boxes, confidence: Confidence) -> Boxes:
    """The detections with at least their class's confidence."""
    lowest = torch.tensor(confidence, dtype=found["scores"].dtype)
    return pick(found, found["scores"] >= (lowest[found["labels"]] if lowest.ndim else lowest))


def within_cap(found: Boxes, objects: Tensor) -> Boxes:
    """Of detections by falling score, those that mAP counts. `objects` (C,) is the image's number of each class."""
    labels, order = found["labels"].sort(stable=True)
    rank = torch.arange(len(labels)) - torch.searchsorted(labels, labels)  # within its class, from 0
    return pick(found, order[(rank < MAX_DETECTIONS) | (objects[labels] > MAX_DETECTIONS)])


def judge(found: Boxes, truth: Boxes) -> tuple[Tensor, Tensor]:
    """Which detections are right and which are wrong at each IoU threshold, both (n, 10). On a crowd one is neither."""
    pairs = of_one_class(overlaps(found["boxes"], truth["boxes"], 0.5), found["labels"], truth["labels"])
    hits = [(row, step) for step, threshold in enumerate(IOU_THRESHOLDS) for row in match(pairs, threshold)]
    right = torch.zeros(len(found["labels"]), len(IOU_THRESHOLDS), dtype=torch.bool)
    right[torch.tensor(hits, dtype=torch.int64).view(-1, 2).unbind(dim=1)] = True
    return right, ~right & (on_crowd(found, truth)[:, None] < torch.tensor(IOU_THRESHOLDS, dtype=torch.float64))


def pair_up(found: Boxes, truth: Boxes) -> list[tuple[int, int]]:
    """What became of one image's detections, given by falling score, and its objects: (detection, object), -1 for none.

    The pairs of one class are AP's true positives at IoU 0.5. What is left over may pair up across classes.
    """
    pairs = overlaps(found["boxes"], truth["boxes"], 0.5)
    paired = match(of_one_class(pairs, found["labels"], truth["labels"]), 0.5)
    counts = (on_crowd(found, truth) < 0.5).tolist()
    paired = match([pair for pair in pairs if counts[pair[0]]], 0.5, paired)
    missed = set(range(len(truth["labels"]))) - set(paired.values())
    unpaired = [(row, -1) for row in range(len(counts)) if counts[row] and row not in paired]
    return [*paired.items(), *unpaired, *((-1, column) for column in sorted(missed))]


def match(pairs: list[Overlap], threshold: float, settled: Mapping[int, int] | None = None) -> dict[int, int]:
    """COCO's greedy matching: from the surest detection down, each takes the free true box that it overlaps most.

    `pairs` are in the order of `overlaps`. Returns {detection: true box}, with those that were `settled` before.
    """
    matches = dict(settled or {})
    taken = set(matches.values())
    for row, column, value in pairs:
        if value >= threshold and row not in matches and column not in taken:
            matches[row] = column
            taken.add(column)
    return matches


def overlaps(boxes: Tensor, others: Tensor, least: float, inside: bool = False) -> list[Overlap]:
    """The pairs of corners (n, 4) and (m, 4) whose IoU is at least `least` > 0: by first box, and then the best first.

    With `inside`, the measure is the share of the first box that lies in the second. There is never an (n, m) matrix:
    boxes are taken in bands across the image's longer side, each with only the others that reach into it.
    """
    if len(boxes) == 0 or len(others) == 0:
        return []
    boxes, others, pairs = boxes.double(), others.double(), list[Overlap]()
    axis = int(boxes[:, :2].amax(dim=0).argmax())
    for rows in boxes[:, axis].argsort().split(CHUNK):
        a = boxes[rows, None]  # (k, 1, 4)
        columns = ((others[:, axis + 2] > a[0, 0, axis]) & (others[:, axis] < a[..., axis + 2].max())).nonzero()[:, 0]
        b = others[columns]  # (l, 4)
        shared = area(a[..., :2].maximum(b[:, :2]), a[..., 2:].minimum(b[:, 2:]))  # (k, l)
        own = area(a[..., :2], a[..., 2:])
        values = shared / (own if inside else own + area(b[:, :2], b[:, 2:]) - shared)  # 0 / 0 is NaN, and no pair
        i, j = (values >= least).nonzero().T
        pairs += zip(rows[i].tolist(), columns[j].tolist(), values[i, j].tolist())
    return sorted(pairs, key=lambda pair: (pair[0], -pair[2], -pair[1]))  # among equal overlaps, COCO takes the last


def area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    width, height = (bottom_right - top_left).relu().unbind(dim=-1)
    return width * height


def of_one_class(pairs: list[Overlap], labels: Tensor, other_labels: Tensor) -> list[Overlap]:
    first, second = labels.tolist(), other_labels.tolist()
    return [pair for pair in pairs if first[pair[0]] == second[pair[1]]]


def on_crowd(found: Boxes, truth: Boxes) -> Tensor:
    """(n,): the largest share of each detection that lies in one crowd of its class, or 0 if that is under a half."""
    shares = torch.zeros(len(found["labels"]), dtype=torch.float64)
    if "crowd_boxes" in truth:
        pairs = overlaps(found["boxes"], truth["crowd_boxes"], 0.5, inside=True)
        for row, _, share in reversed(of_one_class(pairs, found["labels"], truth["crowd_labels"])):
            shares[row] = share  # a row's largest comes last
    return shares


def precision_curve(right: Tensor, wrong: Tensor, instances: int) -> Tensor:
    """`judge`'s verdicts on a class's detections, (n, 10) by falling score -> (10, 101) precision at `RECALLS`."""
    if instances == 0:
        return torch.full((right.shape[1], len(RECALLS)), torch.nan, dtype=torch.float64)
    true_positives, false_positives = (verdicts.T.contiguous().double().cumsum(dim=1) for verdicts in (right, wrong))
    precision = true_positives / (true_positives + false_positives).clamp(min=1)  # (10, n)
    precision = F.pad(precision, (0, 1))  # the 0 is for recalls never reached
    envelope = precision.flip(1).cummax(dim=1).values.flip(1)  # the best precision at this recall or beyond
    recalls = torch.tensor([RECALLS] * len(envelope), dtype=torch.float64)
    return envelope.gather(1, torch.searchsorted(true_positives / instances, recalls))
