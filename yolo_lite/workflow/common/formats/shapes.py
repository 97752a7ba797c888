"""The upright box around each shape that a tool can draw. Angles are in degrees, clockwise on the screen."""

import math
from collections import defaultdict
from collections.abc import Iterable

from yolo_lite.workflow.common.errors import UserError

from .labels import Box, number

Point = tuple[float, float]
POINTS = "points, which have no box, skipped"


def points_of(pairs: object) -> list[Point]:
    """[[x, y], ...] as a file gives it."""
    if not isinstance(pairs, list) or len(pairs) < 2 or any(not isinstance(p, list) or len(p) != 2 for p in pairs):
        raise UserError("its points are not two or more of [x, y]")
    return [(number(x), number(y)) for x, y in pairs]


def around(name: str, points: Iterable[Point]) -> Box:
    xs, ys = zip(*points)
    return Box(name, min(xs), min(ys), max(xs), max(ys))


def turned(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """The box around a rectangle that is turned about `pivot`, by default its centre."""
    if not degrees:
        return box
    x, y = pivot or ((box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(side - x, top - y) for side in (box.x1, box.x2) for top in (box.y1, box.y2)]
    return around(box.name, [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in corners])


def ellipse(name: str, x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return Box(name, x - dx, y - dy, x + dx, y + dy)


def joined(parts: Iterable[tuple[Box, object]]) -> list[Box]:
    """A box for each object, from (box, group or None). An object that is partly hidden is a group of outlines."""
    objects = defaultdict(list)
    for position, (box, group) in enumerate(parts):
        objects[box.name, position if group is None else str(group)].append(box)
    return [
        around(name, [corner for box in boxes for corner in (box[1:3], box[3:])]) if len(boxes) > 1 else boxes[0]
        for (name, _), boxes in objects.items()
    ]
