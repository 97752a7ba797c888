"""Use a box loss in a training loop of your own. Here a tiny network learns to find a bright rectangle."""

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou

from yolo_lite import balanced_eiou_plus_loss  # or ciou_loss, eiou_loss, WiseIoULoss(): all take corners

SIZE = 16


def rectangles(count: int) -> tuple[Tensor, Tensor]:
    """Images (count, SIZE, SIZE), and their boxes (count, 4) as corners in 0..1."""
    boxes = torch.cat([0.4 * torch.rand(count, 2), 0.6 + 0.4 * torch.rand(count, 2)], dim=1)
    x1, y1, x2, y2 = boxes[:, :, None, None].unbind(dim=1)
    x = (torch.arange(SIZE) + 0.5) / SIZE
    y = x[:, None]
    return ((x1 < x) & (x < x2) & (y1 < y) & (y < y2)).float(), boxes


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(SIZE**2, 64), nn.ReLU(), nn.Linear(64, 4), nn.Sigmoid())
    optimiser = torch.optim.Adam(model.parameters(), lr=2e-3)
    for step in range(301):
        images, target = rectangles(64)
        pred = box_convert(model(images), "cxcywh", "xyxy")  # a centre and a size keep x1 <= x2, as the losses need
        loss = balanced_eiou_plus_loss(pred, target, reduction="mean")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 100 == 0:
            print(f"step {step:3}: loss {loss.item():.3f}, IoU {box_iou(pred, target).diagonal().mean().item():.3f}")


if __name__ == "__main__":
    main()
