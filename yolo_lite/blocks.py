"""The building blocks of YOLOv8n, its teacher and its student, and `fuse`, which folds them for inference.

This file imports only torch, so it can be copied alone. Every block maps (B, C_in, H, W) to (B, C_out, H, W),
with H and W divided by the stride where there is one. Figure numbers are those of the fastener paper,
"Lightweight Algorithm for Rail Fastener Status Detection Based on YOLOv8n", Electronics 2024, 13(17), 3399.
"""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def batch_norm(channels: int) -> nn.BatchNorm2d:
    """BatchNorm with YOLOv8's constants."""
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "hardswish": nn.Hardswish}


def with_activation[Model: nn.Module](model: Model, name: str) -> Model:
    """`model`, in which every block's `act` is now one of `ACTIVATIONS`. Blocks start with SiLU."""
    for block in list(model.modules()):
        if isinstance(block, Conv | RepConv | HetUnit):
            block.add_module("act", ACTIVATIONS[name](inplace=name == "relu"))  # only ReLU's slope needs no input
    return model


# YOLOv8


class Conv(nn.Module):
    """A bias-free convolution with "same" padding, BatchNorm and an activation."""

    def __init__(self, c_in: int, c_out: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c_in, c_out, kernel, stride, padding=(kernel - 1) // 2, bias=False)
        self.norm, self.act = batch_norm(c_out), nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))

    def folded(self) -> nn.Module:
        return plain_conv(*fold_norm(self.conv.weight, self.norm), self.conv.stride[0], self.act)


class Bottleneck(nn.Module):
    """Two layers in a row, with or without the input added back."""

    def __init__(self, first: nn.Module, second: nn.Module, residual: bool) -> None:
        super().__init__()
        self.first, self.second, self.residual = first, second, residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return x + y if self.residual else y


class C2f(nn.Module):
    """Split in halves, run `n` blocks in a chain from the second, and merge both halves and every block's output.

    `block` makes one block for a given width. The default is a bottleneck of two 3x3 Convs.
    """

    def __init__(
        self, c_in: int, c_out: int, n: int = 1, residual: bool = False, block: Callable[[int], nn.Module] | None = None
    ) -> None:
        super().__init__()
        half = c_out // 2
        block = block or (lambda c: Bottleneck(Conv(c, c, 3), Conv(c, c, 3), residual))
        self.split = Conv(c_in, 2 * half)
        self.blocks = nn.ModuleList(block(half) for _ in range(n))
        self.merge = Conv((2 + n) * half, c_out)

    def forward(self, x: Tensor) -> Tensor:
        maps = list(self.split(x).chunk(2, dim=1))  # 2 x (B, half, H, W)
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return self.merge(torch.cat(maps, dim=1))  # from (B, (2 + n) * half, H, W)


class SPPF(nn.Module):
    """Spatial pyramid pooling: three chained 5x5 max-pools see 5, 9 and 13 cells."""

    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.reduce = Conv(c_in, c_in // 2)
        self.merge = Conv(4 * (c_in // 2), c_out)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.reduce(x)]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(maps, dim=1))


# The teacher's blocks


class GRN(nn.Module):
    """Global response normalisation (Woo et al. 2023), on channels-last maps: (B, H, W, C) -> (B, H, W, C)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(channels))
        self.beta = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        # The norm overflows float16. vector_norm's gradient at zero is 0, where sqrt(sum(x^2))'s is NaN.
        wide = torch.promote_types(x.dtype, torch.float32)
        norm = torch.linalg.vector_norm(x.to(wide), dim=(1, 2), keepdim=True)  # (B, 1, 1, C)
        response = norm / (norm.mean(dim=-1, keepdim=True) + 1e-6)
        return x * (self.gamma * response + 1).to(x.dtype) + self.beta.to(x.dtype)  # gamma x response + beta + x


class ConvNeXtV2Block(nn.Module):
    """Figure 3 (Woo et al. 2023). In training, `drop_path` is the chance that an image skips the block."""

    def __init__(self, channels: int, drop_path: float = 0.0) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels, eps=1e-6)
        self.expand = nn.Linear(channels, 4 * channels)
        self.grn = GRN(4 * channels)
        self.project = nn.Linear(4 * channels, channels)
        self.drop_path = drop_path

    def forward(self, x: Tensor) -> Tensor:
        y = self.depthwise(x).permute(0, 2, 3, 1)  # (B, H, W, C)
        y = self.project(self.grn(F.gelu(self.expand(self.norm(y))))).permute(0, 3, 1, 2)  # (B, C, H, W)
        if self.training and self.drop_path:
            y = y * F.dropout(y.new_ones(y.shape[0], 1, 1, 1), self.drop_path)
        return x + y


class RepConv(nn.Module):
    """Figure 5 (Ding et al. 2021): three branches while training, one 3x3 convolution once folded."""

    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        self.conv3, self.norm3 = nn.Conv2d(c_in, c_out, 3, stride, padding=1, bias=False), batch_norm(c_out)
        self.conv1, self.norm1 = nn.Conv2d(c_in, c_out, 1, stride, bias=False), batch_norm(c_out)
        self.identity = batch_norm(c_out) if c_in == c_out and stride == 1 else None
        self.act = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm3(self.conv3(x)) + self.norm1(self.conv1(x))
        return self.act(y if self.identity is None else y + self.identity(x))

    def folded(self) -> nn.Module:
        """Write every branch as a 3x3 kernel and a bias. Convolution is linear, so they add."""
        branches = [fold_norm(self.conv3.weight, self.norm3), fold_norm(as_3x3(self.conv1.weight), self.norm1)]
        if self.identity is not None:
            eye = torch.eye(self.conv3.in_channels).to(self.conv3.weight)
            branches.append(fold_norm(as_3x3(eye[:, :, None, None]), self.identity))
        kernel, bias = (torch.stack(parts).sum(dim=0) for parts in zip(*branches))
        return plain_conv(kernel, bias, self.conv3.stride[0], self.act)


class RCS(nn.Module):
    """A RepConv on the second half of the channels, then a shuffle that interleaves the halves."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        if channels % 2:
            raise ValueError(f"RCS splits its channels in halves, and {channels} is odd")
        self.conv = RepConv(channels // 2, channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, dim=1)
        halves = [half.permute(0, 2, 3, 1) for half in (kept, self.conv(changed))]  # 2 x (B, H, W, C / 2)
        return torch.stack(halves, dim=-1).flatten(3).permute(0, 3, 1, 2)  # channels k0, c0, k1, c1, ...


class RCSOSA(nn.Module):
    """Figure 4 (Kang et al. 2023): two RCS in a chain, with all three depths aggregated in one shot."""

    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        half = c_out // 2
        self.reduce = RepConv(c_in, half)
        self.first, self.second = RCS(half), RCS(half)
        self.merge = RepConv(3 * half, c_out)

    def forward(self, x: Tensor) -> Tensor:
        a = self.reduce(x)
        b = self.first(a)
        c = self.second(b)
        return self.merge(torch.cat([a, b, c], dim=1))


class BepUnit(nn.Module):
    """Figure 6 (Weng et al. 2023): two RepConvs, plus the input times a learnt scalar."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = RepConv(channels, channels), RepConv(channels, channels)
        self.alpha = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x)) + self.alpha.to(x.dtype) * x


class RepBlock(nn.Sequential):
    """Figure 6: `n` Bep units in a chain."""

    def __init__(self, channels: int, n: int = 1) -> None:
        super().__init__(*(BepUnit(channels) for _ in range(n)))


class CrossStage(nn.Module):
    """Two 1x1 Convs to half width, `body` after one of them, and a 1x1 Conv of both."""

    def __init__(self, c_in: int, c_out: int, body: nn.Module) -> None:
        super().__init__()
        half = c_out // 2
        self.entry, self.body, self.bypass = Conv(c_in, half), body, Conv(c_in, half)
        self.merge = Conv(2 * half, c_out)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.body(self.entry(x)), self.bypass(x)], dim=1))


class EfficientRep(CrossStage):
    """An Efficient Rep stage (BepC3): a cross stage around a RepBlock of `n` Bep units."""

    def __init__(self, c_in: int, c_out: int, n: int = 1) -> None:
        super().__init__(c_in, c_out, RepBlock(c_out // 2, n))


# The student's blocks


class HetConv(nn.Module):
    """Figure 8 (Singh et al. 2019): 3x3 kernels on 1/p of the input channels and 1x1 kernels on the others.

    Filter j has its 3x3 kernels on the channels c with c = j (mod p). Only the real weights are stored, but they
    run as one dense 3x3 convolution with zeros: a grouped 3x3 plus a 1x1 is hardly faster on a single image.
    """

    order: Tensor

    def __init__(self, c_in: int, c_out: int, p: int = 4) -> None:
        super().__init__()
        if c_in % p:
            raise ValueError(f"HetConv needs input channels in multiples of p = {p}, not {c_in}")
        share = c_in // p
        bound = (9 * share + c_in - share) ** -0.5  # nn.Conv2d's initial range, for this fan-in
        self.spatial = nn.Parameter(torch.empty(c_out, share, 3, 3).uniform_(-bound, bound))
        self.pointwise = nn.Parameter(torch.empty(c_out, c_in - share, 1, 1).uniform_(-bound, bound))
        is_pointwise = (torch.arange(c_in) - torch.arange(c_out)[:, None]) % p != 0  # (C_out, C_in)
        channel_of_kernel = is_pointwise.int().argsort(dim=1, stable=True)  # each filter's 3x3 channels come first
        self.register_buffer("order", channel_of_kernel.argsort(dim=1), persistent=False)

    def dense_kernel(self) -> Tensor:
        """The same filters as an ordinary kernel, (C_out, C_in, 3, 3)."""
        kernels = torch.cat([self.spatial, as_3x3(self.pointwise)], dim=1)
        return kernels.gather(1, self.order[:, :, None, None].expand_as(kernels))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.dense_kernel(), padding=1)


class HetUnit(nn.Module):
    """A Conv whose convolution is a HetConv."""

    def __init__(self, channels: int, p: int) -> None:
        super().__init__()
        self.conv, self.norm, self.act = HetConv(channels, channels, p), batch_norm(channels), nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))

    def folded(self) -> nn.Module:
        return plain_conv(*fold_norm(self.conv.dense_kernel(), self.norm), 1, self.act)


class C2fHet(C2f):
    """Figure 9: a C2f whose bottlenecks use HetConv for both convolutions."""

    def __init__(self, c_in: int, c_out: int, n: int = 1, residual: bool = False, p: int = 4) -> None:
        super().__init__(c_in, c_out, n, block=lambda c: Bottleneck(HetUnit(c, p), HetUnit(c, p), residual))


# Folding


@torch.no_grad()
def fuse[Model: nn.Module](model: Model) -> Model:
    """A copy of `model` for inference, with BatchNorms and branches folded into plain convolutions.

    It computes what `model.eval()` does. Any module with a `folded` method is replaced by what that returns.
    """

    def fold(module: nn.Module) -> nn.Module:
        if callable(folded := getattr(module, "folded", None)):
            return folded()
        for name, child in module.named_children():
            setattr(module, name, fold(child))
        return module

    return fold(copy.deepcopy(model)).eval()  # type: ignore[return-value]


def fold_norm(kernel: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The kernel and bias of norm(conv(x)) = gamma (kernel * x - mean) / sqrt(var + eps) + beta."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()  # (C_out,)
    return kernel * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def as_3x3(kernel: Tensor) -> Tensor:
    """A 1x1 kernel as the centre of a 3x3 one."""
    return F.pad(kernel, (1, 1, 1, 1))


def plain_conv(kernel: Tensor, bias: Tensor, stride: int, act: nn.Module) -> nn.Sequential:
    """A convolution with these weights and "same" padding, then `act`."""
    c_out, c_in, size, _ = kernel.shape
    with torch.random.fork_rng([]):  # its first weights must not use up the caller's random numbers
        conv = nn.Conv2d(c_in, c_out, size, stride, padding=(size - 1) // 2, device="cpu")
    conv.weight, conv.bias = nn.Parameter(kernel), nn.Parameter(bias)
    return nn.Sequential(conv, act)
