"""LabelMe's and X-AnyLabeling's labels: a JSON file for each image."""

import math
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import MAX_LIST_BYTES, peek, read_json, records
from .labels import Box, Labels, class_name, limit_boxes, stated_shape
from .shapes import POINTS, around, ellipse, joined, points_of


def is_labelme(file: Path) -> bool:
    """Whether this is no other JSON file beside a photo, such as a camera's notes."""
    start = peek(file)
    return '"shapes"' in start or '"imagedata"' in start


def read_labelme(file: Path, problems: Problems) -> Labels:
    """The boxes around `shapes`, in pixels. A rectangle is two corners in the order drawn, or all four."""
    document = read_json(file, MAX_LIST_BYTES)  # it may hold the photo itself
    shapes = records(document, "shapes", file)
    limit_boxes(len(shapes), file)
    parts = []
    for position, shape in enumerate(shapes, 1):
        kind = shape.get("shape_type") or "polygon"
        if kind in ("point", "points"):
            problems.warn(POINTS, file)
            continue
        with problems.catching(f"{file}, shape {position}"):
            parts.append((_box(shape, kind), shape.get("group_id") if kind in ("polygon", "mask") else None))
    return Labels(
        file, joined(parts), shape=stated_shape(document.get("imageHeight"), document.get("imageWidth"), file)
    )


def _box(shape: dict[str, Any], kind: object) -> Box:
    name, points = class_name(shape.get("label")), points_of(shape.get("points"))
    if kind != "circle":
        return around(name, points)
    if len(points) != 2:
        raise UserError("a circle is its centre and one point of its rim")
    radius = math.dist(*points)
    return ellipse(name, *points[0], radius, radius)
