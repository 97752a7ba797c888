"""Turn what a layer gives into (N, C, H, W) maps: convolutions give those, Swin channels last, and a ViT tokens."""

from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor

from .tap import tensors_in

Layout = Literal["NCHW", "NHWC", "NLC"] | Callable[[Tensor], Tensor]  # or your own way to (N, C, H, W)
Size = tuple[int, int]  # (height, width)
MAX_PREFIX = 16  # class and register tokens. With more left over, the grid is likelier to be wrong.


def image_size(arguments: Any) -> Size | None:
    """That of the first image or batch of images among a call's arguments."""
    sizes = [(x.shape[-2], x.shape[-1]) for x in tensors_in(arguments).values() if x.ndim >= 3]
    return sizes[0] if sizes else None


def guess_layout(x: Tensor, image: Size | None) -> Layout:
    """Tokens if `x` has three axes. Channels last if only that reading gives it the image's proportions."""
    if x.ndim == 3:
        return "NLC"
    if x.ndim == 4 and image and in_proportion(x.shape[1], x.shape[2], image):
        return "NCHW" if in_proportion(x.shape[2], x.shape[3], image) else "NHWC"
    return "NCHW"


def in_proportion(rows: int, columns: int, image: Size) -> bool:
    height, width = image
    return abs(rows * width - columns * height) < max(height, width)  # to within a cell, since strides round


def as_maps(x: Tensor, layout: Layout, image: Size | None, name: str) -> Tensor:
    """`x`, the output of the tap `name`, as (N, C, H, W)."""
    if callable(layout):
        x = layout(x)
    elif layout == "NHWC" and x.ndim == 4:
        x = x.permute(0, 3, 1, 2)
    elif layout == "NLC" and x.ndim == 3 and image and (grid := patch_grid(x.shape[1], image)):
        x = x[:, -grid[0] * grid[1] :].mT.unflatten(2, grid)  # the prefix tokens have no place in the image
    elif layout != "NCHW":
        raise ValueError(
            f"{name} gives {tuple(x.shape)}, which cannot be read as {layout} for an image of {image}. "
            "As student_layout or teacher_layout, give a function that makes (N, C, H, W) maps of it"
        )
    if x.ndim != 4:
        raise ValueError(f"{name} must give feature maps or tokens, not {tuple(x.shape)}. Compare it as logits")
    return x


def patch_grid(tokens: int, image: Size) -> Size | None:
    """The rows and columns of the square patches that tile the image and use up all tokens but a few."""
    height, width = image
    for side in range(1, min(height, width) + 1):
        if height % side == width % side == 0 and 0 <= tokens - (height // side) * (width // side) <= MAX_PREFIX:
            return height // side, width // side
    return None
