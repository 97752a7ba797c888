"""A detector's graph made ready to run, with the plain input and outputs that an exported file has too."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from yolo_lite.blocks import fuse
from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.yolov8 import YOLO

Outputs = tuple[Tensor, Tensor]
FUSED = {nn.SiLU: "swish", nn.ReLU: "relu", nn.Hardswish: "hardswish"}  # by oneDNN's names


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
    native = network.dtype in (torch.float32, fast_dtype(device))  # oneDNN has no kernels for an emulated type
    if device.type == "cpu" and native and can_pack():
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                match list(child.children()) if type(child) is nn.Sequential else []:
                    case [conv] if is_plain(conv):
                        setattr(parent, name, PackedConv(conv, "none"))
                    case [conv, act] if is_plain(conv) and type(act) in FUSED:
                        setattr(parent, name, PackedConv(conv, FUSED[type(act)]))

    def run(images: Tensor) -> Outputs:
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):  # a caller's would round the boxes
            return network(images)

    return run


def is_plain(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def can_pack() -> bool:
    """The operators are private, so a release may drop or change them. One small call tells."""
    if not torch.backends.mkldnn.enabled or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    try:
        PackedConv(nn.Conv2d(1, 1, 1, device="meta").to_empty(device="cpu"), "relu")(torch.zeros(1, 1, 1, 1))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


class PackedConv(nn.Module):
    """A convolution and its activation as one oneDNN kernel, with the weights put in that kernel's layout once.

    `nn.Conv2d` reorders them on every call. These are the operators that `torch.compile` would choose, without its
    minute of compiling.
    """

    def __init__(self, conv: Any, activation: str) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight.data, None if conv.bias is None else conv.bias.data
        self.geometry, self.activation = (conv.padding, conv.stride, conv.dilation, conv.groups), activation

    def forward(self, x: Tensor) -> Tensor:
        operators = torch.ops.mkldnn
        if not self.weight.is_mkldnn:  # the best layout depends on the input's shape; any other shape works too
            self.weight = operators._reorder_convolution_weight(self.weight, *self.geometry, x.shape)
        return operators._convolution_pointwise(x, self.weight, self.bias, *self.geometry, self.activation, [], "")
