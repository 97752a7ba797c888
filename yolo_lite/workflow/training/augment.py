"""Mosaic, geometry and colour for a whole batch at once, on the training device, with fixed shapes.

Each training image is a window onto a canvas of n x n stored images: n is 2 for a mosaic, and otherwise 1. One affine
map places the window, so zoom, shift, turn and flip cost a single resampling. One 3 x 3 matrix changes its colours.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_lite.assigner import Targets
from yolo_lite.workflow.inference.fitting import PAD

from .config import TrainConfig

DRAWS = 9  # random numbers for each image: five for its geometry, four for its colours
MIN_VISIBLE = 0.2  # a box is dropped when less than this share of it is in the window


class Batch(NamedTuple):
    """B training images before augmentation."""

    tiles: Tensor  # uint8 (B, n, n, 3, H, W), by row and column of the canvas
    draws: Tensor  # (B, DRAWS), uniform in -1..1
    targets: Targets  # in their tile's pixels, with `images` counting the B n n tiles. Boxes may reach beyond them.
    unknown: Targets | None = None  # likewise, the regions in which nothing is known, if the dataset has any


def augment(batch: Batch, config: TrainConfig) -> tuple[Tensor, Targets, Targets | None]:
    """Images (B, 3, H, W) in 0..1, channels last, their targets, and their unknown regions."""
    window = place_window(batch, config)
    images = recolour(resample(batch.tiles, window), batch.draws[:, 5:], config)
    unknown = batch.unknown and move_boxes(batch.unknown, batch.tiles.shape, window, min_visible=0)
    return images, move_boxes(batch.targets, batch.tiles.shape, window), unknown


def place_window(batch: Batch, config: TrainConfig) -> Tensor:
    """Affine maps (B, 2, 3) from the window to the canvas, with x and y running from -1 to 1 across either."""
    _, n, _, _, height, width = batch.tiles.shape
    x, y, zoom, turn, flip = batch.draws[:, :5].unbind(dim=1)
    reach = 2 * config.shift if n == 1 else 0.5  # a mosaic looks at where its tiles meet, give or take half a tile
    scale = 1 / n / (1 + config.zoom * zoom)
    angle = math.radians(config.rotation) * turn
    cos, sin = scale * angle.cos(), scale * angle.sin()
    mirror = torch.where((flip + 1) / 2 < (config.flip or 0), -1, 1)
    top = torch.stack([mirror * cos, -sin * height / width, reach * x], dim=1)  # a turn must not shear a rectangle
    bottom = torch.stack([mirror * sin * width / height, cos, reach * y], dim=1)
    return torch.stack([top, bottom], dim=1)


def resample(tiles: Tensor, window: Tensor) -> Tensor:
    """What the window shows, (B, 3, H, W) in 0..255, with PAD beyond the canvas."""
    count, n, _, _, height, width = tiles.shape
    canvas = tiles.permute(0, 3, 1, 4, 2, 5)  # (B, 3, n, H, n, W): sampling a colour at a time is three times as fast
    canvas = canvas.to(torch.float32, memory_format=torch.contiguous_format).sub_(PAD)  # grid_sample pads with 0
    ys, xs = ((torch.arange(side, device=tiles.device) + 0.5) * 2 / side - 1 for side in (height, width))  # centres
    per_x, per_y, centre = window[:, None].unbind(dim=-1)  # each (B, 1, 2)
    grid = (per_x * xs[:, None] + centre).view(count, 1, -1) + per_y.repeat(1, 1, width) * ys[:, None]  # (B, H, W * 2)
    canvas, grid = canvas.view(count, 3, n * height, n * width), grid.view(count, height, width, 2)
    return F.grid_sample(canvas, grid, align_corners=False).add_(PAD)


def move_boxes(targets: Targets, tiles: torch.Size, window: Tensor, min_visible: float = MIN_VISIBLE) -> Targets:
    """Boxes in their tiles' pixels -> the upright boxes around them in the window's pixels."""
    _, n, _, _, height, width = tiles
    images, row, column = targets.images // n**2, targets.images // n % n, targets.images % n
    (x1, x2), (y1, y2) = targets.boxes[:, 0::2].clamp(0, width).T, targets.boxes[:, 1::2].clamp(0, height).T
    in_tile = (x2 - x1) * (y2 - y1) / (targets.boxes[:, 2:] - targets.boxes[:, :2]).prod(dim=1).clamp(min=1e-9)
    a, b, centre_x, c, d, centre_y = window[images].flatten(1).unbind(dim=1)  # each (T,)

    # A box's centre on the canvas, from the window's centre, and its half sides. Then through the inverse map.
    x, half_w = ((x1 + x2) / width + 2 * column) / n - 1 - centre_x, (x2 - x1) / width / n
    y, half_h = ((y1 + y2) / height + 2 * row) / n - 1 - centre_y, (y2 - y1) / height / n
    determinant = (a * d - b * c)[:, None]
    centre = torch.stack([d * x - b * y, a * y - c * x], dim=1) / determinant  # (T, 2)
    half = torch.stack([d.abs() * half_w + b.abs() * half_h, c.abs() * half_w + a.abs() * half_h], dim=1)
    half = half / determinant.abs()

    low, high = (centre - half).clamp(-1, 1), (centre + half).clamp(-1, 1)
    valid = targets.valid & (in_tile * (high - low).prod(dim=1) > min_visible * (2 * half).prod(dim=1))
    corners = torch.stack([low, high], dim=1).add(1).div(2)  # (T, 2, 2) in 0..1
    boxes = torch.stack([corners[..., 0] * width, corners[..., 1] * height], dim=-1).flatten(1)
    return Targets(boxes, targets.labels, images, valid)


def recolour(images: Tensor, draws: Tensor, config: TrainConfig) -> Tensor:
    """(B, 3, H, W) in 0..255 -> the same in 0..1, channels last, with other hue, saturation, exposure and noise."""
    hue, saturation, exposure, noise = draws[:, :, None, None].unbind(dim=1)  # each (B, 1, 1)
    # A colour is its grey plus the rest. Hue turns the rest about the grey axis, and saturation scales it.
    eye = torch.eye(3, device=images.device)
    grey, quarter_turn = torch.full_like(eye, 1 / 3), (eye.roll(1, 0) - eye.roll(-1, 0)) / 3**0.5
    angle = math.radians(config.hue) * hue
    rest = (angle.cos() * (eye - grey) + angle.sin() * quarter_turn) * (1 + config.saturation * saturation)
    matrix = (grey + rest) * (1 + config.exposure * exposure) / 255  # (B, 3, 3)
    pixels = matrix @ images.flatten(2)  # (B, 3, H * W)
    if config.noise:
        pixels += config.noise * noise.abs() * torch.randn_like(pixels)
    return pixels.clamp_(0, 1).view_as(images).contiguous(memory_format=torch.channels_last)
