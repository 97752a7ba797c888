"""95% intervals that take photos, and not objects, to be independent: a blurred photo loses all its objects at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .mistakes import RIGHT, Review

RISK = 0.05


def lower_bound(good: np.ndarray, total: np.ndarray, risk: float, copies: float = 1) -> float:
    """What the share of good cases is at least, but for a chance of `risk`, from each photo's counts (photos,).

    It is Clopper and Pearson's bound, and exactly so if no photo has more than one case. That bound adds one failure
    to what was seen. This adds a photo, as full as the fullest, in which every case fails, since a sample cannot show
    how failures cluster if it holds few. It then counts the cases as so many independent ones as would vary as much.
    `copies` gives the bound for that many times these photos.
    """
    from scipy.special import betaincinv  # here, as training imports this module and has no use for it

    if not good.any():
        return 0.0
    fullest = total.max()
    cases = copies * total.sum() + fullest
    share = copies * good.sum() / cases
    variance = (copies * ((good - share * total) ** 2).sum() + (share * fullest) ** 2) / cases**2
    independent = min(share * (1 - share) / variance, cases)
    return float(betaincinv(share * independent, (1 - share) * independent, risk))


def interval(good: np.ndarray, total: np.ndarray) -> list[float]:
    return [lower_bound(good, total, RISK / 2), 1 - lower_bound(total - good, total, RISK / 2)]


def false_alarms(counts: np.ndarray) -> dict[str, Any]:
    """The mean of each photo's count. Its interval allows for a photo with one more than any had."""
    room = int(counts.max()) + 1
    shares = interval(counts, np.full_like(counts, room))
    return {"false_alarms_per_photo": float(counts.mean()), "false_alarms_interval": [room * end for end in shares]}


def operating_point(reviews: Sequence[Review], num_classes: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """False alarms per photo and the intervals, ready for JSON: for all classes, and for each.

    Here every detection that precision counts as wrong is a false alarm. Precision and recall over all classes are
    means over the classes that have objects, and so are the ends of their intervals, which errs on the wide side.
    """
    right, said, objects = np.zeros((3, num_classes, len(reviews)), dtype=np.int64)
    for photo, (sample, found, outcomes) in enumerate(reviews):
        labels = found["labels"].tolist()
        np.add.at(objects[:, photo], sample.labels.numpy(), 1)
        for kind, detection, _ in outcomes:
            if detection >= 0:
                said[labels[detection], photo] += 1
                right[labels[detection], photo] += kind == RIGHT

    shares = {
        "precision_interval": np.array([*map(interval, right, said)]),  # (C, 2)
        "recall_interval": np.array([*map(interval, right, objects)]),
    }
    present = objects.any(axis=1)
    overall = {
        key: ends[present].mean(axis=0).tolist() if present.any() else [0.0, 1.0] for key, ends in shares.items()
    }
    rows = [{key: ends[label].tolist() for key, ends in shares.items()} for label in range(num_classes)]
    wrong = said - right
    return overall | false_alarms(wrong.sum(axis=0)), [row | false_alarms(own) for row, own in zip(rows, wrong)]
