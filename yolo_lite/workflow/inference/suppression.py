"""Non-maximum suppression, which compares only boxes that lie close enough to matter.

It gives torchvision's result. Importing torchvision would add a second to every command, and on the thousands of
weak boxes that evaluation keeps, comparing every pair is slower.
"""

from itertools import pairwise

import numpy as np

IOU = 0.7
LANE_BOXES, LANE_WIDTH = 5000, 256  # a picture gets another lane for so many boxes and so many pixels across


def suppress(boxes: np.ndarray, labels: np.ndarray, iou: float = IOU) -> np.ndarray:
    """Which boxes stay, when each that stays removes the later ones of its class that it overlaps by more than `iou`.

    (n, 4) corners, none negative and the surest first, and (n,) labels -> (n,) bool.
    """
    surer, weaker, _ = clashes(boxes, labels, iou)
    return winners(surer, weaker, len(boxes))


def demote(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou: float, iou_across: float) -> np.ndarray:
    """The scores, surest first, given that objects of one class overlap by at most `iou`, and of two by `iou_across`.

    A box that overlaps a surer one by more is a second opinion on its object, and right only if that one is wrong:
    s <- s (1 - s'), which is at most 0.25. So it leaves the usual results, while removing it would cost mAP.
    """
    surer, weaker, overlaps = clashes(boxes, labels * (iou_across >= 1), min(iou, iou_across))
    if not len(surer):
        return scores
    clash = overlaps > np.where(labels[surer] == labels[weaker], iou, iou_across)
    surer, weaker = surer[clash], weaker[clash]
    stays, rival = winners(surer, weaker, len(boxes)), np.zeros_like(scores)
    np.maximum.at(rival, weaker, scores[surer] * stays[surer])
    return np.where(stays, scores, scores * (1 - rival))


def winners(surer: np.ndarray, weaker: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` boxes stay, when each that stays removes the weaker of every pair that it is in."""
    stays = np.ones(count, dtype=bool)
    while len(surer):
        threatened = np.zeros_like(stays)
        threatened[weaker] = True
        stays[weaker[~threatened[surer]]] = False  # a box that nothing threatens stays, so its rivals go
        undecided = stays[surer] & stays[weaker]
        surer, weaker = surer[undecided], weaker[undecided]
    return stays


def clashes(boxes: np.ndarray, labels: np.ndarray, iou: float) -> tuple[np.ndarray, ...]:
    """The earlier index, later index and IoU of each pair of one class whose IoU is above `iou`. Some come twice."""
    corners, found = np.ascontiguousarray(boxes.T), []  # (4, n): NumPy is slow along a short axis
    for lane in lanes(corners):
        own = corners.take(lane, axis=1)
        a, b = neighbours(own, labels[lane], iou)
        overlaps = overlap(own.take(a, axis=1), own.take(b, axis=1))
        clash = (overlaps > iou).nonzero()[0]
        found.append((lane[a[clash]], lane[b[clash]], overlaps[clash]))
    a, b, overlaps = map(np.concatenate, zip(*found))
    return np.minimum(a, b), np.maximum(a, b), overlaps


def lanes(corners: np.ndarray) -> list[np.ndarray]:
    """The boxes that touch each lane along a large picture. Two boxes that overlap share one, or a few."""
    if (boxes := corners.shape[1]) < LANE_BOXES:
        return [np.arange(boxes)]
    ends = corners[2:].max(axis=1)
    axis = ends.argmin()
    edges = np.linspace(0, ends[axis], min(boxes // LANE_BOXES, int(ends[axis] / LANE_WIDTH)) + 2)
    return [np.flatnonzero((corners[axis] <= high) & (corners[axis + 2] >= low)) for low, high in pairwise(edges)]


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of pairs of boxes: corners (4, n) and (4, n) -> (n,)."""
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared, area_a, area_b = (width * height for width, height in (sides, a[2:] - a[:2], b[2:] - b[:2]))
    return shared / np.maximum(area_a + area_b - shared, 1e-12)  # two boxes without area share nothing


def neighbours(corners: np.ndarray, labels: np.ndarray, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Two index arrays, with each pair of one class whose IoU could be above `iou`, once.

    Sorted along one axis, the later box of such a pair starts within the first 1 - iou of the earlier one's length.
    """
    ends = corners[2:].max(axis=1, initial=0)
    axis = ends.argmax()  # the picture's longer one, along which fewer boxes are close
    starts = corners[axis] + labels * (float(ends[axis]) + 1)  # in float64, with the classes laid end to end
    reaches = starts + (1 - iou) * (corners[axis + 2] - corners[axis])
    order, after = starts.argsort(), np.arange(1, len(labels) + 1)
    counts = starts[order].searchsorted(reaches[order], side="right") - after
    # The box at place i pairs with the counts[i] boxes from place i + 1 on.
    places = np.arange(counts.sum()) + (after - (counts.cumsum() - counts)).repeat(counts)
    return order.repeat(counts), order[places]
