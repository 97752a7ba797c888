"""BoltNet and Grad-CAM in a plain PyTorch loop, without the rest of this project.

    python examples/boltnet_grad_cam.py [heat.png]

The network learns only whether a synthetic plate has a bolt. Grad-CAM then shows that it knows where the bolt is.
"""

import argparse

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from boltnet import BoltNet, grad_cam

SIDE = 64
PIXELS = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).view(SIDE, SIDE, 2)  # each one's (row, column)


def plates(present: Tensor) -> tuple[Tensor, Tensor]:
    """Noisy plates (N, 3, SIDE, SIDE), with a bright disc where `present` (N,) is 1, and the discs' centres (N, 2)."""
    centres = 8 + (SIDE - 16) * torch.rand(len(present), 2)
    discs = (PIXELS - centres[:, None, None]).norm(dim=-1) < 5  # (N, SIDE, SIDE)
    return 0.4 * torch.rand(len(present), 3, SIDE, SIDE) + 0.6 * (discs * present[:, None, None])[:, None], centres


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", nargs="?", help="a new PNG file: plates above, their heat maps below")
out = parser.parse_args().out

torch.manual_seed(0)
model = BoltNet(num_classes=2, preset="lite")
optimiser = torch.optim.AdamW(model.parameters(), lr=0.002)
labels = torch.tensor([0, 1] * 4)
for _ in range(50):
    optimiser.zero_grad()
    F.cross_entropy(model(plates(labels)[0]), labels).backward()
    optimiser.step()

images, centres = plates(torch.ones(8))
heat = grad_cam(model, images, classes=1, layer="features.2")  # (8, SIDE, SIDE); an earlier layer has a finer grid
if out:
    sheet = torch.cat([torch.cat(list(row), dim=1) for row in (images.mean(dim=1), heat)])
    with open(out, "xb") as file:
        Image.fromarray((255 * sheet).byte().numpy()).save(file, "PNG")
hottest = PIXELS.flatten(0, 1)[heat.flatten(1).argmax(dim=1)]
print(f"Mean distance from the hottest spot to the bolt: {(hottest - centres).norm(dim=1).mean():.1f} pixels")
