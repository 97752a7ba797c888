"""Decode a dataset once, into a file that the system keeps in memory as far as there is room."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Item, Result = TypeVar("Item"), TypeVar("Result")


def store_images(images: Iterable[Tensor], count: int, shape: tuple[int, int], folder: Path, fill: int = 0) -> Tensor:
    """`count` uint8 (3, h, w) images -> uint8 (count, H, W, 3), each at the top left of its `shape`, on `fill`.

    The tensor is a view of a file in `folder` that has no name, so it may be larger than memory, cannot go stale,
    and is gone when the tensor or the process is.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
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


def threaded(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on as many threads as torch has, in order, and only a few items ahead of the reader."""
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
