"""Decode a dataset once, into a file that the system keeps in memory as far as there is room."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def store_pixels(images: Iterable[Tensor], folder: Path) -> Tensor:
    """The values of uint8 images of any shapes, end to end.

    The tensor is a view of a file in `folder` that has no name, so it may be larger than memory, cannot go stale,
    and is gone when the tensor or the process is.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryFile(prefix=".", dir=folder) as file:
            for image in images:
                file.write(
                    image.contiguous().numpy().data
                )  # not through the mapping, where a full disk would be a crash
            file.flush()
            return torch.from_numpy(np.memmap(file, np.uint8, "r+"))
    except OSError as error:
        if error.errno is None:  # an image's own message
            raise
        raise OSError(f"cannot keep the decoded images in {folder}: {error.strerror}") from error


def store_images(images: Iterable[Tensor], count: int, shape: tuple[int, int], folder: Path) -> Tensor:
    """`store_pixels` for `count` images (3, H, W) of one `shape` -> (count, H, W, 3)."""
    return store_pixels((image.permute(1, 2, 0) for image in images), folder).view(count, *shape, 3)
