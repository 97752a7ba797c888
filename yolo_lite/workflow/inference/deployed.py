"""A detector's graph made ready to run, with the plain input and outputs that an exported file has too."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from yolo_lite.blocks import fuse
from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.workflow.common.packing import pack
from yolo_lite.yolov8 import YOLO

Outputs = tuple[Tensor, Tensor]


class Deployed(nn.Module):
    """A folded copy of `model` that computes in `dtype`.

    uint8 RGB (B, H, W, 3) -> every cell's corners in pixels (B, A, 4) and scores (B, A, C), both always float32.
    """

    def __init__(self, model: YOLO, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self.dtype = fuse(model).to(dtype).requires_grad_(False), dtype
        self.eval()

    def forward(self, images: Tensor) -> Outputs:
        predictions = self.model(images.float().mul_(1 / 255).to(self.dtype).permute(0, 3, 1, 2))
        return predictions.boxes(), predictions.scores()


def fastest(model: YOLO, device: torch.device, dtype: torch.dtype | None = None) -> Callable[[Tensor], Outputs]:
    """`Deployed` on `device`, in its best layout and, unless `dtype` is given, its best precision."""
    network = Deployed(model, dtype or fast_dtype(device))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    pack(network, device, network.dtype)

    def run(images: Tensor) -> Outputs:
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):  # a caller's would round the boxes
            return network(images)

    return run
