"""From an image to the network's input: scaled as the training photos were, then padded right and below."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.arrays import ImageLike, as_image
from yolo_lite.workflow.common.images import MAX_PIXELS, resize
from yolo_lite.workflow.common.weights import ModelCard

PAD = 114  # the grey of the padding, as in training
STRIDE = 32  # of the coarsest level: an input's sides are multiples of it
STRIP = 2.5  # an image this many times as long as it is wide is a strip
ALIKE = 1.5  # sizes within this factor of each other are alike to a detector

Shape = tuple[int, int]  # (height, width)


class Fitted(NamedTuple):
    image: Tensor  # uint8 (3, h, w), in which objects are as large as they were in training
    shape: Shape  # the upright original's


def same_view(card: ModelCard, shape: Shape) -> float:
    """The scale for an image that shows what a training photo did: by its longer side, or a strip's shorter one."""
    long, short = max(shape), min(shape)
    # A model that saw its photos whole knows no strips but those that are like its photos, in size or in shape.
    familiar = not card.window and (
        long <= ALIKE * (card.photo_size or card.size) or long <= ALIKE * card.aspect * short
    )
    if max(long / short, card.aspect) <= STRIP or familiar:
        return card.size / long
    return min(card.size / card.aspect / short, 2 * same_pixels(card))  # a sliver is not enlarged without end


def same_pixels(card: ModelCard) -> float:
    """The scale for an image whose objects have as many pixels as in a training photo, however much it shows."""
    return card.size / (card.photo_size or card.size)


def scaled_shape(shape: Shape, scale: float) -> Shape:
    scale = min(scale, (MAX_PIXELS / shape[0] / shape[1]) ** 0.5)
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def scaled(image: Tensor, scale: float) -> Fitted:
    shape = shape_of(image)
    return Fitted(resize(image, *scaled_shape(shape, scale)), shape)


def fit(source: ImageLike, card: ModelCard) -> Fitted:
    """A file is always decoded in full. JPEG's reduced decoding is faster, but an array of it would score otherwise."""
    image = as_image(source)
    return scaled(image, same_view(card, shape_of(image)))


def shape_of(image: Tensor) -> Shape:
    return image.shape[1], image.shape[2]


def padded(length: int) -> int:
    return length + -length % STRIDE


def input_shape(image: Tensor) -> Shape:
    """What a (3, h, w) image is padded to. It is the image's own, whatever shares its batch."""
    return padded(image.shape[1]), padded(image.shape[2])


def stack(images: Sequence[Tensor], shape: Shape | None = None) -> Tensor:
    """uint8 (3, h, w) images -> uint8 (B, H, W, 3), padded to `shape` or else to the first one's `input_shape`."""
    shape = shape or input_shape(images[0])
    if len(images) == 1 and shape_of(images[0]) == shape:
        return images[0].permute(1, 2, 0)[None].contiguous()  # which as a rule copies nothing
    batch = np.full((len(images), *shape, 3), PAD, dtype=np.uint8)
    for canvas, image in zip(batch, images):
        canvas[: image.shape[1], : image.shape[2]] = image.numpy().transpose(1, 2, 0)
    return torch.from_numpy(batch)
