"""Replay the training step as a CUDA graph: one launch in place of some two thousand."""

from collections.abc import Callable

import torch
from torch import Tensor

from .augment import Batch

Step = Callable[[Batch], Tensor]


class GraphedStep:
    """Behaves as `step`, whose result lasts until the next call. There is a graph for each set of shapes.

    The first batch of a kind runs as usual, so that kernels are chosen and optimiser state is made outside any graph.
    The second is captured, and its tensors become the graph's inputs.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()  # the default stream cannot be captured
        self.pool = torch.cuda.graph_pool_handle()  # the graphs never run at once, so they share their memory
        self.seen: set[tuple[torch.Size, ...]] = set()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}

    def __call__(self, batch: Batch) -> Tensor:
        kind = tuple(tensor.shape for tensor in tensors(batch))
        if kind not in self.seen:
            self.seen.add(kind)
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                terms = self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return terms

        if kind not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self.pool, self.stream):
                self.graphs[kind] = graph, batch, self.step(batch)
        graph, inputs, terms = self.graphs[kind]
        for fixed, fresh in zip(tensors(inputs), tensors(batch)):
            fixed.copy_(fresh)
        graph.replay()
        return terms


def tensors(batch: Batch) -> list[Tensor]:
    return [batch.tiles, batch.draws, *batch.targets, *(batch.unknown or ())]
