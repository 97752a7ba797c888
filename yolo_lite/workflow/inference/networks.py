"""A detector's graph with the plain inputs and outputs that every runtime shares."""

import torch
from torch import Tensor, nn

from yolo_lite.blocks import fuse
from yolo_lite.yolov8 import YOLO


class Deployed(nn.Module):
    """A folded copy of `model`: uint8 RGB (B, 3, H, W) -> float32 corners (B, A, 4) and scores (B, A, C)."""

    def __init__(self, model: YOLO, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self.dtype = fuse(model).to(dtype).requires_grad_(False), dtype
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        predictions = self.model((images.float() / 255).to(self.dtype))
        return predictions.boxes(), predictions.scores()
