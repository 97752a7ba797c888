"""What the labels decide: how large photos are shown, whole or in windows, and how boxes may overlap."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.inference.fitting import STRIDE, STRIP, padded
from yolo_lite.workflow.inference.suppression import IOU, clashes

SMALL_SHARE = 0.1  # the smallest objects, which the scale is not chosen for
AMPLE_SIDE, CHEAP_SIZE = 64, 416  # the others get this many pixels across, as far as a photo of this size allows
SMALL_SIDE = 13  # and this many in any case, unless that would enlarge a large photo
SHORT_SIDE = 192  # however large its objects, a photo keeps this many, unless it has fewer
WINDOWS = (192, 384)  # a window's least and greatest side
WINDOWED = 4  # a photo is shown in windows once it has the area of this many
LEAST_IOU, STEP = 0.4, 0.1  # of suppression: predicted boxes overlap more than labelled ones


class Scale(NamedTuple):
    """The fields of a `ModelCard` with these names."""

    size: int
    photo_size: int
    aspect: float
    window: int = 0
    overview: float = 0.0

    def __str__(self) -> str:
        shown = f"in windows of {self.window} px" if self.window else "whole"
        large = f", and larger objects at {self.overview:.2g} of that" if self.overview else ""
        return f"photos of {self.photo_size} px are shown at {self.size} px, {shown}{large}"


def choose_scale(dataset: Dataset, size: int | None = None) -> Scale:
    """Photos whole at `size` or, without one, just large enough for their small objects."""
    photo = statistics.median_low(max(sample.shape) for sample in dataset.samples)
    aspect = statistics.median_low(max(sample.shape) / min(sample.shape) for sample in dataset.samples)
    if size:
        return Scale(size, photo, aspect)

    def length(sample: Sample) -> float:  # the side that `same_view` will make `size` long
        long, short = max(sample.shape), min(sample.shape)
        return long if max(long / short, aspect) <= STRIP else short * aspect

    sides = torch.cat([(s.boxes[:, 2:] - s.boxes[:, :2]) / length(s) for s in dataset.samples]).numpy()  # (n, 2)
    small = np.quantile(np.sqrt(sides.prod(axis=1)), SMALL_SHARE) if len(sides) else 1
    wanted = max(min(AMPLE_SIDE / small, CHEAP_SIZE), min(SMALL_SIDE / small, photo), min(SHORT_SIDE * aspect, photo))
    size = max(2 * STRIDE, STRIDE * round(wanted / STRIDE))

    longer = size * sides.max(axis=1, initial=0) if len(sides) else np.zeros(1)
    window = int(np.clip(padded(math.ceil(1.25 * np.quantile(longer, 0.9))), *WINDOWS))
    if size <= CHEAP_SIZE or size * size / aspect <= WINDOWED * window * min(window, size / aspect):
        return Scale(size, photo, aspect)
    overview = min(0.5, 0.8 * window / longer.max()) if longer.max() > window else 0
    return Scale(size, photo, aspect, window, round(float(overview), 3))


def choose_overlaps(samples: Sequence[Sample]) -> tuple[float, float]:
    """The IoU above which two boxes are one object: if they have one class, and if they have two.

    Each is a step above what 99% of every class's objects keep to. Fasteners never overlap, and bolts in a heap do.
    """
    labels = torch.cat([sample.labels for sample in samples]).numpy()
    most = np.zeros((2, len(labels)))  # each object's highest IoU with one of its class, and with one of another
    for sample, first in zip(samples, np.cumsum([0, *(len(sample.labels) for sample in samples)])):
        if len(sample.labels) > 1:
            boxes, own = sample.boxes.numpy(), sample.labels.numpy()
            a, b, overlaps = clashes(boxes, np.zeros_like(own), LEAST_IOU - STEP)
            for one in (a, b):
                np.maximum.at(most, ((own[a] != own[b]).astype(int), first + one), overlaps)
    usual = np.max([np.quantile(most[:, labels == label], 0.99, axis=1) for label in np.unique(labels)], axis=0)
    within, across = (max(LEAST_IOU, round(math.ceil(iou / STEP) * STEP + STEP, 1)) for iou in usual)
    return min(within, IOU), min(across, 1.0)
