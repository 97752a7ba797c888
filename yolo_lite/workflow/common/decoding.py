"""Opening an image with Pillow, and what it leaves undone: pages, orientation and more than 8 bits."""

import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from .bit_depth import bands, to_8_bits, white_level
from .errors import UserError

MAX_PIXELS = 250_000_000  # above a 200-megapixel phone photo, which Pillow's own limit would refuse
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# The decoders that may run, whatever a file's suffix says. Some of Pillow's others start outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
# Each decoder has its own kind.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error)

# For each EXIF orientation but 1, what sets the stored picture upright. From 5 on, height and width change places.
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def opened(source: str | Path | Image.Image) -> Iterator[Image.Image]:
    """The image with only its header read. Whatever goes wrong while it is open is reported with its name."""
    name = (getattr(source, "filename", "") or "the image") if isinstance(source, Image.Image) else source
    try:
        # Pillow up to 13.0 scrambles a plain TIFF that is stored on its side, unless it is opened as a file object.
        if isinstance(source, Image.Image):
            yield within_limit(reopened(source) if source.format == "TIFF" and unread_tiles(source) else source)
        else:
            with open(source, "rb") as file, Image.open(file, formats=FORMATS) as image:
                yield within_limit(image)
    except Image.DecompressionBombError:
        raise UserError(f"{name}: the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UserError(f"{name}: damaged, or in a format that cannot be read; save it as JPEG or PNG") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise type(error)(f"{name}: {error.strerror}") from None
    except DECODING_ERRORS as error:
        raise UserError(f"{name}: cannot read the image: {error}") from None


def within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def unread_tiles(image: Image.Image) -> list:
    """How Pillow means to decode the image, if it has not yet."""
    return getattr(image, "tile", []) if getattr(image, "fp", None) else []


def reopened(image: Any) -> Any:
    """A second image on the same page of the same open file."""
    twin = Image.open(image.fp, formats=FORMATS)
    twin.seek(image.tell())
    return twin


def pages(image: Image.Image) -> list[int]:
    """Where to `seek` for each page of a TIFF or frame of an animation. Previews and masks are not pages."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):  # a phone's JPEG, with its preview
        return [0]
    if not isinstance(image, TiffImageFile):
        return list(range(getattr(image, "n_frames", 1)))
    found = []
    with suppress(EOFError):
        for place in count():
            with suppress(SyntaxError, TypeError, KeyError):  # Pillow cannot decode this one, but has read its tags
                image.seek(place)
            if not image.tag_v2.get(Tag.NewSubfileType, 0) & 0b101 and image.tag_v2.get(Tag.SubfileType) != 2:
                found.append(place)
    image.seek(0)
    return found or [0]


def orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow sets a TIFF upright by itself
        return 1
    try:
        # The base method reads the header. PNG's own would decode every pixel in search of a late EXIF chunk.
        stated = Image.Image.getexif(image).get(Tag.Orientation)
    except SyntaxError, IndexError:  # damaged EXIF beside good pixels: viewers show them as stored
        return 1
    return int(stated) if stated in TO_UPRIGHT else 1


def decode(image: Image.Image, mode: str) -> np.ndarray:
    """The upright picture as uint8, (H, W, 3) in the `mode` "RGB" and (H, W) in "L"."""
    turn, tiles = orientation(image), unread_tiles(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip at 255
        image = Image.fromarray(deep_grey(image))
    elif tiles and re.search(r"\b[RGBAX]+;16[BLN]", str(tiles[0].args)):
        image = deep_colour(image)
    return as_array(image, mode, turn)


def deep_grey(image: Image.Image) -> np.ndarray:
    """uint8 (H, W), scaled by the depth that the file states, if it does."""
    tags = getattr(image, "tag_v2", {})
    scaled = any(tile.codec_name == "ppm" for tile in unread_tiles(image))  # to 16 bits, from a maximum that it states
    values = as_array(image, image.mode)
    if tags.get(Tag.PhotometricInterpretation) == 0:  # WhiteIsZero, which Pillow undoes only up to 8 bits
        np.subtract(white_level(values), values, out=values)
    return to_8_bits(values, 4095 if tags.get(Tag.BitsPerSample) == (12,) else 65535 if scaled else None)


def deep_colour(image: Image.Image) -> Image.Image:
    """Pillow keeps each value's high byte, which is almost nothing of 12 bits. The other byte order gives the rest."""
    high = reopened(image)
    if max(top for _, top in high.getextrema()[:3]) >= 64:  # more than 14 bits
        return high
    if getattr(high, "use_load_libtiff", False) and high.tag_v2.get(Tag.PlanarConfiguration) == 2:
        raise UserError("its colours are compressed in planes of under 16 bits; save it uncompressed or as PNG")
    values = np.left_shift(as_array(high, "RGB"), 8, dtype=np.uint16)
    del high
    low, other = reopened(image), {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    for index, tile in enumerate(low.tile):
        layout, *rest = [tile.args] if isinstance(tile.args, str) else tile.args
        low.tile[index] = tile._replace(args=(layout[:-1] + other[layout[-1]], *rest))
    values |= as_array(low, "RGB")
    del low
    return Image.fromarray(to_8_bits(values))


def as_array(image: Image.Image, mode: str, turn: int = 1) -> np.ndarray:
    """A copy in `mode`, with the EXIF orientation `turn` undone. Pillow's own way would hold three more copies."""
    image.load()
    width, height = image.size
    pixel = np.asarray(Image.new(mode, (1, 1)))
    result = np.empty(((width, height) if turn >= 5 else (height, width)) + pixel.shape[2:], pixel.dtype)
    for rows in bands(height, width):
        band = image if rows == slice(0, height) else image.crop((0, rows.start, width, rows.stop))
        if band.mode == "P":  # a palette may hold transparency, which Pillow converts only by way of RGBA
            band = band.convert("RGBA")
        if band.mode != mode:
            band = band.convert(mode)
        place = slice(height - rows.stop, height - rows.start) if turn in (3, 4, 6, 7) else rows
        result[np.s_[:, place] if turn >= 5 else place] = band if turn == 1 else band.transpose(TO_UPRIGHT[turn])
    return result
