"""Work on threads while the caller goes on."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import torch

WORKERS = min(4, os.process_cpu_count() or 1)  # to decode or encode pictures, which Pillow does without the GIL
CHUNK_PIXELS, CHUNK_ITEMS = 1_500_000, 16  # small pictures are handed over together, up to either
LARGE = 20_000_000  # pixels; no other picture is read while such a one is worked on


def map_ahead[In, Out](
    function: Callable[[In], Out],
    items: Iterable[In],
    workers: int = WORKERS,
    pixels: Callable[[In], int] = lambda _: CHUNK_PIXELS,
    start: Callable[[], None] | None = None,
) -> Iterator[Out]:
    """`map` on threads, in order, never more than `workers` chunks ahead of its reader.

    One by one, small items would keep the threads waiting for each other. A large item waits for the others and runs
    on the reader's own thread, which can reuse the memory that it has freed. Each thread first calls `start`.
    """
    with ThreadPoolExecutor(workers, initializer=start) as pool:
        pending: deque[Future[list[Out]]] = deque()
        for chunk in chunks(items, pixels):
            large = [chunk.pop()] if pixels(chunk[-1]) > LARGE else []
            pending.append(pool.submit(list, map(function, chunk)))
            while len(pending) > (0 if large else workers):
                yield from pending.popleft().result()
            yield from map(function, large)
        while pending:
            yield from pending.popleft().result()


def map_on_cores[In, Out](
    function: Callable[[In], Out], items: Iterable[In], pixels: Callable[[In], int]
) -> Iterator[Out]:
    """`map_ahead`, with torch's threads shared out among the workers. A large item still gets them all.

    Cores that share one small batch wait for each other after every layer, and longer if a picture is being encoded.
    """
    threads = torch.get_num_threads()
    workers = min(WORKERS, threads)
    try:
        yield from map_ahead(function, items, workers, pixels, partial(torch.set_num_threads, threads // workers))
    finally:
        torch.set_num_threads(threads)  # the last number that any thread sets is also that of new threads


def chunks[In](items: Iterable[In], pixels: Callable[[In], int]) -> Iterator[list[In]]:
    """Each ends with the item that fills it."""
    chunk: list[In] = []
    for item in items:
        chunk.append(item)
        if sum(map(pixels, chunk)) >= CHUNK_PIXELS or len(chunk) == CHUNK_ITEMS:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
