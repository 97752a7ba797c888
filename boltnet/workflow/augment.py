"""The paper's augmentation (its section 3.2) and a little more: how much of each transform an image gets."""

import math

import torch
from torch import Tensor, nn

from boltnet.transforms import Transforms

from .config import Augmentation


class Augment(nn.Module):
    """Framed images, uint8 (N, F, F, 3) -> float (N, 3, size, size) in 0..1, each changed at random.

    With every setting at 0 it gives the centre crop that evaluation uses. It draws on the device's default generator.
    """

    def __init__(self, settings: Augmentation, size: int) -> None:
        super().__init__()
        self.settings, self.transforms = settings, Transforms(size)

    def forward(self, images: Tensor) -> Tensor:
        n, s = len(images), self.settings
        assert s.flip is not None and s.degrees is not None, "the settings must be completed"
        angle = self.spread(math.radians(s.degrees), n)
        stretch = self.spread(s.zoom, n, 2).exp() * torch.where(self.chance(s.flip, n, 2), -1, 1)
        images = self.transforms.warp(images, angle, stretch, self.spread(s.shift, n, 2))

        autocontrast, light = self.chance(s.autocontrast, n), self.spread(s.light, 3, n).exp()
        light[2] *= ~self.chance(s.grey, n)
        images = self.transforms.recolour(images, autocontrast, self.spread(math.radians(s.hue), n), light)

        # torchvision's ranges: 2% to 33% of the area, and sides up to 3.3 to 1.
        area, aspect = 0.02 + 0.31 * self.uniform(n), self.spread(math.log(3.3), n).exp()
        sides = torch.stack([area * aspect, area / aspect]).sqrt().clamp(max=1)
        start, sides = (1 - sides) * self.uniform(2, n), sides * self.chance(s.erase, n)
        # One sheet of noise serves the batch: drawing one for each image would take longer than all the rest.
        return self.transforms.erase(images, start, sides, self.uniform(*images.shape[1:])).permute(0, 3, 1, 2)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.transforms.centres.device)

    def spread(self, limit: float, *shape: int) -> Tensor:
        return (2 * self.uniform(*shape) - 1) * limit

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(*shape) < probability
