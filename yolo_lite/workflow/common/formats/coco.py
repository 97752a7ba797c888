"""COCO labels: a JSON file for each split, or one for the whole dataset."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import read_json
from .labels import Box, Labels, class_name, corner_box, limit_boxes, number


@dataclass(frozen=True)
class CocoImage:
    """An entry of `images`, with its annotations."""

    file: Path
    entry: dict[str, Any]
    annotations: list[dict[str, Any]]
    categories: dict[str, str]  # id -> name

    @property
    def name(self) -> str:
        return str(self.entry["file_name"])

    def labels(self, problems: Problems) -> Labels:
        """The boxes in pixels. A crowd is skipped: its box surrounds many objects and is none of them."""
        where = f"{self.file}, image {self.name}"
        limit_boxes(len(self.annotations), where)
        boxes = []
        for annotation in self.annotations:
            if annotation.get("iscrowd") in (1, "1"):
                problems.warn("crowd regions, skipped", self.file)
                continue
            with problems.catching(f"{where}, annotation {annotation.get('id')!s:.40}"):
                boxes.append(self._box(annotation))
        shape = (0.0, 0.0)
        with problems.catching(where):
            shape = (number(self.entry.get("height") or 0), number(self.entry.get("width") or 0))
        return Labels(self.file, boxes, shape=shape)

    def _box(self, annotation: dict[str, Any]) -> Box:
        name = self.categories.get(category := _id(annotation.get("category_id")))
        if name is None:
            raise UserError(f"category {category:.40} is not among the categories")
        bbox, polygons = annotation.get("bbox"), annotation.get("segmentation")
        if isinstance(bbox, list) and len(bbox) == 4:
            x, y, w, h = map(number, bbox)
            return corner_box(name, x, y, x + w, y + h)
        if not bbox and polygons and isinstance(polygons, list) and all(map(_is_polygon, polygons)):
            values = [number(value) for polygon in polygons for value in polygon]
            return Box(name, min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]))
        raise UserError("its bbox is not [x, y, width, height]")


@dataclass(frozen=True)
class CocoFile:
    images: list[CocoImage]
    classes: list[str]  # in the order of their ids


def read_coco(file: Path, problems: Problems) -> CocoFile | None:
    """The file's images and classes, or None if it is JSON of some other kind."""
    document = read_json(file)
    if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
        return None
    categories = _entries(document, "categories", ("id", "name"), file)
    entries = _entries(document, "images", ("id", "file_name"), file)
    annotations = _entries(document, "annotations", ("image_id",), file)
    for key, listed in (("categories", categories), ("images", entries)):
        if repeated := [key for key, count in Counter(_id(entry["id"]) for entry in listed).items() if count > 1]:
            raise UserError(f"{file}: two `{key}` have the id {repeated[0]:.40}")

    try:
        names = {_id(category["id"]): class_name(category["name"]) for category in categories}
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None
    images = {_id(entry["id"]): CocoImage(file, entry, [], names) for entry in entries}
    for annotation in annotations:
        if image := images.get(key := _id(annotation["image_id"])):
            image.annotations.append(annotation)
        else:
            problems.error(f"{file}: an annotation is for image {key:.40}, which is not among the images")

    # Roboflow lists the classes' common heading as a category, and other tools list the background. Neither has boxes.
    headings = {"background", "_background_", "__background__"} | {
        str(category.get("supercategory"))
        for category in categories
        if category.get("supercategory") != category["name"]
    }
    used = {_id(annotation.get("category_id")) for annotation in annotations}
    by_id = sorted(names, key=lambda key: (len(key), key))  # whole numbers as text, in numerical order
    return CocoFile(list(images.values()), [names[key] for key in by_id if key in used or names[key] not in headings])


def _entries(document: dict[str, Any], key: str, fields: tuple[str, ...], file: Path) -> list[dict[str, Any]]:
    entries = document.get(key)
    if not isinstance(entries, list):
        raise UserError(f"{file}: it has no list of `{key}`")
    for position, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or any(entry.get(field) is None for field in fields):
            raise UserError(f"{file}: entry {position} of `{key}` needs {' and '.join(fields)}")
    return entries


def _id(value: object) -> str:
    """An id as text, since converters write the same one as 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _is_polygon(values: object) -> bool:
    return isinstance(values, list) and len(values) >= 6 and len(values) % 2 == 0
