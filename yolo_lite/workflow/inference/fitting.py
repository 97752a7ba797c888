"""From an image to the network's input: shrunk or enlarged to the model's size, then padded right and below."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.arrays import ImageLike, as_image
from yolo_lite.workflow.common.images import fit_shape, resize
from yolo_lite.workflow.common.threads import map_ahead

PAD = 114  # the grey of the padding, as in training
STRIDE = 32  # of the coarsest level: an input's sides are multiples of it


class Fitted(NamedTuple):
    image: Tensor  # uint8 (3, h, w), with the model's size as its longer side
    shape: tuple[int, int]  # the upright original's (height, width)


def fit(source: ImageLike, size: int) -> Fitted:
    """A file is always decoded in full. JPEG's reduced decoding is faster, but an array of it would score otherwise."""
    image = as_image(source)
    _, height, width = image.shape
    return Fitted(resize(image, *fit_shape(height, width, size)), (height, width))


def fit_each(sources: Iterable[ImageLike], size: int) -> Iterator[Fitted]:
    """`fit` for a stream. The next files are decoded on other threads meanwhile."""
    for are_files, group in groupby(sources, lambda source: isinstance(source, str | Path)):
        yield from (fit(image, size) for image in (map_ahead(as_image, group) if are_files else group))


def input_shape(image: Tensor) -> tuple[int, int]:
    """The (height, width) that a (3, h, w) image is padded to. It is the image's own, whatever shares its batch."""
    _, height, width = image.shape
    return height + -height % STRIDE, width + -width % STRIDE


def stack(images: Sequence[Tensor]) -> Tensor:
    """uint8 (3, h, w) images of one `input_shape` -> uint8 (B, H, W, 3)."""
    batch = np.full((len(images), *input_shape(images[0]), 3), PAD, dtype=np.uint8)
    for canvas, image in zip(batch, images):
        canvas[: image.shape[1], : image.shape[2]] = image.numpy().transpose(1, 2, 0)
    return torch.from_numpy(batch)
