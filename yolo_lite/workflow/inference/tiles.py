"""Images far larger than the model's input: detect in overlapping tiles, then make one box of each object.

Tiles overlap by half, so an object of up to half a tile is whole in at least one. A longer one, such as a crack, is
joined from its pieces.
"""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError

from .detector import CONF, Detections, Detector
from .fitting import fit
from .suppression import neighbours, overlap, suppress

EDGE = 0.02  # a box that ends within this share of a tile's side from its edge was cut off by it
SAME = 0.5  # the IoU, within what both tiles show, above which two boxes are one object


def detect_tiled(detector: Detector, image: Tensor, side: int | None = None, conf: float = CONF) -> Detections:
    """Detections in a uint8 (3, H, W) image, from square tiles of `side` pixels.

    By default a tile is as large as a training photo, so that objects look as large as they did in training.
    """
    side = tile_side(detector, side)
    _, height, width = image.shape
    tiles = [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(spans(height, side), spans(width, side))]
    crops = (fit(image[:, y1:y2, x1:x2], detector.size) for x1, y1, x2, y2 in tiles)
    return merge(list(detector.detect(crops, conf)), np.array(tiles, dtype=np.float32))


def tile_side(detector: Detector, side: int | None) -> int:
    if side is not None and side < 32:
        raise UserError(f"a tile's side is at least 32 pixels, not {side}")
    return side or max(32, detector.card.photo_size or detector.size)


def spans(length: int, side: int) -> list[tuple[int, int]]:
    """Evenly spaced (start, end) that cover `length`, each overlapping the next by at least half."""
    steps = max(0, math.ceil((length - side) / (side // 2)))
    starts = [round(step * (length - side) / max(steps, 1)) for step in range(steps + 1)]
    return [(start, min(start + side, length)) for start in starts]


def merge(found: list[Detections], tiles: np.ndarray) -> Detections:
    """Each tile's detections in its own pixels, and the tiles' corners (T, 4) -> the whole image's detections."""
    boxes, scores, labels = (torch.cat([one[key] for one in found]).numpy() for key in ("boxes", "scores", "labels"))
    tile_of = np.repeat(np.arange(len(tiles)), [len(one["boxes"]) for one in found])
    views = tiles[tile_of]  # (n, 4)
    boxes = boxes + views[:, [0, 1, 0, 1]]
    is_border = views == [0, 0, *tiles[:, 2:].max(axis=0)]  # (n, 4): the image's own edges cut nothing
    sides = views[:, 2:] - views[:, :2]
    clearance = np.where(is_border, 1, np.abs(boxes - views) / np.tile(sides, 2))  # (n, 4), in tile sides
    is_cut = clearance < EDGE
    # A cut box under half a tile long lies within the next tile, which sees more of it and is left to judge it.
    is_short = boxes[:, 2:] - boxes[:, :2] < (0.5 - 2 * EDGE) * sides
    keep = ~(is_cut & np.tile(is_short, 2)).any(axis=1)
    boxes, scores, labels, tile_of, clearance = (x[keep] for x in (boxes, scores, labels, tile_of, clearance.min(1)))

    groups = sorted(same_objects(boxes, labels, tile_of, tiles), key=lambda group: -scores[group].max())
    merged = np.array([outline(boxes[group], clearance[group]) for group in groups], dtype=np.float32).reshape(-1, 4)
    surest = np.array([group[scores[group].argmax()] for group in groups], dtype=np.int64)
    stays = suppress(merged, labels[surest])
    result = {"boxes": merged, "scores": scores[surest], "labels": labels[surest]}
    return {key: torch.from_numpy(values[stays]) for key, values in result.items()}


def same_objects(boxes: np.ndarray, labels: np.ndarray, tile_of: np.ndarray, tiles: np.ndarray) -> list[list[int]]:
    """The indices of `boxes` (n, 4), grouped by object. What one tile saw as two objects stays two."""
    a, b = neighbours(boxes, labels, iou=0)
    first, second = tiles[tile_of[a]], tiles[tile_of[b]]
    low, high = np.maximum(first, second)[:, [0, 1, 0, 1]], np.minimum(first, second)[:, [2, 3, 2, 3]]
    agreement = overlap(boxes[a].clip(low, high).T, boxes[b].clip(low, high).T)

    groups = [[index] for index in range(len(boxes))]  # each box's group, shared by its members
    for pair in np.argsort(-agreement, kind="stable")[: np.count_nonzero(agreement > SAME)]:
        one, other = sorted((groups[a[pair]], groups[b[pair]]), key=len, reverse=True)
        if set(tile_of[one]).isdisjoint(tile_of[other]):
            one += other
            for index in other:
                groups[index] = one
    return [group for index, group in enumerate(groups) if group[0] == index]


def outline(boxes: np.ndarray, clearance: np.ndarray) -> np.ndarray:
    """One object's box from its sightings (k, 4): the one furthest from its tile's edges, with any cut pieces."""
    used = clearance < EDGE
    used[clearance.argmax()] = True
    return np.concatenate([boxes[used, :2].min(axis=0), boxes[used, 2:].max(axis=0)])
