"""Finding, reading and resizing images. Every command reads pixels here, so all of them see the same ones."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from .errors import UserError

MAX_PIXELS = 250_000_000  # above a 200-megapixel phone photo, which Pillow's own limit would refuse
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# The decoders that may run, whatever a file's suffix says. Some of Pillow's others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
_DECODED = ".jpg .jpeg .jpe .jfif .mpo .png .bmp .tif .tiff .webp .gif .pgm .ppm .pnm .avif .jp2"
# Photos that Pillow cannot decode still count as images, so that they are refused by name and not passed over.
_UNDECODED = ".heic .heif .hif .jxl .dng .cr2 .cr3 .nef .arw"
IMAGE_SUFFIXES = frozenset(_DECODED.split() + _UNDECODED.split())
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

# For each EXIF orientation but 1, what sets the stored picture upright. From 5 on, height and width change places.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
    with _opened(path) as image:
        return _upright_shape(image)


def exif_orientation(path: str | Path) -> int:
    """The EXIF orientation, 1 to 8, that `read_image` undoes. 1 is a picture stored upright."""
    with _opened(path) as image:
        return _orientation(image)


def read_image(source: str | Path | Image.Image) -> Tensor:
    """The upright picture as uint8 RGB (3, H, W), a view of (H, W, 3) memory.

    Grey, palette and CMYK become RGB, 16 bits are scaled to 8, and alpha is dropped.
    """
    with _opened(source) as image:
        return _pixels(image)


def read_reduced(path: str | Path, size: int) -> tuple[Tensor, tuple[int, int]]:
    """`read_image` for a picture that will be shrunk to a longer side of `size`, and its full upright (height, width).

    A JPEG is decoded at 1/2, 1/4 or 1/8 scale, which is several times faster, if that leaves at least twice `size`.
    """
    with _opened(path) as image:
        shape = _upright_shape(image)
        scale = 2 * size / max(shape)
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        return _pixels(image), shape


def read_thumbnail(path: str | Path, side: int) -> np.ndarray:
    """The upright picture in grey, squeezed to uint8 (side, side), by the quickest decoding that serves."""
    with _opened(path) as image:
        image.draft("L", (side, side))
        return np.asarray(_upright(image, "L").resize((side, side), Image.Resampling.BILINEAR))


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
def _opened(source: str | Path | Image.Image) -> Iterator[Image.Image]:
    """The image with only its header read. Whatever goes wrong while it is open is reported with its name."""
    given = isinstance(source, Image.Image)
    name = (getattr(source, "filename", "") or "the image") if given else source
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(f"{name}: the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UserError(f"{name}: damaged, or in a format that cannot be read; save it as JPEG or PNG") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise type(error)(f"{name}: {error.strerror}") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # each decoder has its own kind
        raise UserError(f"{name}: cannot read the image: {error}") from None


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow sets a TIFF upright by itself
        return 1
    try:
        # The base method reads the header. PNG's own would decode every pixel in search of a late EXIF chunk.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, IndexError):  # damaged EXIF beside good pixels: viewers show them as stored
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _upright_shape(image: Image.Image) -> tuple[int, int]:
    return (image.width, image.height) if _orientation(image) >= 5 else (image.height, image.width)


def _upright(image: Image.Image, mode: str) -> Image.Image:
    """The decoded picture, upright, in the 8-bit `mode`."""
    turn = _TO_UPRIGHT.get(_orientation(image))
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip at 255
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise UserError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(values.astype(np.float32) * (255 / white)).astype(np.uint8))
    elif image.mode == "P":  # a palette may hold transparency, which Pillow converts only by way of RGBA
        image = image.convert("RGBA")
    if image.mode != mode:
        image = image.convert(mode)
    return image if turn is None else image.transpose(turn)


def _pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(_upright(image, "RGB"))).permute(2, 0, 1)  # (H, W, 3) -> (3, H, W)
