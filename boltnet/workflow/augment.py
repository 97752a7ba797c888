"""The paper's augmentation (its section 3.2) and a little more, on whole batches on the training device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Augmentation


class Augment(nn.Module):
    """Framed images, uint8 (N, F, F, 3) -> float (N, 3, size, size) in 0..1, each changed at random.

    With every setting at 0 it gives the centre crop that evaluation uses. It draws on the device's default generator.
    """

    def __init__(self, settings: Augmentation, size: int) -> None:
        super().__init__()
        self.settings, self.size = settings, size
        self.centres = nn.Buffer((torch.arange(size) + 0.5) / size)  # of the output's pixels, in 0..1
        self.to_grey = nn.Buffer(torch.tensor([0.299, 0.587, 0.114]).repeat(3, 1))  # Eq. 7
        self.identity = nn.Buffer(torch.eye(3))
        self.cross = nn.Buffer(torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3))  # with the grey axis

    def forward(self, images: Tensor) -> Tensor:
        return self.erase(self.recolour(self.warp(images))).permute(0, 3, 1, 2)

    def warp(self, images: Tensor) -> Tensor:
        """Crop, flips (Eq. 1, 2), rotation (Eq. 3, 4), zoom and shift in one resampling -> (N, 3, S, S) in 0..1."""
        n, frame, s = len(images), images.shape[1], self.settings
        angle = self.spread(math.radians(s.degrees), n)
        cos, sin = angle.cos(), angle.sin()
        stretch = self.spread(s.zoom, n, 1, 2).exp() * torch.where(self.chance(s.flip, n, 1, 2), -1, 1)
        matrix = torch.stack([cos, -sin, sin, cos], dim=1).view(n, 2, 2) * stretch  # output (x, y) -> input (x, y)
        steps = (2 * self.centres - 1)[:, None] * self.size / frame  # (S, 1), where the frame spans -1..1
        along_x = steps * matrix[:, None, :, 0] + self.spread(2 * s.shift, n, 1, 2)  # (N, S, 2)
        along_y = steps * matrix[:, None, :, 1]
        grid = along_x.flatten(1)[:, None] + along_y.repeat(1, 1, self.size)  # (N, S, S * 2)
        pixels = images.permute(0, 3, 1, 2).float()
        return F.grid_sample(pixels, grid.unflatten(2, (-1, 2)), align_corners=False).div_(255)  # black outside

    def recolour(self, images: Tensor) -> Tensor:
        """Autocontrast, hue, saturation, grey and light as one affine map of RGB: (N, 3, S, S) -> (N, S, S, 3)."""
        n, s, pixels = len(images), self.settings, images.flatten(2)  # (N, 3, S * S)
        low, high = pixels.amin(dim=2, keepdim=True), pixels.amax(dim=2, keepdim=True)  # (N, 3, 1)
        stretched = self.chance(s.autocontrast, n, 1, 1) & (high > low)  # a flat channel has nothing to stretch
        gain = torch.where(stretched, 1 / (high - low), 1)  # Eq. 5
        offset = torch.where(stretched, -low * gain, 0)

        brightness, contrast, saturation = self.spread(s.light, 3, n, 1, 1).exp()
        saturation = saturation * ~self.chance(s.grey, n, 1, 1)  # Eq. 7
        hue = self.spread(math.radians(s.hue), n, 1, 1)
        turn = hue.cos() * self.identity + hue.sin() * self.cross + (1 - hue.cos()) / 3  # Rodrigues' formula
        mix = brightness * contrast * self.to_grey.lerp(self.identity, saturation) @ turn  # (N, 3, 3)
        offset = mix @ offset + brightness * (1 - contrast) / 2  # contrast pivots on middle grey
        mixed = torch.baddbmm(offset.mT, pixels.mT, (mix * gain.mT).mT)  # (N, S * S, 3)
        return mixed.clamp_(0, 1).view(n, self.size, self.size, 3)

    def erase(self, images: Tensor) -> Tensor:
        """Eq. 8 on (N, S, S, 3), with torchvision's ranges: 2% to 33% of the area, and sides up to 3.3 to 1."""
        n = len(images)
        area, aspect = 0.02 + 0.31 * self.uniform(n, 1), self.spread(math.log(3.3), n, 1).exp()
        sides = torch.stack([area * aspect, area / aspect]).sqrt().clamp(max=1)  # (2, N, 1), shares of the image's
        start = (1 - sides) * self.uniform(2, n, 1)
        rows, columns = (start <= self.centres) & (self.centres < start + sides)  # (N, S) each
        rows = rows & self.chance(self.settings.erase, n, 1)
        inside = rows[:, :, None] & columns.repeat_interleave(3, dim=1)[:, None]  # (N, S, S * 3)
        # One sheet of noise serves the batch: drawing one for each image would take longer than all the rest.
        return torch.where(inside.view_as(images), self.uniform(self.size, self.size, 3), images)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.centres.device)

    def spread(self, limit: float, *shape: int) -> Tensor:
        return (2 * self.uniform(*shape) - 1) * limit

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(*shape) < probability
