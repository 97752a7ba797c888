"""Non-maximum suppression, which compares only boxes that lie close enough to matter.

It gives torchvision's result. Importing torchvision would add a second to every command, and on the thousands of
weak boxes that evaluation keeps, comparing every pair is slower.
"""

import numpy as np

IOU = 0.7


def suppress(boxes: np.ndarray, labels: np.ndarray, iou: float = IOU) -> np.ndarray:
    """Which boxes stay, when each that stays removes the later ones of its class that it overlaps by more than `iou`.

    (n, 4) corners, surest first, and (n,) labels -> (n,) bool.
    """
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    # An IoU above t needs the other box to start within the first 1 - t of this one's width.
    a, b = neighbours(x1, x1 + (1 - iou) * (x2 - x1), labels)
    height = np.minimum(y2[a], y2[b]) - np.maximum(y1[a], y1[b])
    shared = (np.minimum(x2[a], x2[b]) - x1[b]).clip(min=0) * height.clip(min=0)
    area = (x2 - x1) * (y2 - y1)
    clash = shared > iou * (area[a] + area[b] - shared)
    a, b = a[clash], b[clash]
    surer, weaker = np.minimum(a, b), np.maximum(a, b)

    stays = np.ones(len(boxes), dtype=bool)
    while len(surer):
        threatened = np.zeros_like(stays)
        threatened[weaker] = True
        stays[weaker[~threatened[surer]]] = False  # a box that nothing threatens stays, so its rivals go
        undecided = stays[surer] & stays[weaker]
        surer, weaker = surer[undecided], weaker[undecided]
    return stays


def neighbours(starts: np.ndarray, reaches: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair (a, b) of one label with starts[a] <= starts[b] <= reaches[a], once: two index arrays."""
    if len(starts) == 0:
        return np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64)
    lane = labels * (float(reaches.max() - starts.min()) + 1)  # float64: lays the classes end to end along one axis
    order = np.argsort(starts + lane)
    after = np.arange(1, len(order) + 1)
    counts = np.searchsorted((starts + lane)[order], (reaches + lane)[order], side="right") - after
    # The box at place i pairs with the counts[i] boxes from place i + 1 on.
    places = np.arange(counts.sum()) + np.repeat(after - (counts.cumsum() - counts), counts)
    return np.repeat(order, counts), order[places]
