"""What a network costs, for both workflows' comparisons."""

import time
from collections.abc import Callable, Mapping

from torch import nn


def parameter_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def time_in_turns(calls: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 5) -> dict[str, list[float]]:
    """Each call's seconds in each round. They take turns, so that a busy moment slows all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # warms the caches
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            seconds[name].append((time.perf_counter() - start) / repeats)
    return seconds
