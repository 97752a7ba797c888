"""The inspection report: one offline page, with counts by class and the findings as crops."""

import base64
import heapq
import io
import json
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image, ImageDraw
from torch import Tensor

from yolo_lite.workflow.common.drawing import class_colour
from yolo_lite.workflow.common.images import fit_shape

MAX_CROPS = 20_000  # shared evenly by the classes; a page of this many is about 70 MB
CROP_SIDE = 160
CONTEXT = 0.15  # how much shows around a box, as a share of its longer side


class Finding(NamedTuple):
    file: str
    label: int
    score: float
    box: list[float]  # corners in pixels
    frame: int | None  # for a video, with its time in seconds
    time: float | None
    crop: bytes | None  # a JPEG, unless the page has no room for it


class Report:
    """Counts every finding, and shows the surest of each class, so that a common class cannot crowd out a rare one.

    The crops wait in a temporary file in `folder`, which lasts for a `with` block.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, classes
        self.room = max(1, MAX_CROPS // len(classes))
        self.counts: list[Counter[int]] = [Counter() for _ in classes]  # by score in whole per cent
        self.surest: list[list[tuple[float, int]]] = [[] for _ in classes]  # heaps of (score, -place in the file)

    def __enter__(self) -> Self:
        self.waiting = tempfile.TemporaryFile(dir=self.folder)
        return self

    def __exit__(self, *error: object) -> None:
        self.waiting.close()

    def crop(self, image: Tensor, box: Sequence[float], score: float, label: int) -> bytes | None:
        """A small JPEG of the box in a uint8 (3, H, W) image, or None if its class is full of surer findings."""
        if len(self.surest[label]) == self.room and score <= self.surest[label][0][0]:
            return None
        x1, y1, x2, y2 = box
        margin = max(4, CONTEXT * max(x2 - x1, y2 - y1))
        left, top = max(0, int(x1 - margin)), max(0, int(y1 - margin))
        pixels = image[:, top : math.ceil(y2 + margin), left : math.ceil(x2 + margin)]
        step = max(1, max(pixels.shape) // (4 * CROP_SIDE))  # a huge box is thinned before it is copied
        _, height, width = pixels.shape
        picture = Image.fromarray(pixels[:, ::step, ::step].permute(1, 2, 0).numpy())
        picture = picture.resize(fit_shape(height, width, CROP_SIDE)[::-1], Image.Resampling.BILINEAR)
        scale = CROP_SIDE / max(height, width)
        corners = [(value - origin) * scale for value, origin in zip(box, (left, top, left, top))]
        ImageDraw.Draw(picture).rectangle(corners, outline=class_colour(label))
        picture.save(jpeg := io.BytesIO(), "JPEG")
        return jpeg.getvalue()

    def add(self, finding: Finding) -> None:
        percent = math.floor(100 * finding.score)
        self.counts[finding.label][percent] += 1
        if finding.crop is not None:
            heap = self.surest[finding.label]
            keep = heapq.heappush if len(heap) < self.room else heapq.heappushpop
            keep(heap, (finding.score, -self.waiting.tell()))  # of equal scores, the earlier stays
            crop = base64.b64encode(finding.crop).decode()
            self.waiting.write(in_script({**finding._asdict(), "percent": percent, "crop": crop}) + b",\n")

    def write(self, **about: Any) -> None:
        """Write report.html. `about` is what the page says of the whole run."""
        head, middle, tail = resources.files(__package__).joinpath("report.html").read_bytes().split(b"/*DATA*/")
        with (self.folder / "report.html").open("xb") as page:
            page.write(head + in_script({**about, "classes": self.classes, "counts": self.counts}) + middle)
            for place in sorted(-place for heap in self.surest for _, place in heap):
                self.waiting.seek(place)
                page.write(self.waiting.readline())
            page.write(tail)


def in_script(value: Any) -> bytes:
    """JSON that is safe inside <script>: without any "<", no name can close the element."""
    return json.dumps(value).replace("<", "\\u003c").encode()
