"""Folded convolutions as single oneDNN kernels, for a network that a CPU runs many times and never trains."""

from typing import Any

import torch
from torch import Tensor, nn

from .hardware import fast_dtype

FUSED = {nn.SiLU: "swish", nn.ReLU: "relu", nn.Hardswish: "hardswish"}  # by oneDNN's names


def pack(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Where `device` has the kernels, replace each of a folded network's convolutions by a `PackedConv` in `dtype`."""
    native = dtype in (torch.float32, fast_dtype(device))  # oneDNN has no kernels for an emulated type
    if device.type == "cpu" and native and can_pack():
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                match list(child.children()) if type(child) is nn.Sequential else []:
                    case [conv] if is_plain(conv):
                        setattr(parent, name, PackedConv(conv.to(dtype), "none"))
                    case [conv, act] if is_plain(conv) and type(act) in FUSED:
                        setattr(parent, name, PackedConv(conv.to(dtype), FUSED[type(act)]))


def is_plain(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def can_pack() -> bool:
    """The operators are private, so a release may drop or change them. One small call tells."""
    if not torch.backends.mkldnn.enabled or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    try:
        with torch.random.fork_rng([]):  # spares the caller's random numbers
            PackedConv(nn.Conv2d(1, 1, 1, device="cpu"), "relu")(torch.zeros(1, 1, 1, 1, device="cpu"))
    except AttributeError, RuntimeError, TypeError:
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
        operators, weight = torch.ops.mkldnn, self.weight  # read once, since another thread may replace it
        x = x.to(weight.dtype)  # autocast does not know these operators
        if not weight.is_mkldnn:  # the best layout depends on the input's shape; any other shape works too
            self.weight = weight = operators._reorder_convolution_weight(weight, *self.geometry, x.shape)
        return operators._convolution_pointwise(x, weight, self.bias, *self.geometry, self.activation, [], "")
