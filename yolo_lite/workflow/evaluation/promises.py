"""`eval --recall`: each class's highest threshold that keeps a recall on new photos, with 95% confidence."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yolo_lite.metrics import Boxes, match, of_one_class, overlaps

from .intervals import RISK, lower_bound

THRESHOLDS = [step / 1000 for step in range(1, 1001)]  # short enough to type, and scored just as they are typed
MOST_OBJECTS = 2**30


class Promise(NamedTuple):
    threshold: float | None  # None if the recall cannot be promised
    validation_objects: int
    validation_found: int  # at the lowest threshold
    objects_needed: int  # in photos like these, and if the model found all of them where it now finds too few
    best_promise: float  # the highest recall that these objects support


def promises(detections: Iterable[Boxes], truths: Iterable[Boxes], num_classes: int, recall: float) -> list[Promise]:
    """One for each class, from validation photos' detections, surest first."""
    objects: list[list[tuple[int, float]]] = [[] for _ in range(num_classes)]
    for photo, (found, truth) in enumerate(zip(detections, truths, strict=True)):
        for label, score in zip(truth["labels"].tolist(), object_scores(found, truth)):
            objects[label].append((photo, score))
    columns = (np.array(rows).reshape(-1, 2).T for rows in objects)
    return [promise(photos, scores, recall) for photos, scores in columns]


def object_scores(found: Boxes, truth: Boxes) -> list[float]:
    """The score with which each object is found, or 0. Matching goes by falling score, so no threshold changes it."""
    pairs = of_one_class(overlaps(found["boxes"], truth["boxes"], 0.5), found["labels"], truth["labels"])
    scores = {column: found["scores"][row].item() for row, column in match(pairs, 0.5).items()}
    return [scores.get(column, 0.0) for column in range(len(truth["labels"]))]


def promise(photos: np.ndarray, scores: np.ndarray, recall: float) -> Promise:
    """From the photo (n,) and the score (n,) of each of a class's objects."""
    _, photos, total = np.unique(photos, return_inverse=True, return_counts=True)

    def found(threshold: float) -> np.ndarray:  # in each photo, compared in float32 as a Detector does
        return np.bincount(photos[scores >= np.float32(threshold)], minlength=len(total))

    most = found(THRESHOLDS[0])
    best = lower_bound(most, total, RISK)
    threshold = None
    if best >= recall:
        failing = bisect_left(THRESHOLDS, True, 1, key=lambda tried: lower_bound(found(tried), total, RISK) < recall)
        threshold = THRESHOLDS[failing - 1]
    needed = objects_needed(most if most.sum() > recall * len(scores) else total, total, recall)
    return Promise(threshold, len(scores), int(most.sum()), needed, math.floor(1000 * best) / 1000)


def objects_needed(found: np.ndarray, total: np.ndarray, recall: float) -> int:
    """The fewest objects that support the promise, if more photos go as these did."""
    if not total.any():
        found = total = np.ones(1)
    return bisect_left(range(MOST_OBJECTS), recall, 1, key=lambda n: lower_bound(found, total, RISK, n / total.sum()))


def in_words(promise: Promise, recall: float) -> str:
    threshold, objects, found, needed, best = promise
    if threshold is not None:
        return f"promised at a threshold of {threshold:g}, from {objects:,} objects."
    reasons = []
    if falls_short := objects > 0 and found <= recall * objects:
        reasons.append(f"At any threshold the model finds only {found:,} of {objects:,} objects.")
    if needed > objects:
        condition = ", all of them found" if falls_short else ""
        reasons.append(f"There are too few objects ({objects:,}): it would take about {needed:,}{condition}.")
    if best > 0:
        reasons.append(f"These support --recall {best:g}.")
    return " ".join(["no promise.", *reasons])
