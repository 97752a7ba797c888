"""From what the network says of every cell to an image's detections."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import ModelCard

from .bands import Piece
from .suppression import IOU, demote, suppress

CONF = 0.25
MAX_CANDIDATES = 30_000  # (cell, class) pairs of a megapixel that enter suppression; an object fires about ten cells

Conf = float | Mapping[str, float]  # one threshold, or some classes' own, with CONF for the others
Detections = dict[str, Tensor]


class Found(NamedTuple):
    boxes: np.ndarray  # (n, 4) corners in the original's pixels
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,)

    def only(self, rows: np.ndarray) -> Found:
        """Those at the indices `rows`, or where they are true."""
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return Found(self.boxes.take(rows, axis=0), self.scores[rows], self.labels[rows])  # take is the quicker

    def surest_first(self) -> Found:
        return self.only(np.argsort(-self.scores, kind="stable"))


def thresholds(conf: Conf, classes: Sequence[str]) -> np.ndarray:
    """Each class's lowest score, (C,)."""
    named, others = (conf, conf.get("*", CONF)) if isinstance(conf, Mapping) else ({}, conf)
    if unknown := named.keys() - {*classes, "*"}:
        raise UserError(f"there is a threshold for {min(unknown)!r}, but the model's classes are {list(classes)}")
    for value in (others, *named.values()):
        if not 0 <= value <= 1:
            raise UserError(f"the confidence threshold is a score from 0 to 1, not {value:g}")
    return np.array([named.get(name, others) for name in classes], dtype=np.float32)


def parse_conf(words: Sequence[str]) -> Conf:
    """The flag's words: ["0.3", "missing=0.1"] -> {"*": 0.3, "missing": 0.1}, where * stands for the other classes."""
    conf = {}
    for word in words:
        name, _, number = word.rpartition("=")
        try:
            conf[name or "*"] = float(number)
        except ValueError:
            raise UserError(f"--conf takes a score from 0 to 1, or CLASS=SCORE, not {word!r}") from None
    return conf if conf.keys() - {"*"} else conf.get("*", CONF)


def candidates(boxes: np.ndarray, scores: np.ndarray, piece: Piece, conf: float) -> Found:
    """Every cell's corners (A, 4) and scores (A, C) -> those from `conf` up that the piece answers for."""
    _, height, width = piece.image.shape
    places = np.flatnonzero(scores >= conf)
    if len(places) > (most := MAX_CANDIDATES * math.ceil(height * width / 1e6)):
        places = places[np.argsort(-scores.ravel()[places], kind="stable")[:most]]
    cells, labels = np.divmod(places, scores.shape[1])
    inside = np.minimum(np.maximum(boxes.take(cells, axis=0), 0), np.array([width, height] * 2, dtype=np.float32))
    return Found((inside + piece.origin) * piece.scale, scores.take(places), labels).only(piece.answers_for(inside))


def select(parts: Sequence[Found], limits: np.ndarray, card: ModelCard) -> Detections:
    """One box for each object, from the candidates of all of an image's pieces."""
    found = Found(*map(np.concatenate, zip(*parts))).surest_first()
    if len(found.scores) > 1:
        found = found.only(suppress(found.boxes, found.labels, max(card.iou, IOU)))
    if len(found.scores) > 1 and (card.iou < IOU or card.iou_across < 1):
        found = found._replace(scores=demote(*found, card.iou, card.iou_across)).surest_first()
    found = found.only(found.scores >= limits[found.labels])
    return {name: torch.from_numpy(values) for name, values in found._asdict().items()}
