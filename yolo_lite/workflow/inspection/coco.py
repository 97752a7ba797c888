"""Detections in the form of COCO's results, which its evaluation tools read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolo_lite.workflow.common.data.paths import path_parts
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.documents import read_json

from .journal import Entry
from .tables import Row


class CocoIds:
    """The ids that an annotation file gives to `files` and `classes`. Without one, both are counted from 1."""

    def __init__(self, files: Sequence[str], classes: Sequence[str], annotations: Path | None) -> None:
        self.images: dict[str, int] = {}
        self.categories = list(range(1, len(classes) + 1))
        if annotations is None:
            return
        document = read_json(annotations)
        listed = defaultdict(list)
        try:
            categories = {str(category["name"]): category["id"] for category in document["categories"]}
            for image in document["images"]:
                parts = path_parts(image["file_name"])
                listed[parts[-1]].append((parts, image["id"]))
        except LookupError, TypeError:
            raise UserError(f"{annotations}: it does not list images and categories as a COCO file does") from None
        if absent := [name for name in classes if name not in categories]:
            raise UserError(f"{annotations}: it has no category {absent[0]!r}, which the model has")
        self.categories = [categories[name] for name in classes]
        for file in files:
            own = path_parts(file)
            ids = [id_ for parts, id_ in listed[own[-1]] if parts[-len(own) :] == own[-len(parts) :]]
            if len(ids) != 1:
                raise UserError(f"{annotations}: it lists {len(ids)} images that could be {file}")
            self.images[file] = ids[0]

    def results(self, entry: Entry, count: int) -> Iterator[Row]:
        """For the `count`th photo or frame of a run."""
        image = {"image_id": self.images.get(entry.file, count), "file_name": entry.file}
        for (x1, y1, x2, y2), score, label in zip(entry.boxes, entry.scores, entry.labels):
            yield image | {"category_id": self.categories[label], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
