"""The pieces of an image that go through the network.

The graph is convolutional, so it takes an image of any size whole. Only memory asks for bands. They overlap by an
object's size, and each answers for the objects whose centres lie in its core, so it sees those whole.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from torch import Tensor

from yolo_lite.workflow.common.weights import ModelCard

from .fitting import STRIDE, Fitted, Shape, padded, scaled, shape_of

BAND_PIXELS = 3_000_000
SLACK = 8  # pixels that cores share, so that no object falls between two. Suppression then keeps one box of it.
HANDOVER = 0.8  # an overview answers for objects from this share of a window on


class Piece(NamedTuple):
    image: Tensor  # uint8 (3, h, w)
    origin: np.ndarray  # its top left corner, twice: (x, y, x, y)
    scale: np.ndarray  # (4,), from its pixels to the original's
    core: tuple[float, ...] | None = None  # corners in its own pixels, or None for a whole image
    shortest: float = 0  # the least longer side of a box that it answers for, in its own pixels

    def answers_for(self, boxes: np.ndarray) -> np.ndarray:
        """(n, 4) corners in its own pixels -> (n,) bool."""
        width, height = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]  # NumPy is slow along a short axis
        own = (np.minimum(width, height) > 0) & (np.maximum(width, height) >= self.shortest)
        if self.core:
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            own &= ((centres >= self.core[:2]) & (centres <= self.core[2:])).all(axis=1)
        return own


def pieces(fitted: Fitted, card: ModelCard, fixed: Shape | None = None) -> Iterator[Piece]:
    """The image, and its overview if the model has one, each in bands if need be. `fixed` is a network's only shape."""
    margin = padded((card.window or card.size) // 2) + STRIDE
    if fixed and not card.window and max(shape_of(fitted.image)) <= card.size:  # a photo whose objects may fill it
        fitted = fitted._replace(image=scaled(fitted.image, min(1, *np.divide(fixed, shape_of(fitted.image)))).image)
    yield from bands(fitted.image, fitted.shape, margin, fixed)
    if card.overview:
        for piece in bands(scaled(fitted.image, card.overview).image, fitted.shape, margin, fixed):
            yield piece._replace(shortest=HANDOVER * card.window * card.overview)


def bands(image: Tensor, original: Shape, margin: int, fixed: Shape | None) -> Iterator[Piece]:
    height, width = shape_of(image)
    scale = np.array([original[1] / width, original[0] / height] * 2, dtype=np.float32)
    side = max(math.isqrt(BAND_PIXELS), 4 * margin)
    tall, wide = fixed or (max(side, side**2 // padded(width)), max(side, side**2 // padded(height)))
    if height <= tall and width <= wide:
        yield Piece(image, np.zeros(4, dtype=np.float32), scale)
        return
    for (y, h, top, bottom), (x, w, left, right) in product(spans(height, tall, margin), spans(width, wide, margin)):
        origin = np.array([x, y, x, y], dtype=np.float32)
        yield Piece(image[:, y : y + h, x : x + w], origin, scale, (left, top, right, bottom))


def spans(length: int, most: int, margin: int) -> Iterator[tuple[int, int, float, float]]:
    """Along one axis, each band's start and length, and its core's ends from that start.

    Starts are multiples of the stride, so the cells of all bands are those of the whole image.
    """
    most -= most % STRIDE
    shared = min(2 * margin, most // 2 - most // 2 % STRIDE)
    for start in range(0, max(length - shared, 1), most - shared):
        is_last = start + most >= length
        yield start, most, shared / 2 - SLACK if start else 0, most if is_last else most - shared / 2 + SLACK
