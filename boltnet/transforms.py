"""What is done to an image before BoltNet sees it: Eq. 1 to 8 of its paper. This file imports only torch.

Nothing here is random. Each image of a batch is changed by its own amounts, which the caller draws.
"""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Transforms(nn.Module):
    """The augmentations, for outputs of S = `size` pixels a side. As a module, it keeps its constants on the device."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.centres = nn.Buffer((torch.arange(size) + 0.5) / size)  # of the output's pixels, in 0..1
        self.to_grey = nn.Buffer(torch.tensor([0.299, 0.587, 0.114]).repeat(3, 1))  # Eq. 7
        self.identity = nn.Buffer(torch.eye(3))
        self.cross = nn.Buffer(torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3))  # with the grey axis

    def warp(self, images: Tensor, angle: Tensor, stretch: Tensor, shift: Tensor) -> Tensor:
        """Rotation, zoom, shift and the centre crop in one resampling: uint8 (N, F, F, 3) -> (N, 3, S, S) in 0..1.

        `angle` (N,) is in radians, anticlockwise. `stretch` and `shift` are (N, 2), along x and y. A stretch above 1
        shows more of the image, and one of -1 is a flip (Eq. 1, 2). A shift is a share of the image's side.
        """
        cos, sin = angle.cos(), angle.sin()
        rotation = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)  # Eq. 4
        matrix = rotation * stretch[:, None]  # output (x, y) -> input (x, y)
        steps = (2 * self.centres - 1)[:, None] * self.size / images.shape[1]  # (S, 1), where the image spans -1..1
        along_x = steps * matrix[:, None, :, 0] + 2 * shift[:, None]  # (N, S, 2)
        along_y = steps * matrix[:, None, :, 1]
        grid = along_x.flatten(1)[:, None] + along_y.repeat(1, 1, self.size)  # (N, S, S * 2)
        pixels = images.permute(0, 3, 1, 2).float()
        return F.grid_sample(pixels, grid.unflatten(2, (-1, 2)), align_corners=False).div_(255)  # Eq. 3; black outside

    def recolour(self, images: Tensor, autocontrast: Tensor, hue: Tensor, light: Tensor) -> Tensor:
        """Autocontrast, hue and light as one affine map of RGB: (N, 3, S, S) -> (N, S, S, 3) in 0..1.

        `autocontrast` (N,) is boolean, and `hue` (N,) is in radians. `light` (3, N) holds the factors of brightness,
        contrast and saturation. A saturation of 0 is grey (Eq. 7).
        """
        pixels = images.flatten(2)  # (N, 3, S * S)
        low, high = pixels.amin(dim=2, keepdim=True), pixels.amax(dim=2, keepdim=True)  # (N, 3, 1)
        stretched = autocontrast[:, None, None] & (high > low)  # a flat channel has nothing to stretch
        gain = torch.where(stretched, 1 / (high - low), 1)  # Eq. 5
        offset = torch.where(stretched, -low * gain, 0)

        cos, sin = hue.cos()[:, None, None], hue.sin()[:, None, None]
        turn = cos * self.identity + sin * self.cross + (1 - cos) / 3  # Rodrigues' formula
        brightness, contrast, saturation = light[:, :, None, None]
        mix = brightness * contrast * self.to_grey.lerp(self.identity, saturation) @ turn  # (N, 3, 3)
        offset = mix @ offset + brightness * (1 - contrast) / 2  # contrast pivots on middle grey
        mixed = torch.baddbmm(offset.mT, pixels.mT, (mix * gain.mT).mT)  # (N, S * S, 3)
        return mixed.clamp_(0, 1).view(-1, self.size, self.size, 3)

    def erase(self, images: Tensor, start: Tensor, sides: Tensor, noise: Tensor) -> Tensor:
        """Fill a rectangle of each image (N, S, S, 3) from `noise` (S, S, 3).

        `start` (2, N) is its top and left, and `sides` (2, N) its height and width, as shares of the image's side.
        """
        rows, columns = (start[..., None] <= self.centres) & (self.centres < (start + sides)[..., None])  # (N, S) each
        inside = rows[:, :, None] & columns.repeat_interleave(3, dim=1)[:, None]  # (N, S, S * 3)
        return torch.where(inside.view_as(images), noise, images)  # Eq. 8


class Normalise(nn.Module):
    """Eq. 6 for each channel of (N, 3, H, W). As a layer, it is saved and exported with the weights."""

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.tensor(mean)), nn.Buffer(torch.tensor(deviation))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean[:, None, None]) / self.deviation[:, None, None]


def mean_and_deviation(batches: Iterable[Tensor]) -> tuple[list[float], list[float]]:
    """What `Normalise` takes: each channel's, over batches (N, 3, H, W) of one image size, in 0..1."""
    moments, count = torch.zeros(2, 3, dtype=torch.float64), 0
    for batch in batches:
        pixels = batch.contiguous()
        moments += torch.stack([pixels.mean(dim=(2, 3)), pixels.square().mean(dim=(2, 3))]).sum(dim=1)
        count += len(batch)
    mean, square = moments / count
    deviation = (square - mean**2).clamp(min=1 / 255**2).sqrt()  # one level at least, even if a channel is flat
    return mean.tolist(), deviation.tolist()
