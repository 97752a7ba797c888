"""Images as Python callers hold them: paths, PIL images, NumPy arrays and tensors."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .bit_depth import to_8_bits
from .errors import UserError
from .images import read_image

ImageLike = str | Path | Image.Image | np.ndarray | Tensor


def as_image(source: ImageLike) -> Tensor:
    """Upright uint8 RGB (3, H, W) on the CPU, with the pixels that `read_image` would give for a file of it.

    An array is (H, W) or (H, W, channels), and a tensor is (H, W) or (channels, H, W). The channels are grey or RGB,
    with or without alpha. Values are uint8, uint16, or floats from 0 to 1.
    """
    if isinstance(source, Tensor):
        tensor = source.detach().cpu()
        values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()  # NumPy has no bfloat16
        values = values.transpose(1, 2, 0) if values.ndim == 3 else values
    elif isinstance(source, np.ndarray):
        values = source
    else:
        return read_image(source)

    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] > 4 or values.size == 0:
        raise UserError(
            f"an image is an array (H, W, channels) or a tensor (channels, H, W) with 1 to 4 channels, "
            f"not a {type(source).__name__} of shape {tuple(source.shape)}"
        )
    values = values[..., : 3 if values.shape[2] >= 3 else 1]
    if values.dtype != np.uint8:
        if values.dtype.name != "uint16" and not (values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1):
            raise UserError(
                "an image's values are uint8, uint16 or floats from 0 to 1, "
                f"not {source.dtype} from {float(values.min()):g} to {float(values.max()):g}"
            )
        values = to_8_bits(values)
    if min(values.strides) < 0 or not values.flags.writeable:  # PyTorch takes neither; `bgr[..., ::-1]` is the first
        values = values.copy()
    return torch.from_numpy(values).permute(2, 0, 1).expand(3, -1, -1)
