"""What the three formats have in common: an image's labels as written, and the rules that make boxes of them."""

import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from yolo_lite.workflow.common.data.paths import composed
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import exif_orientation

MAX_BOXES = 10_000  # in one image
MAX_CLASSES = 10_000


class Box(NamedTuple):
    """A class name and corners."""

    name: str
    x1: float
    y1: float
    x2: float
    y2: float


@dataclass(frozen=True)
class Labels:
    """One image's boxes as its label file gives them."""

    file: Path
    boxes: list[Box]
    relative: bool = False  # corners are shares of the image's sides, not pixels
    shape: tuple[float, float] = (0, 0)  # the image's (height, width) according to the file; 0 if it does not say


@dataclass(frozen=True)
class Source:
    """A dataset of any format, found but not yet read."""

    root: Path
    splits: dict[str, list[Path]]  # "train", "val" or "test" -> images
    classes: list[str]
    read: Callable[[Path, Problems], Labels | None]  # an image -> its labels, or None if it has no label file


def number(value: object) -> float:
    """A finite number, from a number or from text with a decimal point or comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise UserError(f"{value!r:.40} is not a number")
    return result


def class_name(value: object) -> str:
    """A class name in one spelling: single plain spaces, and accents composed however the system stored them."""
    name = " ".join(str(value).split()) if isinstance(value, str | int) else ""
    if not name:
        raise UserError("a class has no name")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):  # a terminal would obey them
        raise UserError(f"the class name {name!r:.80} holds control characters")
    return composed(name)


def corner_box(name: str, x1: float, y1: float, x2: float, y2: float) -> Box:
    if x2 < x1 or y2 < y1:
        raise UserError("the box has a negative width or height")
    return Box(name, x1, y1, x2, y2)


def limit_boxes(count: int, where: object) -> None:
    if count > MAX_BOXES:
        raise UserError(f"{where}: it has more boxes than the limit of {MAX_BOXES:,} an image")


def pixel_boxes(labels: Labels, image: Path, shape: tuple[int, int], problems: Problems) -> list[Box]:
    """The boxes in pixels of the upright image of (height, width) `shape`: inside it, with an area, each once."""
    height, width = shape
    if labels.relative:
        boxes = [Box(name, x1 * width, y1 * height, x2 * width, y2 * height) for name, x1, y1, x2, y2 in labels.boxes]
    else:
        boxes = _upright_boxes(labels, image, shape, problems)
    distinct = dict.fromkeys(boxes)
    problems.warn("repeated boxes, read once", labels.file, len(boxes) - len(distinct))

    kept = []
    for box in distinct:
        inside = Box(box.name, max(box.x1, 0), max(box.y1, 0), min(box.x2, width), min(box.y2, height))
        if min(inside.x2 - inside.x1, inside.y2 - inside.y1) < 0.01:  # pixels; less may round to nothing in float32
            problems.warn("boxes without area in the image, skipped", labels.file)
            continue
        if max(-box.x1, -box.y1, box.x2 - width, box.y2 - height) > 1:  # up to a pixel is the tool's rounding
            problems.warn("boxes that reach outside the image, clipped", labels.file)
        kept.append(inside)
    return kept


def _upright_boxes(labels: Labels, image: Path, shape: tuple[int, int], problems: Problems) -> list[Box]:
    """Pixel boxes, checked against the image size that their file states."""
    height, width = shape
    corners = [value for box in labels.boxes for value in box[1:]]
    if corners and max(corners) <= 1 and any(value % 1 for value in corners):
        raise UserError(f"{labels.file}: the boxes of {image.name} lie within 0 to 1, but this format counts pixels")
    if labels.shape == shape or not all(labels.shape) or not labels.boxes:
        return labels.boxes
    if labels.shape != (width, height) or (orientation := exif_orientation(image)) < 5:
        raise UserError(
            f"{labels.file}: it gives {image.name} as {labels.shape[1]:g} x {labels.shape[0]:g} pixels, "
            f"but the image is {width} x {height}; was it resized or turned after labelling?"
        )
    # The tool showed the photo as it is stored, on its side. Orientations 5 to 8 are a transpose and up to two flips.
    problems.warn("photos labelled on their side, whose boxes were turned upright with them", image)
    turned = []
    for name, y1, x1, y2, x2 in labels.boxes:
        if orientation in (6, 7):
            x1, x2 = width - x2, width - x1
        if orientation in (7, 8):
            y1, y2 = height - y2, height - y1
        turned.append(Box(name, x1, y1, x2, y2))
    return turned
