"""From 16-bit and floating-point values to 8 bits, in the same way for files, arrays and video."""

import numpy as np

from .errors import UserError

DEPTHS = (8, 10, 12, 14, 16)  # of cameras, which all store their values in 16 bits and seldom say how many they use


def white_level(values: np.ndarray) -> int:
    """1 for floats. For whole numbers, the top of the least depth that holds them."""
    low, high, limit = values.min(), values.max(), 1 if values.dtype.kind == "f" else 65535
    if not 0 <= low <= high <= limit:
        raise UserError(f"its values, from {low:g} to {high:g}, lie outside 0 to {limit}")
    if limit == 1 or not any((row % 257).any() for row in values):  # 8 bits widened to 16: a dark photo stays dark
        return limit
    return next(2**bits - 1 for bits in DEPTHS if high < 2**bits)


def to_8_bits(values: np.ndarray, white: int | None = None) -> np.ndarray:
    """An array (H, W, ...) as uint8, with `white`, by default its `white_level`, as 255."""
    scale, result = np.float32(255 / (white or white_level(values))), np.empty(values.shape, np.uint8)
    for rows in bands(*values.shape[:2]):
        result[rows] = np.rint(values[rows] * scale)
    return result


def bands(height: int, width: int) -> list[slice]:
    """Rows in runs of about a megapixel. Work done a run at a time needs no further copy of a large image."""
    step = max(1, 2**20 // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]
