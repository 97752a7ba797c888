"""A detector's graph made ready to run, with the plain input and outputs that an exported file has too."""

import torch
from torch import Tensor, nn

from yolo_lite.blocks import fuse
from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.yolov8 import YOLO


class Deployed(nn.Module):
    """A folded copy of `model` that computes in `dtype`.

    uint8 RGB (B, H, W, 3) -> every cell's corners in pixels (B, A, 4) and scores (B, A, C), both always float32.
    """

    def __init__(self, model: YOLO, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self.dtype = fuse(model).to(dtype).requires_grad_(False), dtype
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        predictions = self.model((images.to(self.dtype) * (1 / 255)).permute(0, 3, 1, 2))
        return predictions.boxes(), predictions.scores()


def fastest(model: YOLO, device: torch.device, dtype: torch.dtype | None = None) -> Deployed:
    """`Deployed` on `device`, in its best layout and, unless `dtype` is given, its best precision."""
    network = Deployed(model, dtype or fast_dtype(device))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    native = network.dtype in (torch.float32, fast_dtype(device))  # oneDNN has no kernels for an emulated type
    if device.type == "cpu" and x86 and native and torch.backends.mkldnn.is_available():
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Sequential) and [type(layer) for layer in child] == [nn.Conv2d, nn.SiLU]:
                    setattr(parent, name, PackedConvSiLU(next(child.children())))  # type: ignore[arg-type]
    return network


class PackedConvSiLU(nn.Module):
    """A convolution and its SiLU as one oneDNN kernel, with the weights put in that kernel's layout once.

    `nn.Conv2d` reorders them on every call. These are the operators that `torch.compile` would choose, without its
    minute of compiling.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight.data, None if conv.bias is None else conv.bias.data
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups

    def forward(self, x: Tensor) -> Tensor:
        if not self.weight.is_mkldnn:  # the best layout depends on the input's shape; any other shape works too
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, x.shape)
        return torch.ops.mkldnn._convolution_pointwise(x, self.weight, self.bias, *self.geometry, "swish", [], "")
