"""Decode on threads while the caller computes."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")
WORKERS = min(4, os.cpu_count() or 1)  # threads that decode or encode pictures, which Pillow does without the GIL


def map_ahead(
    function: Callable[[In], Out],
    items: Iterable[In],
    workers: int = WORKERS,
    is_large: Callable[[In], bool] = lambda _: False,
) -> Iterator[Out]:
    """`map` on threads, in order, never more than `workers` items ahead of its reader.

    A large item waits for the others and runs on the reader's own thread, which can reuse the memory that it has freed.
    """
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Out]] = deque()
        for item in items:
            if not (large := is_large(item)):
                pending.append(pool.submit(function, item))
            while len(pending) > (0 if large else workers):
                yield pending.popleft().result()
            if large:
                yield function(item)
        while pending:
            yield pending.popleft().result()
