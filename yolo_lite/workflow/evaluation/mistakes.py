"""Sorting what became of a photo's detections and objects into right ones and four kinds of mistake."""

from collections import Counter
from typing import NamedTuple

from yolo_lite.metrics import Boxes, Confidence, above, match, of_one_class, overlaps, pair_up
from yolo_lite.workflow.common.data.samples import Sample

RIGHT = "right"
MISTAKES = MISSED, FALSE_ALARM, WRONG_CLASS, LOOSE_BOX = "missed", "false_alarm", "wrong_class", "loose_box"
NEAR = 0.1  # the IoU from which a detection of an object's class is a loose box on it


class Outcome(NamedTuple):
    kind: str
    detection: int  # an index, or -1 for none
    object: int


class Review(NamedTuple):
    sample: Sample
    found: Boxes  # the detections that reach their threshold
    outcomes: list[Outcome]  # with each of those once, unless it lies on a crowd, and each object once

    @property
    def counts(self) -> Counter[str]:
        return Counter(outcome.kind for outcome in self.outcomes)

    @property
    def mistakes(self) -> int:
        return sum(outcome.kind != RIGHT for outcome in self.outcomes)


def review(sample: Sample, found: Boxes, confidence: Confidence) -> Review:
    """`found` is surest first. The outcomes are the confusion matrix's, but a near miss is one mistake and not two."""
    found = above(found, confidence)
    said, true, pairs = found["labels"].tolist(), sample.labels.tolist(), pair_up(found, sample.truth)
    stray, unfound = {row for row, column in pairs if column < 0}, {column for row, column in pairs if row < 0}
    near = of_one_class(overlaps(found["boxes"], sample.boxes, NEAR), found["labels"], sample.labels)
    loose = match([pair for pair in near if pair[0] in stray and pair[1] in unfound], NEAR)
    outcomes = [
        *(Outcome(RIGHT if said[i] == true[j] else WRONG_CLASS, i, j) for i, j in pairs if i >= 0 and j >= 0),
        *(Outcome(LOOSE_BOX, i, j) for i, j in loose.items()),
        *(Outcome(MISSED, -1, j) for j in sorted(unfound.difference(loose.values()))),
        *(Outcome(FALSE_ALARM, i, -1) for i in sorted(stray.difference(loose))),
    ]
    return Review(sample, found, outcomes)


def worst_first(reviews: list[Review]) -> list[Review]:
    """By their number of mistakes. Among equals, a loose box is the least bad and a missed object the worst."""
    return sorted(reviews, key=lambda photo: (-photo.mistakes, photo.counts[LOOSE_BOX], -photo.counts[MISSED]))
