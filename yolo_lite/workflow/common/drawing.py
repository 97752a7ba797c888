"""Boxes on pictures, and pictures on a sheet."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor


def class_colour(label: int) -> tuple[int, int, int]:
    """A bright colour, with hues a golden angle apart so that neighbouring classes differ."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + 0.618 * label) % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, found without the cost of importing it. Pillow's own has little more than ASCII."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)


def draw_boxes(
    image: Tensor, boxes: Tensor, labels: Tensor, classes: Sequence[str], scores: Tensor | None = None
) -> Image.Image:
    """A uint8 (3, H, W) image with its (n, 4) corner boxes, each named and, if given, scored."""
    picture = Image.fromarray(image.permute(1, 2, 0).cpu().numpy())
    draw = ImageDraw.Draw(picture)
    side = min(max(picture.size), 2 * min(picture.size))  # a long strip's lettering goes by its height
    line, letters = max(1, round(side / 250)), font(max(10, side // 36))
    for index in reversed(range(len(boxes))):  # detections come surest first, and those should lie on top
        (x1, y1, x2, y2), label = boxes[index].tolist(), int(labels[index])
        text = classes[label] if scores is None else f"{classes[label]} {scores[index]:.2f}"
        _, _, width, height = draw.textbbox((0, 0), text, letters)
        left, top = max(min(x1, picture.width - width - 2), 0), max(y1 - height - 2, 0)
        draw.rectangle((x1, y1, x2, y2), outline=class_colour(label), width=line)
        draw.rectangle((left, top, left + width + 2, top + height + 2), fill=class_colour(label))
        draw.text((left + 1, top), text, "black", letters)
    return picture


def contact_sheet(pictures: Sequence[Image.Image], columns: int = 4, cell: int = 320) -> Image.Image:
    """The pictures in a grid, each fitted into a square of `cell` pixels."""
    columns = max(min(columns, len(pictures)), 1)
    rows, pitch = max(-(-len(pictures) // columns), 1), cell + 4
    sheet = Image.new("RGB", (columns * pitch - 4, rows * pitch - 4), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(ImageOps.pad(picture, (cell, cell), color="white"), (column * pitch, row * pitch))
    return sheet
