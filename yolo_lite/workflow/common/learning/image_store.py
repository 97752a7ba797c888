"""Decode a dataset once, into a file that the system keeps in memory as far as there is room."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def store_images(images: Iterable[Tensor], count: int, shape: tuple[int, int], folder: Path, fill: int = 0) -> Tensor:
    """`count` uint8 (3, h, w) images -> uint8 (count, H, W, 3), each at the top left of its `shape`, on `fill`.

    The tensor is a view of a file in `folder` that has no name, so it may be larger than memory, cannot go stale,
    and is gone when the tensor or the process is.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryFile(prefix=".", dir=folder) as file:
            for image in images:
                padded = np.full((*shape, 3), fill, dtype=np.uint8)
                padded[: image.shape[1], : image.shape[2]] = image.permute(1, 2, 0).numpy()
                file.write(padded.data)  # not through the mapping, where a full disk would be a crash
            file.flush()
            return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=(count, *shape, 3)))
    except OSError as error:
        if error.errno is None:  # an image's own message
            raise
        raise OSError(f"cannot keep the decoded images in {folder}: {error.strerror}") from error
