"""Which tiles an epoch shows, and the batches of fixed shape that they make. This is all that the host does."""

import math

import numpy as np
import torch

from yolo_lite.assigner import Targets

from .augment import DRAWS, Batch
from .photos import UNKNOWN, Photos, upload

OBJECTS_A_WINDOW = 4  # an epoch has a window for this many objects, since most windows show several
ANYWHERE = 0.2  # the share of windows that are placed without regard to objects, to learn the background
UNLABELLED_SHARE = 0.75  # the most of an epoch that photos without labels take


class Sampler:
    """An epoch shows each photo that fits a tile once, and windows of the others, drawn afresh.

    The number of windows follows that of the objects, not of the pixels. A rare class gets more than its share.
    """

    def __init__(self, photos: Photos) -> None:
        self.photos = photos
        images = np.arange(photos.labelled)
        fits = (photos.shapes[: photos.labelled] <= photos.tile).all(axis=1)
        self.whole, self.large = images[fits], images[~fits]
        self.owners = np.repeat(np.arange(len(photos)), np.diff(photos.starts))  # each box's image
        self.objects = np.flatnonzero((photos.labels != UNKNOWN) & np.isin(self.owners, self.large))
        self.around = min(len(self.objects), max(len(self.large), len(self.objects) // OBJECTS_A_WINDOW))
        self.anywhere = max(math.ceil(self.around * ANYWHERE / (1 - ANYWHERE)), len(self.large) - self.around)
        labelled = len(self.whole) + self.around + self.anywhere
        spare = (len(photos) - photos.labelled) * max(1, labelled // photos.labelled)
        self.unlabelled = min(spare, round(labelled * UNLABELLED_SHARE / (1 - UNLABELLED_SHARE)))
        self.count = labelled + self.unlabelled

    def places(self, rng: np.random.Generator) -> np.ndarray:
        """An epoch's tiles in random order: (count, 3) rows of an image and a top left corner (x, y)."""
        photos, tile = self.photos, np.array(self.photos.tile[::-1])
        others = np.arange(photos.labelled, len(photos))
        parts = [(self.large, self.anywhere), (others, self.unlabelled)]
        images = np.concatenate([self.whole, *(np.resize(rng.permutation(pool), count) for pool, count in parts)])
        corners = rng.uniform(0, 1, (len(images), 2)) * (photos.stored[images, ::-1] - tile + 1)
        if self.around:
            labels = photos.labels[self.objects]
            weights = np.bincount(labels)[labels] ** -0.5
            chosen = rng.choice(self.objects, self.around, p=weights / weights.sum())
            low, high = photos.boxes[chosen, 2:] - tile, photos.boxes[chosen, :2]  # between these, it is whole
            images = np.concatenate([images, self.owners[chosen]])
            corners = np.concatenate([corners, low + rng.uniform(0, 1, low.shape) * (high - low)])
        corners = corners.astype(np.int64).clip(0, photos.stored[images, ::-1] - tile)
        return rng.permutation(np.column_stack([images, corners]))

    def plan(self, batch: int, mosaic: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """An epoch: each step's places (steps, batch, n, n, 3), and its random numbers (steps, batch, DRAWS).

        Every tile comes once in each quarter of a mosaic. The last batch is filled up from the start.
        """
        steps, n = math.ceil(self.count / batch), 2 if mosaic else 1
        orders = [np.resize(self.places(rng), (steps * batch, 3)) for _ in range(n * n)]
        places = np.stack(orders, axis=1).reshape(steps, batch, n, n, 3)
        return places, rng.uniform(-1, 1, (steps, batch, DRAWS)).astype(np.float32)

    def batch(self, places: np.ndarray, draws: np.ndarray, device: torch.device) -> Batch:
        """One step of a plan, on `device`."""
        photos, flat = self.photos, places.reshape(-1, 3)
        first, counts = photos.starts[flat[:, 0]], np.diff(photos.starts)[flat[:, 0]]
        tiles = np.repeat(np.arange(len(flat)), counts)
        rows = np.arange(len(tiles)) + (first - (counts.cumsum() - counts))[tiles]
        boxes, labels = photos.boxes[rows] - np.tile(flat[tiles, 1:], 2).astype(np.float32), photos.labels[rows]
        in_tile = ((boxes[:, 2:] > 0) & (boxes[:, :2] < photos.tile[::-1])).all(axis=1)

        def targets(chosen: np.ndarray) -> Targets:
            padding = (0, padded_count(int(chosen.sum())) - int(chosen.sum()))
            fields = [np.pad(x[chosen], padding) for x in (labels.clip(min=0), tiles, chosen)]
            return Targets(*(upload(x, device) for x in (np.pad(boxes[chosen], (padding, (0, 0))), *fields)))

        pixels = upload(photos.cut(flat).unflatten(0, places.shape[:-1]), device)
        unknown = targets(in_tile & (labels == UNKNOWN)) if (photos.labels == UNKNOWN).any() else None
        return Batch(pixels, upload(draws, device), targets(in_tile & (labels != UNKNOWN)), unknown)


def padded_count(boxes: int) -> int:
    """32, 64, 128 and so on: few enough counts to capture or compile the step once for each."""
    return max(32, 1 << (boxes - 1).bit_length())
