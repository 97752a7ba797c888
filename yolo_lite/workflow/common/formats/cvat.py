"""CVAT's own labels, "CVAT for images": one XML file for a task or a project."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from yolo_lite.workflow.common.data.paths import split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import MAX_LIST_BYTES, peek, read_xml
from .labels import Box, Entry, Labels, Listing, class_name, distinct_classes, limit_boxes, number, stated_shape
from .shapes import POINTS, around, ellipse, joined, points_of, turned

NO_BOX = ("tag", "points", "skeleton")


def read_cvat(file: Path, problems: Problems) -> Listing | None:
    """None if it is XML of some other kind."""
    if "<annotations" not in peek(file):
        return None
    document = read_xml(file, MAX_LIST_BYTES)
    if document.find("track") is not None:
        raise UserError(f'{file}: this is "CVAT for video"; export the task as "CVAT for images"')
    of_task = document.findtext("meta/*/subset") or ""
    entries = []
    for position, element in enumerate(document.findall("image"), 1):
        if not (name := element.get("name")):
            raise UserError(f"{file}: <image> {position} has no name")
        subset = element.get("subset", of_task)  # a project keeps its images in a folder for each
        entries.append(Entry(f"{subset}/{name}".lstrip("/"), partial(_labels, file, element), split_named(subset)))
    declared = [label for label in document.findall("meta/*/labels/label") if label.findtext("type") not in NO_BOX]
    return Listing(entries, distinct_classes([label.findtext("name") for label in declared], file))


def _labels(file: Path, element: Element, image: Path, problems: Problems) -> Labels:
    where = f"{file}, image {element.get('name'):.200}"
    limit_boxes(len(element), where)
    parts = []
    for position, shape in enumerate(element, 1):
        if shape.tag in NO_BOX:
            problems.warn(POINTS, file, shape.tag != "tag")
            continue
        with problems.catching(f"{where}, shape {position}"):
            parts.append((_box(shape), shape.get("group_id") if shape.tag in ("polygon", "mask") else None))
    return Labels(file, joined(parts), shape=stated_shape(element.get("height"), element.get("width"), where))


def _box(shape: Element) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key), key) for key in keys]

    name, degrees = class_name(shape.get("label")), number(shape.get("rotation", 0), "rotation")
    if shape.tag == "box":
        return turned(Box(name, *numbers("xtl", "ytl", "xbr", "ybr")), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse(name, x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return Box(name, x, y, x + width, y + height)
    if shape.tag in ("polygon", "polyline"):
        return around(name, points_of([point.split(",") for point in shape.get("points", "").split(";")]))
    raise UserError(f"a <{shape.tag:.40}> cannot be read; draw it as a box or a polygon")
