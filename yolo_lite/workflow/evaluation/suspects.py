"""Labels that are probably wrong: those that a model, which has not learnt from them, contradicts."""

from collections.abc import Iterable
from typing import NamedTuple

from yolo_lite.metrics import Boxes, above, of_one_class, on_crowd, overlaps, pick
from yolo_lite.workflow.common.data.samples import Sample

FAINT = 0.05  # a score below this is no evidence
SAME_OBJECT = 0.3  # an IoU, low since people and models often disagree on where a defect ends
LEAST_DOUBT = 0.25


class Suspect(NamedTuple):
    doubt: float  # from 0 to 1, for ranking; it is no probability
    sample: Sample
    box: list[float]
    labelled: int | None  # the label's class, or None where there is no label
    seen: int  # the class that the model sees there, with its score
    score: float


def find_suspects(samples: Iterable[Sample], detections: Iterable[Boxes]) -> list[Suspect]:
    """The most doubtful first. Each image's detections are surest first, and include the weak ones."""
    suspects: list[Suspect] = []
    for sample, found in zip(samples, detections, strict=True):
        found = above(found, FAINT)
        suspects += contradictions(sample, pick(found, on_crowd(found, sample.truth) == 0))
    return sorted((suspect for suspect in suspects if suspect.doubt >= LEAST_DOUBT), key=lambda s: -s.doubt)


def contradictions(sample: Sample, found: Boxes) -> Iterable[Suspect]:
    boxes, scores, said, true = found["boxes"], found["scores"].tolist(), found["labels"], sample.labels
    pairs = overlaps(boxes, sample.boxes, SAME_OBJECT)
    label_under = {row: column for row, column, _ in reversed(pairs)}  # the one that it fits best comes last
    support = {column: scores[row] for row, column, _ in reversed(of_one_class(pairs, said, true))}  # the surest

    # A label of another class: the model's score for its own choice, against that for the label's.
    rivals = {column: row for row, column in label_under.items() if said[row] != true[column]}  # again the surest
    for column, row in rivals.items():
        if scores[row] > (own := support.get(column, 0)):
            doubt = scores[row] / (scores[row] + own + FAINT)
            yield Suspect(doubt, sample, sample.boxes[column].tolist(), int(true[column]), int(said[row]), scores[row])

    # No label: the detection is not on one, no part of one, not around one, and not a surer detection over again.
    explained = set(label_under)
    explained |= {row for row, _, _ in of_one_class(overlaps(boxes, sample.boxes, 0.5, inside=True), said, true)}
    explained |= {row for _, row, _ in of_one_class(overlaps(sample.boxes, boxes, 0.5, inside=True), true, said)}
    explained |= {row for row, other, _ in overlaps(boxes, boxes, SAME_OBJECT) if other < row}
    for row in sorted(set(range(len(scores))) - explained):
        yield Suspect(scores[row], sample, boxes[row].tolist(), None, int(said[row]), scores[row])
