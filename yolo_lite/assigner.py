"""The task-aligned assigner (Feng et al. 2021): which cells answer for which box, and how much each counts.

A batch's T boxes form one flat list, so a crowded image costs only its own boxes. Shapes depend on T alone, never
on the values, and nothing is read back from the device. B images have A cells each, and a box keeps K of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .losses import ciou_loss

K = 10
CHUNK = 512  # boxes compared with all cells at once, which bounds the memory of a crowded batch


class Targets(NamedTuple):
    """The labelled boxes of a batch, padded to T rows."""

    boxes: Tensor  # (T, 4) corners in pixels
    labels: Tensor  # (T,) class
    images: Tensor  # (T,) which image of the batch
    valid: Tensor  # (T,) false for padding


class Assignment(NamedTuple):
    """Each box's best cells. No cell of an image is `assigned` to two boxes."""

    cells: Tensor  # (T, K) in 0..A-1
    assigned: Tensor  # (T, K) false where the box has fewer than K cells, or lost this one to another box
    weights: Tensor  # (T, K) in 0..1, and 0 where not assigned


@torch.no_grad()
def assign(boxes: Tensor, scores: Tensor, centres: Tensor, targets: Targets) -> Assignment:
    """Predicted boxes (B, A, 4) and scores (B, A, C), and cell centres (A, 2), all in pixels -> `Assignment`."""
    chunks = (Targets(*fields) for fields in zip(*(field.split(CHUNK) for field in targets)))
    found = [best_cells(boxes, scores, centres, chunk) for chunk in chunks]
    cells, kept, overlap, alignment = (torch.cat(parts) for parts in zip(*found))  # each (T, K)

    # A cell that several boxes keep goes to the one it overlaps most, and among equals to the last.
    batch, cell_count, _ = boxes.shape
    places = targets.images[:, None] * cell_count + cells
    rows = torch.arange(len(cells), device=cells.device)[:, None].expand_as(cells)
    assigned = is_highest(overlap, kept, places, batch * cell_count)
    assigned = is_highest(rows.float(), assigned, places, batch * cell_count)  # Apple's GPUs reduce no integers

    # Rescale alignment so that a box's best cell weighs as much as its best overlap.
    overlap, alignment = overlap * assigned, alignment * assigned
    best = alignment.amax(dim=1, keepdim=True).clamp(min=torch.finfo(alignment.dtype).tiny)  # 0 / 0 without cells
    return Assignment(cells, assigned, alignment / best * overlap.amax(dim=1, keepdim=True))


def best_cells(boxes: Tensor, scores: Tensor, centres: Tensor, targets: Targets) -> tuple[Tensor, ...]:
    """Each box's K best-aligned cells, whether each is a candidate at all, its overlap and its alignment."""
    overlap = (1 - ciou_loss(boxes[targets.images], targets.boxes[:, None])).clamp(min=0)  # u, (T, A)
    score = scores[targets.images, :, targets.labels]  # s, (T, A)
    alignment = score.sqrt() * overlap**6  # t = s^0.5 u^6
    is_candidate = candidates(centres, targets.boxes) & targets.valid[:, None]
    best, cells = torch.where(is_candidate, alignment, -1).topk(min(K, len(centres)), dim=1)
    return cells, best >= 0, overlap.gather(1, cells), alignment.gather(1, cells)


def candidates(centres: Tensor, boxes: Tensor) -> Tensor:
    """(A, 2), (T, 4) -> (T, A): the cells whose centre is inside the box or, if there are none, the nearest."""
    x, y = centres.unbind(dim=1)
    x1, y1, x2, y2 = boxes[:, :, None].unbind(dim=1)  # each (T, 1)
    inside = (x1 < x) & (x < x2) & (y1 < y) & (y < y2)
    nearest = ((x - (x1 + x2) / 2) ** 2 + (y - (y1 + y2) / 2) ** 2).argmin(dim=1, keepdim=True)
    is_nearest = torch.arange(len(centres), device=centres.device) == nearest
    return inside | (is_nearest & ~inside.any(dim=1, keepdim=True))


def is_highest(bids: Tensor, bidding: Tensor, places: Tensor, place_count: int) -> Tensor:
    """Which of the non-negative bids (T, K) are the highest on their place, among those that are `bidding`."""
    bids = torch.where(bidding, bids, -1)
    highest = bids.new_zeros(place_count).scatter_reduce(0, places.flatten(), bids.flatten(), "amax")
    return bids == highest[places]
