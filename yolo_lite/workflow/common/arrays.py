"""Images as Python callers hold them: paths, PIL images, NumPy arrays and tensors."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .errors import UserError
from .images import read_image

ImageLike = str | Path | Image.Image | np.ndarray | Tensor


def as_image(source: ImageLike) -> Tensor:
    """Upright uint8 RGB (3, H, W) on the CPU, with the pixels that `read_image` would give for a file of it.

    An array is (H, W) or (H, W, channels), and a tensor is (H, W) or (channels, H, W). The channels are grey or RGB,
    with or without alpha. Values are uint8, uint16, or floats from 0 to 1.
    """
    if isinstance(source, np.ndarray):
        # PyTorch takes neither negative strides, as in `bgr[..., ::-1]`, nor read-only memory.
        image = torch.from_numpy(np.require(source, requirements=["C", "W"]))
        image = image.permute(2, 0, 1) if image.ndim == 3 else image
    elif isinstance(source, Tensor):
        image = source.detach().cpu()
    else:
        return read_image(source)

    image = image[None] if image.ndim == 2 else image
    if image.ndim != 3 or len(image) > 4 or image.numel() == 0:
        raise UserError(
            f"an image is an array (H, W, channels) or a tensor (channels, H, W) with 1 to 4 channels, "
            f"not a {type(source).__name__} of shape {tuple(source.shape)}"
        )
    image = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    if image.dtype == torch.uint8:
        return image
    if image.dtype == torch.uint16:
        return (image.float() * (255 / 65535)).round().byte()
    if not image.is_floating_point() or not 0 <= image.min() <= image.max() <= 1:
        raise UserError(
            "an image's values are uint8, uint16 or floats from 0 to 1, "
            f"not {source.dtype} from {image.float().min():g} to {image.float().max():g}"
        )
    return (image.float() * 255).round().byte()
