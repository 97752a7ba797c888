"""Finding, reading and resizing images. Every command reads pixels here, so all of them see the same ones."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .decoding import DECODING_ERRORS, MAX_PIXELS, decode, opened, orientation, pages, within_limit
from .errors import UserError

_DECODED = ".jpg .jpeg .jpe .jfif .mpo .png .bmp .tif .tiff .webp .gif .pgm .ppm .pnm .avif .jp2"
# Photos that Pillow cannot decode still count as images, so that they are refused by name and not passed over.
_UNDECODED = ".heic .heif .hif .jxl .dng .cr2 .cr3 .nef .arw"
IMAGE_SUFFIXES = frozenset(_DECODED.split() + _UNDECODED.split())
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def is_image(path: str | Path) -> bool:
    """Whether the name is that of an image, and not of a hidden file such as macOS's `._photo.jpg`."""
    name = os.path.basename(path)
    return not name.startswith(".") and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def list_files(folder: str | Path) -> list[Path]:
    """Every file under `folder`, sorted, without hidden files and system folders. Links are followed, but not loops."""

    def walk(here: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := here.resolve()) in above:
            return
        for entry in sorted(os.scandir(here), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name in _CLUTTER:
                continue
            if entry.is_dir():
                yield from walk(here / entry.name, above | {real})
            else:
                yield here / entry.name

    return list(walk(Path(folder), frozenset()))


def list_images(folder: str | Path) -> list[Path]:
    """Every image under `folder`, sorted."""
    return [path for path in list_files(folder) if is_image(path)]


def image_shape(path: str | Path) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    with _one_picture(path) as image:
        return _upright_shape(image)


def exif_orientation(path: str | Path) -> int:
    """The EXIF orientation, 1 to 8, that `read_image` undoes. 1 is a picture stored upright."""
    with _one_picture(path) as image:
        return orientation(image)


def read_image(source: str | Path | Image.Image) -> Tensor:
    """The upright picture as uint8 RGB (3, H, W), a view of (H, W, 3) memory.

    Grey, palette and CMYK become RGB, deeper values are scaled to 8 bits, and alpha is dropped.
    """
    with _one_picture(source) as image:
        return _pixels(image)


def stack_shape(path: str | Path) -> tuple[int, int, int]:
    """How many pages a file holds, and the upright height and width of the first, from the headers alone."""
    with opened(path) as image:
        image.seek((places := pages(image))[0])
        return len(places), *_upright_shape(image)


def read_pages(path: str | Path, first: int = 0) -> Iterator[tuple[Tensor, int]]:
    """`read_image` for each page from `first` on, with its number. Damaged pages are reported after the others."""
    with opened(path) as image:
        damaged = []
        for number, place in list(enumerate(pages(image)))[first:]:
            try:
                image.seek(place)
                yield _pixels(within_limit(image)), number
            except Image.DecompressionBombError:
                damaged.append(f"page {number}: it is over the limit of {MAX_PIXELS:,} pixels")
            except DECODING_ERRORS as error:
                damaged.append(f"page {number}: {error}")
        if damaged:
            raise UserError(f"{len(damaged)} of its pages were left out, such as {damaged[0]}")


def read_reduced(path: str | Path, size: int) -> tuple[Tensor, tuple[int, int]]:
    """`read_image` for a picture that will be shrunk to a longer side of `size`, and its full upright (height, width).

    A JPEG is decoded at 1/2, 1/4 or 1/8 scale, which is several times faster, if that leaves at least twice `size`.
    """
    with _one_picture(path) as image:
        shape = _upright_shape(image)
        scale = 2 * size / max(shape)
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        return _pixels(image), shape


def read_thumbnail(path: str | Path, side: int) -> np.ndarray:
    """The upright picture in grey, squeezed to uint8 (side, side), by the quickest decoding that serves."""
    with _one_picture(path) as image:
        image.draft("L", (side, side))
        return np.asarray(Image.fromarray(decode(image, "L")).resize((side, side), Image.Resampling.BILINEAR))


def fit_shape(height: int, width: int, size: int) -> tuple[int, int]:
    """The (height, width) of the same proportions whose longer side is `size`."""
    scale = size / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Antialiased bilinear resize on the CPU: uint8 (3, H, W) -> uint8 (3, height, width)."""
    if image.shape[1:] == (height, width):
        return image
    batch = image.permute(1, 2, 0).contiguous()[None].permute(0, 3, 1, 2)  # (1, 3, H, W), channels last: the fast path
    return F.interpolate(batch, (height, width), mode="bilinear", antialias=True)[0]


@contextmanager
def _one_picture(source: str | Path | Image.Image) -> Iterator[Image.Image]:
    """A file's only page, or the page that a PIL image is on."""
    with opened(source) as image:
        if not isinstance(source, Image.Image):
            if len(places := pages(image)) > 1:
                raise UserError(f"it has {len(places)} pages or frames where one is needed; save each as its own file")
            image.seek(places[0])
        yield within_limit(image)


def _upright_shape(image: Image.Image) -> tuple[int, int]:
    return (image.width, image.height) if orientation(image) >= 5 else (image.height, image.width)


def _pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(decode(image, "RGB")).permute(2, 0, 1)  # (H, W, 3) -> (3, H, W)
