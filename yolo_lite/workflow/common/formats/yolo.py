"""YOLO labels: a text file for each image, with a row for each object."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import read_lines
from .foreign import EXPORT
from .labels import MAX_BOXES, Box, Labels, limit_boxes, number
from .shapes import around


def read_yolo(file: Path, classes: Sequence[str], problems: Problems, keypoints: bool = False) -> Labels:
    """Rows of `class x y w h` (centre and size) or `class x y x y x y ...` (a polygon), as shares of the image's sides.

    With `keypoints`, whatever follows a row's box is passed over, since it would read as a polygon.
    """
    filled = ((line, text) for line, text in enumerate(read_lines(file), 1) if text and not text.startswith("#"))
    rows = list(islice(filled, MAX_BOXES + 1))
    limit_boxes(len(rows), file)
    split = {line: fields[: 5 if keypoints else None] for line, text in rows if (fields := _fields(text))}
    # A tracker adds a score and an id to every row. One such row among others is a triangle.
    tracked = all(len(fields) == 7 and re.fullmatch(r"[1-9]\d*(\.0*)?", fields[6]) for fields in split.values())
    boxes = []
    for line, fields in split.items():
        with problems.catching(f"{file}, line {line}"):
            if len(fields) > 8 and (fields[0][:1].isalpha() or fields[8][:1].isalpha()):  # KITTI's class, or DOTA's
                raise UserError(f"a YOLO row is only numbers; {EXPORT}")
            row = [number(field) for field in fields]
            if (tracked or len(row) == 6) and (0 <= row[5] <= 1 or row[5] % 1 == 0):  # an angle is neither
                if _overhang(*row[1:5]) > 0.05 and _overhang(*row[2:6]) < 0.001 and row[5] % 1:
                    raise UserError("the score seems to come before the box; a YOLO row is class x y w h")
                problems.warn("scores and track ids after a box, passed over", file)
                del row[5:]
            boxes.append(_box(row, classes))
    return Labels(file, boxes, relative=True)


def _fields(row: str) -> list[str]:
    """A row's values. A comma parts them if nothing else does, and is otherwise a decimal comma."""
    row = row.partition("#")[0].strip().rstrip(",; \t")
    fields = re.split(r"\s*;\s*|\s*,\s+|\s+", " ".join(row.split())) if row else []
    return row.split(",") if len(fields) == 1 else fields


def _overhang(x: float, y: float, w: float, h: float) -> float:
    return max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) - 0.5


def _box(row: list[float], classes: Sequence[str]) -> Box:
    index, *values = row
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise UserError(f"{len(row)} values, where a box has 5 (class x y w h) and a polygon 7, 9 or more")
    if index % 1 or not 0 <= index < len(classes):
        raise UserError(f"class {index:g} is not one of 0 to {len(classes) - 1}")
    # A box may overhang the image, but not by this much: such values are pixels or per cent.
    if min(values) < -0.5 or max(values) > 1.5:
        raise UserError(f"{max(values, key=abs):g} is not a share of the image's side, from 0 to 1")
    name = classes[int(index)]
    if len(values) == 4:
        x, y, w, h = values
        return Box(name, x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    return around(name, zip(values[0::2], values[1::2]))
