"""Laying one picture over another, and judging whether they then show the same photo.

A warp is a (3, 3) affine matrix. It takes a point (x, y, 1) of the first picture to the same spot in the second, in
`grid_sample`'s coordinates, which run from -1 to 1 along both sides whatever the picture's shape.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


def blur(maps: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of square maps (..., S, S), with `sigma` in pixels."""
    weights = _gaussian(maps.shape[-1], sigma)
    return weights @ maps @ weights.T


def detail(maps: Tensor, fine: float = 0.7, coarse: float = 2.5) -> Tensor:
    """What grey levels (..., S, S) hold between two scales, at an even contrast.

    Exposure drops out, and a faint texture counts as much as the one strong edge that many photos have in common.
    """
    band = blur(maps, fine) - blur(maps, coarse)
    return band * (blur(band**2, coarse) + 0.2).rsqrt()  # + 0.2: rounding noise in a flat area is not blown up


def warped(maps: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """Second pictures (B, S, S) as seen from the first, and a mask (B, S, S) of where they have anything to show."""
    grid = F.affine_grid(warps[:, :2], [len(maps), 1, *maps.shape[1:]], align_corners=False)  # (B, S, S, 2)
    seen = F.grid_sample(maps[:, None], grid, padding_mode="border", align_corners=False)
    return seen[:, 0], torch.maximum(grid[..., 0].abs(), grid[..., 1].abs()) < 1


def refine(first: Tensor, second: Tensor, warps: Tensor, steps: int) -> Tensor:
    """Improve warps (B, 3, 3) between `detail` maps (B, S, S) by inverse compositional Lucas-Kanade steps."""
    count, side, _ = first.shape
    dy, dx = torch.gradient(first, spacing=2 / side, dim=(1, 2))
    # How each pixel changes with each of a warp's six numbers.
    jacobian = (torch.stack([dx, dy], 1).view(count, 2, 1, -1) * _points(side)).flatten(1, 2)  # (B, 6, S * S)
    inverse = torch.linalg.inv(jacobian @ jacobian.mT + torch.eye(6))  # + I: a blank picture has no gradient
    for _ in range(steps):
        seen, inside = warped(second, warps)
        error = ((seen - first) * inside).view(count, -1, 1)
        step = (inverse @ (jacobian @ error)).view(count, 2, 3)
        warps = warps @ (torch.eye(3) - F.pad(step, (0, 0, 0, 1)))  # undoes the step, to first order
    return warps


def correlation(first: Tensor, second: Tensor, inside: Tensor) -> Tensor:
    """Of two `detail` maps (..., S, S), over the pixels `inside` -> (...)."""
    # eps: a blank picture's detail is rounding error, and must not correlate with another's.
    return F.cosine_similarity((first * inside).flatten(-2), (second * inside).flatten(-2), dim=-1, eps=1.0)


def overlap(warps: Tensor) -> Tensor:
    """How much of one picture lies within the other, for whichever has more: (..., 3, 3) -> (...), from 0 to 1.

    A picture is taken as the disc inside it, so that a turn about its centre loses nothing.
    """
    scale = (warps[..., 0, 0] * warps[..., 1, 1] - warps[..., 0, 1] * warps[..., 1, 0]).abs().sqrt()
    # In the second picture, the first is a disc of radius `scale`. For each radius of it that sticks out, the smaller
    # disc loses about 2 / pi of its area.
    sticks_out = warps[..., :2, 2].norm(dim=-1) - (1 - scale).abs()
    return (1 - 2 / torch.pi * sticks_out / scale.clamp(1e-6, 1)).clamp(0, 1)


def compare(first: Tensor, second: Tensor, inside: Tensor) -> tuple[float, float]:
    """How two aligned pictures (S, S) of grey levels agree: their fine detail's correlation, and their worst spot.

    The worst spot is near 0 for a copy and near 1 where one picture shows something that the other does not. That
    tells a copy from a fixed camera's next photo, which correlates just as well.
    """
    inside = blur(F.pad(inside[1:-1, 1:-1].float(), (1, 1, 1, 1)), 1.5) > 0.98  # a turned copy's edge holds its fill
    if not inside.any():
        return 0.0, 1.0
    pair, weight = torch.stack(_same_tones(first, second, inside)) * inside, inside.float()
    # Dividing by the blurred mask keeps what lies outside it from bleeding in. The clamp acts only outside.
    fine, coarse = (blur(pair, sigma) / blur(weight, sigma).clamp(min=1e-3) for sigma in (0.8, 3.0))
    a, b = (fine - coarse) * inside
    difference, energy = blur(torch.stack([(a - b) ** 2, a**2 + b**2]), 2.5)  # (S, S) each, in grey levels squared
    # Noise and compression are everywhere, so the median difference measures them. 8 allows for JPEG's blocks.
    noise = 10 * difference[inside].median() + 8
    even = (energy + 2).rsqrt()  # as in `detail`
    return float(correlation(a * even, b * even, inside)), float((difference / (energy + noise)).max())


def marks(pair: Tensor, warps: Tensor, boxes: list[Tensor], cell: int = 12) -> bool:
    """Whether only one of two grey pictures (2, S, S) shows something in the `boxes` of either, which are `Objects`."""
    seen, inside = warped(pair[1:], warps)
    smooth = F.avg_pool2d(torch.cat([pair[:1], seen, inside]), 3, stride=1)
    a, b, inside = smooth.unfold(1, cell, cell).unfold(2, cell, cell).flatten(3)  # (rows, columns, cell * cell)
    a, b = a - a.mean(2, keepdim=True), b - b.mean(2, keepdim=True)
    busier = torch.maximum(a.var(2), b.var(2)) * (inside.amin(2) > 0.99)
    unexplained = busier * (1 - F.cosine_similarity(a, b, dim=2, eps=1.0) ** 2)  # by any change of tone
    found = unexplained > 0.5 * busier + 4 * unexplained.quantile(0.9) + 15  # noise is everywhere, and a mark is not
    places = (found.nonzero().flip(1) + 0.5) * cell / pair.shape[-1]
    both = places, ((2 * places - 1) @ warps[0, :2, :2].T + warps[0, :2, 2] + 1) / 2  # (n, 2) shares of the sides
    return any(((at[:, None] - b[:, 1:3]).abs() < b[:, 3:] / 2 + 0.01).all(2).any() for at, b in zip(both, boxes))


def is_plain(picture: Tensor) -> bool:
    """Whether most of a picture (S, S) of grey levels is blank, as around a part on a clean background."""
    return bool(blur((blur(picture, 0.8) - blur(picture, 3.0)) ** 2, 2.5).median() < 0.3)


def despeckle(image: Tensor) -> Tensor:
    """Remove salt-and-pepper noise from (C, H, W): a median of three along the rows, then along the columns."""
    image = image.clone()
    for lines in (image, image.mT):
        before, after = lines[..., :-2], lines[..., 2:]
        lines[..., 1:-1] = lines[..., 1:-1].clamp(before.minimum(after), before.maximum(after))
    return image


def _same_tones(first: Tensor, second: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """Give one picture the other's histogram, which undoes any change of exposure, gamma or contrast.

    The one that is clipped more lends its histogram, since clipping can be repeated but not undone.
    """
    levels = [picture.round().long() for picture in (first, second)]
    counts = [torch.bincount(level[inside], minlength=256) for level in levels]
    clipped = [count[:3].sum() + count[-3:].sum() for count in counts]
    lender = int(clipped[1] > clipped[0])
    ranks = counts[1 - lender].cumsum(0) - counts[1 - lender] // 2
    table = torch.searchsorted(counts[lender].cumsum(0), ranks).float()
    return (first, second)[lender], table[levels[1 - lender]]


@lru_cache(maxsize=32)
def _gaussian(side: int, sigma: float) -> Tensor:
    """A blur along one axis as an (S, S) matrix, which at these sizes is faster than a convolution."""
    distance = torch.arange(side) - torch.arange(side)[:, None]
    weights = torch.exp(-0.5 * (distance / sigma) ** 2) * (distance.abs() <= 4 * sigma)  # the tail's denormals are slow
    return weights / weights.sum(1, keepdim=True)


@lru_cache(maxsize=8)
def _points(side: int) -> Tensor:
    """Every pixel's centre as a column (x, y, 1): (3, S * S)."""
    centres = (torch.arange(side) + 0.5) * 2 / side - 1
    return torch.stack([centres.repeat(side), centres.repeat_interleave(side), torch.ones(side * side)])
