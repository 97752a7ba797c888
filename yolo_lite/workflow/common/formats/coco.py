"""COCO labels: a JSON file for each split, or one for the whole dataset."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import exif_orientation, image_shape

from .documents import read_json, records
from .labels import Box, Entry, Labels, Listing, class_name, limit_boxes, number, stated_shape
from .shapes import around, turned

# Beside its `instances` files, COCO's own download and Datumaro's list the same images again for these tasks.
OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", "labels_")


@dataclass(frozen=True)
class _Image:
    """An entry of `images`, with its annotations."""

    file: Path
    entry: dict[str, Any]
    annotations: list[dict[str, Any]]
    categories: dict[str, str]  # id -> name
    by_label_studio: bool

    def labels(self, image: Path, problems: Problems) -> Labels:
        where = f"{self.file}, image {self.entry['file_name']}"
        limit_boxes(len(self.annotations), where)
        shape, stretch = stated_shape(self.entry.get("height"), self.entry.get("width"), where), 1.0
        # Label Studio shows a photo upright, but states its size as stored, and scales polygons by that size too.
        if self.by_label_studio and exif_orientation(image) >= 5 and shape[::-1] == image_shape(image):
            shape, stretch = shape[::-1], shape[0] / shape[1]
        boxes: list[Box] = []
        crowds: list[Box] = []
        for annotation in self.annotations:
            with problems.catching(f"{where}, annotation {annotation.get('id')!s:.40}"):
                name, x1, y1, x2, y2 = box = self._box(annotation)
                if stretch != 1 and annotation.get("segmentation"):
                    box = Box(name, x1 * stretch, y1 / stretch, x2 * stretch, y2 / stretch)
                (crowds if _is_crowd(annotation) else boxes).append(box)
        return Labels(self.file, boxes, shape=shape, crowds=crowds)

    def _box(self, annotation: dict[str, Any]) -> Box:
        name = self.categories.get(category := _id(annotation.get("category_id")))
        if name is None:
            raise UserError(f"category {category:.40} is not among the categories")
        bbox, outline = annotation.get("bbox"), annotation.get("segmentation")
        if isinstance(bbox, list) and len(bbox) == 4:
            x, y, w, h = map(number, bbox)
            # CVAT gives a turned rectangle as it was before the turn. The box of an outline is around it already.
            degrees = 0 if outline else number(_attributes(annotation).get("rotation") or 0, "rotation")
            return turned(Box(name, x, y, x + w, y + h), degrees)
        if not bbox and outline and isinstance(outline, list) and all(map(_is_polygon, outline)):
            values = [number(value) for polygon in outline for value in polygon]
            return around(name, zip(values[0::2], values[1::2]))
        raise UserError("its bbox is not [x, y, width, height]")


def read_coco(file: Path, problems: Problems) -> Listing | None:
    """None if it is JSON of some other kind. The classes are in the order of their ids."""
    if file.name.startswith(OTHER_TASKS) and any(file.parent.glob("instances_*.json")):
        return None
    document = read_json(file)
    if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
        return None
    categories = records(document, "categories", file, ("id", "name"))
    entries = records(document, "images", file, ("id", "file_name"))
    annotations = records(document, "annotations", file, ("image_id",))
    for key, listed in (("categories", categories), ("images", entries)):
        if repeated := [key for key, count in Counter(_id(entry["id"]) for entry in listed).items() if count > 1]:
            raise UserError(f"{file}: two `{key}` have the id {repeated[0]:.40}")

    try:
        names = {_id(category["id"]): class_name(category["name"]) for category in categories}
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    by_label_studio = isinstance(info := document.get("info"), dict) and info.get("contributor") == "Label Studio"
    images = {_id(entry["id"]): _Image(file, entry, [], names, by_label_studio) for entry in entries}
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
    return Listing(
        [Entry(str(image.entry["file_name"]), image.labels) for image in images.values()],
        [names[key] for key in by_id if key in used or names[key] not in headings],
    )


def _is_crowd(annotation: dict[str, Any]) -> bool:
    """CVAT, which gives every shape an `occluded`, calls each painted mask a crowd although it is one object."""
    painted = isinstance(annotation.get("segmentation"), dict) and "occluded" in _attributes(annotation)
    return annotation.get("iscrowd") in (1, "1") and not painted


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    return attributes if isinstance(attributes := annotation.get("attributes"), dict) else {}


def _id(value: object) -> str:
    """An id as text, since converters write the same one as 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _is_polygon(values: object) -> bool:
    return isinstance(values, list) and len(values) >= 6 and len(values) % 2 == 0
