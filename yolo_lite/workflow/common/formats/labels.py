"""What all formats have in common: an image's labels as written, and the rules that make boxes of them."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
    """The row that every reader yields: a class name and two opposite corners."""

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
    crowds: Sequence[Box] = ()  # regions of many objects that have no boxes of their own


class Entry(NamedTuple):
    """An image in a label file that lists many."""

    name: str  # its path, as written there
    read: Callable[[Path, Problems], Labels]  # given the image's file
    split: str | None = None


@dataclass(frozen=True)
class Listing:
    """A label file that lists many images."""

    entries: list[Entry]
    classes: Sequence[str] = ()  # if it declares them
    omits_background: bool = False  # it has no entry for an image without objects


@dataclass(frozen=True)
class Source:
    """A dataset of any format, found but not yet read."""

    root: Path
    splits: dict[str, list[Path]]  # "train", "val" or "test" -> images
    classes: list[str]
    read: Callable[[Path, Problems], Labels | None]  # an image -> its labels, or None if it has no label file


def number(value: object, field: str = "") -> float:
    """A finite number, from a number or from text with a decimal point or comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        result = math.nan
    if isinstance(value, bool) or not abs(result) < 1e30:  # so that sums and products stay finite too
        raise UserError(
            f"{field} is missing" if field and value is None else f"{field} {value!r:.40} is not a number".lstrip()
        )
    return result


def stated_shape(height: object, width: object, where: object) -> tuple[float, float]:
    try:
        return number(height or 0, "the height"), number(width or 0, "the width")
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def class_name(value: object) -> str:
    """A class name in one spelling: single plain spaces, and accents composed however the system stored them."""
    name = " ".join(str(value).split()) if isinstance(value, str | int) else ""
    if not name:
        raise UserError("a class has no name")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):  # a terminal would obey them
        raise UserError(f"the class name {name!r:.80} holds control characters")
    return composed(name)


def distinct_classes(names: Iterable[object], file: Path) -> list[str]:
    """The classes that a file lists."""
    try:
        classes = [class_name(name) for name in names]
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{file}: two classes are named {repeated[0]!r:.80}")
    return classes


def classes_in_use(images: Iterable[Path], read: Callable[[Path, Problems], Labels | None]) -> list[str]:
    """The classes that occur, sorted. What is wrong with a file is reported when its split is read."""
    names: set[str] = set()
    ignored = Problems()
    for image in images:
        with ignored.catching():
            if labels := read(image, ignored):
                names.update(box.name for box in labels.boxes)
    return sorted(names)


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
    backwards = sum(box.x2 < box.x1 or box.y2 < box.y1 for box in boxes)
    problems.warn("boxes dragged backwards, read by their corners", labels.file, backwards)
    if backwards:
        boxes = [Box(name, min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)) for name, x1, y1, x2, y2 in boxes]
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
    off, off_if_turned = (max(abs(a - b) for a, b in zip(labels.shape, sides)) for sides in (shape, shape[::-1]))
    orientation = exif_orientation(image) if off_if_turned <= 1 and off_if_turned < off else 1
    if orientation < 5 and off <= 1:  # a browser's rounding
        problems.warn("stated sizes one pixel off, passed over", labels.file)
        return labels.boxes
    if orientation < 5:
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
