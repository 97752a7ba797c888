"""A detector's graph made ready to run, with the plain input and outputs that an exported file has too."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from yolo_lite.blocks import fuse
from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.workflow.common.packing import pack
from yolo_lite.yolov8 import YOLO, Predictions, decode_boxes

Outputs = tuple[Tensor, Tensor]
Network = Callable[[Tensor, float], Sequence[Tensor]]  # images, and the lowest score that matters -> `Outputs`


class Deployed(nn.Module):
    """A folded copy of `model` that computes in `dtype`.

    uint8 RGB (B, H, W, 3) -> every cell's corners in pixels (B, A, 4) and scores (B, A, C), both always float32.
    """

    def __init__(self, model: YOLO, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self.dtype = fuse(model).to(dtype).requires_grad_(False), dtype
        self.eval()

    def predict(self, images: Tensor) -> Predictions:
        return self.model(images.float().mul_(1 / 255).to(self.dtype).permute(0, 3, 1, 2))

    def forward(self, images: Tensor) -> Outputs:
        predictions = self.predict(images)
        return predictions.boxes(), predictions.scores()


def fastest(model: YOLO, device: torch.device, dtype: torch.dtype | None = None) -> Network:
    """`Deployed` on `device`, in its best layout and, unless `dtype` is given, its best precision.

    Only the cells with a score from `conf` up get their box. Decoding all would take a tenth of a small network's time.
    """
    network = Deployed(model, dtype or fast_dtype(device))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    pack(network, device, network.dtype)

    def run(images: Tensor, conf: float = 0.0) -> Outputs:
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):  # a caller's would round the boxes
            box_logits, _, centres, strides = predictions = network.predict(images)
            scores = predictions.scores()
            image, cell = (scores.amax(dim=-1) >= conf).nonzero(as_tuple=True)
            boxes = scores.new_zeros(*scores.shape[:2], 4)
            boxes[image, cell] = decode_boxes(box_logits[image, cell], centres[cell], strides[cell])
            return boxes, scores

    return run
