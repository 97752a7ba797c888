"""Label Studio's own labels: one JSON file with a task for each image."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.data.paths import address_path
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import image_shape, is_image

from .documents import read_json, records
from .labels import Box, Entry, Labels, Listing, class_name, limit_boxes, number, stated_shape
from .shapes import POINTS, around, ellipse, points_of, turned


def read_label_studio(file: Path, problems: Problems) -> Listing | None:
    """None if it is JSON of some other kind. Of a task's annotations, the ground truth counts, or else the latest."""
    tasks = read_json(file)
    if not isinstance(tasks, list) or not any(
        isinstance(t, dict) and {"data", "annotations"} <= t.keys() for t in tasks
    ):
        return None
    entries = []
    for position, task in enumerate(tasks, 1):
        where = f"{file}, task {position}"
        with problems.catching():
            done = [each for each in records(task, "annotations", where) if not each.get("was_cancelled")]
            if not done:  # nobody has said that the photo shows nothing
                problems.warn("tasks that were skipped or not yet labelled, left out", file)
                continue
            problems.warn(
                "further annotations of a task, passed over for its ground truth or latest", file, len(done) - 1
            )
            done.sort(key=lambda each: (bool(each.get("ground_truth")), str(each.get("updated_at") or "")))
            entries.append(Entry(_image_name(task.get("data"), where), partial(_labels, file, where, done[-1])))
    return Listing(entries)


def _image_name(data: object, where: str) -> str:
    """The key for the image is the user's own choice."""
    values = data.values() if isinstance(data, dict) else []
    names = [name for value in values if isinstance(value, str) and is_image(name := address_path(value))]
    if len(names) != 1:
        raise UserError(f"{where}: its `data` names {len(names)} images, and needs one")
    return names[0]


def _labels(file: Path, where: str, annotation: dict[str, Any], image: Path, problems: Problems) -> Labels:
    regions: defaultdict[object, dict[str, Any]] = defaultdict(dict)  # an outline and its class may be two results
    shape = stated = image_shape(image)
    for position, result in enumerate(records(annotation, "result", where), 1):
        if result.get("type") == "relation":
            continue
        if not isinstance(result.get("value"), dict):
            raise UserError(f"{where}: result {position} has no `value`")
        region = regions[str(result.get("id") or "") or position]
        region.update(result["value"])
        if result.get("type") in ("keypoint", "keypointlabels"):
            region["is_point"] = True
        if stated_shape(result.get("original_height"), result.get("original_width"), where) == shape[::-1]:
            stated = shape[1], shape[0]  # labelled on its side. At any other size, per cent still fit.
    limit_boxes(len(regions), where)
    boxes = []
    for position, region in enumerate(regions.values(), 1):
        if "is_point" in region:
            problems.warn(POINTS, file)
        elif any(key in ("x", "points", "rle") or key.endswith("labels") for key in region):  # not a choice or a note
            with problems.catching(f"{where}, region {position}"):
                boxes.append(_box(region, stated[1] / 100, stated[0] / 100))
    return Labels(file, boxes, shape=stated)


def _box(region: dict[str, Any], per_x: float, per_y: float) -> Box:
    """From per cent of the image's sides to pixels, in which a turn keeps its angles."""
    names = [
        name for key, value in region.items() if key.endswith("labels") and isinstance(value, list) for name in value
    ]
    if len(names) != 1:
        raise UserError(f"it has {len(names)} labels, and needs one")
    name = class_name(names[0])
    if "rle" in region:
        raise UserError("a brush mask cannot be read; draw it as a rectangle or a polygon")
    if "points" in region:
        return around(name, [(x * per_x, y * per_y) for x, y in points_of(region["points"])])

    def pixels(along_x: str, along_y: str) -> tuple[float, float]:
        return number(region.get(along_x), along_x) * per_x, number(region.get(along_y), along_y) * per_y

    (x, y), degrees = pixels("x", "y"), number(region.get("rotation") or 0, "rotation")
    if "radiusX" in region:
        return ellipse(name, x, y, *pixels("radiusX", "radiusY"), degrees)
    width, height = pixels("width", "height")
    return turned(Box(name, x, y, x + width, y + height), degrees, pivot=(x, y))
