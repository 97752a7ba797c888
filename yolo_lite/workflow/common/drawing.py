"""Boxes on pictures, and pictures on a sheet. Pages take their colours and their rounding from here too."""

import colorsys
import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps
from torch import Tensor

# No pure red or green: they would say "bad" and "good" of whichever class had that number.
COLOURS = ("#4db8ff", "#ffa126", "#f57ae0", "#ffe93d", "#b197ff", "#3fe8e0", "#ffc4b0", "#d9d9d9")

SOUND = {"normal", "ok", "okay", "good", "intact", "healthy", "undamaged", "正常"}
PARTS = {"present", "rail", "fastener", "clip", "bolt", "nut", "screw", "washer"}  # sound when nothing else is said
FLAWS = {"defect", "defects", "defective", "fault", "faulty", "damage", "damaged"}


@cache
def is_fault(name: str) -> bool:
    """A guess from a class's name. One that it does not know is a fault, since a fault overlooked costs more."""
    words = set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if words & {"no", "non", "not"}:
        return not words & FLAWS
    return not (words & SOUND or (words and words <= PARTS))


def class_colour(label: int) -> tuple[int, int, int]:
    """A bright colour. After the listed ones, hues are a golden angle apart so that neighbouring classes differ."""
    if label < len(COLOURS):
        return ImageColor.getrgb(COLOURS[label])[:3]
    red, green, blue = colorsys.hsv_to_rgb(0.618 * label % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def percent(score: float) -> int:
    """Rounded down, so that what is shown as 70% passes a threshold of 0.7."""
    return math.floor(round(100 * score, 4))  # in binary, 0.7 itself is a hair less


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, found without the cost of importing it. Pillow's own has little more than ASCII."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)


@lru_cache(maxsize=2048)
def tag(text: str, label: int, size: int, filled: bool) -> Image.Image:
    """A box's caption. Lettering takes far longer than pasting, and a run repeats the same few captions."""
    paper, ink = (class_colour(label), (0, 0, 0)) if filled else ((0, 0, 0), class_colour(label))
    text = " ".join(text.split())
    picture = Image.new("RGB", (math.ceil(font(size).getlength(text)) + 4, round(1.2 * size)), paper)
    ImageDraw.Draw(picture).text((2, picture.height / 2), text, ink, font(size), anchor="lm")
    return picture


def draw_boxes(
    image: Tensor, boxes: Tensor, labels: Tensor, classes: Sequence[str], scores: Tensor | None = None
) -> Image.Image:
    """A uint8 (3, H, W) image with its (n, 4) corner boxes, each named and, if given, scored. Faults are bolder."""
    picture = Image.fromarray(image.permute(1, 2, 0).cpu().numpy())
    side = min(max(picture.size), 2 * min(picture.size))  # a long strip's lettering goes by its height
    size, line = max(11, side // 128), max(1 + (side > 320), side // 960)
    corners, numbers = boxes.round().long().tolist(), labels.long().tolist()
    endings = [""] * len(boxes) if scores is None else [f" {percent(score)}%" for score in scores.tolist()]
    captions = [tag(classes[n] + ending, n, size, is_fault(classes[n])) for n, ending in zip(numbers, endings)]
    places = place_captions(corners, captions, picture.size, cell=size // 3)
    # Detections come surest first, and those should lie on top. No caption lies on top of a box's line.
    for caption, place in reversed(list(zip(captions, places))):
        picture.paste(caption, place)
    draw = ImageDraw.Draw(picture)
    for box, n in reversed(list(zip(corners, numbers))):
        draw.rectangle(box, outline=class_colour(n), width=2 * line if is_fault(classes[n]) else line)
    return picture


def place_captions(
    boxes: Sequence[Sequence[int]], captions: Sequence[Image.Image], size: tuple[int, int], cell: int
) -> list[tuple[int, int]]:
    """Each caption's top left corner: above its box, or wherever else beside it less of the others is hidden."""
    taken = np.zeros((size[1] // cell + 1, size[0] // cell + 1), bool)

    def cells(x: int, y: int, width: int, height: int) -> np.ndarray:
        return taken[max(y, 0) // cell : (y + height) // cell, max(x, 0) // cell : (x + width) // cell]

    for x1, y1, x2, y2 in boxes:
        cells(x1, y1, x2 - x1, y2 - y1)[:] = True
    places = []
    for (x1, y1, x2, y2), caption in zip(boxes, captions):
        w, h = caption.size
        around = (x1, y1 - h), (x1, y2), (x2 - w, y1 - h), (x2 - w, y2), (x2, y1), (x1 - w, y1)
        inside = [(max(min(x, size[0] - w), 0), max(min(y, size[1] - h), 0)) for x, y in around]
        hidden = [np.count_nonzero(cells(*place, w, h)) for place in inside]
        places.append(inside[hidden.index(min(hidden))])
        cells(*places[-1], w, h)[:] = True
    return places


def contact_sheet(pictures: Sequence[Image.Image], columns: int = 4, cell: int = 320) -> Image.Image:
    """The pictures in a grid, each fitted into a square of `cell` pixels."""
    columns = max(min(columns, len(pictures)), 1)
    rows, pitch = max(-(-len(pictures) // columns), 1), cell + 4
    sheet = Image.new("RGB", (columns * pitch - 4, rows * pitch - 4), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(ImageOps.pad(picture, (cell, cell), color="white"), (column * pitch, row * pitch))
    return sheet
