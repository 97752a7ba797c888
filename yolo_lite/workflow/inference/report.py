"""The inspection report: one offline page, on which a reader sorts through the findings and confirms them."""

import base64
import heapq
import io
import json
import math
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image
from torch import Tensor

from yolo_lite.workflow.common.files import write_whole

MAX_CROPS = 20_000
CROP_PIXELS, OVERVIEW_PIXELS = 160 * 160, 640 * 360
CONTEXT = 0.15  # how much shows around a box, as a share of its longer side


class Finding(NamedTuple):
    file: str
    label: int
    score: float
    box: list[float]  # corners in pixels
    frame: int | None = None  # in its video or sequence
    time: float | None = None  # in seconds from its video's start
    crop: bytes = b""  # from `crop`
    picture: str | None = None  # the path of its drawn picture, from the report's folder
    shape: tuple[int, int] = (0, 0)  # its photo's height and width
    first_frame: int | None = None
    last_frame: int | None = None
    travelled: float | None = None  # by the camera, in pixels from the start of its sequence


def crop(image: Tensor, box: Sequence[float]) -> bytes:
    """A small JPEG of a box and its surroundings in a uint8 (3, H, W) image."""
    left, top, right, bottom = surroundings(box, *image.shape[1:])
    return small_jpeg(image[:, top:bottom, left:right], CROP_PIXELS)


def overview(image: Tensor) -> bytes:
    """A small JPEG of a whole uint8 (3, H, W) image."""
    return small_jpeg(image, OVERVIEW_PIXELS)


def surroundings(box: Sequence[float], height: int, width: int) -> tuple[int, int, int, int]:
    """The corners of what a crop shows: at least one pixel of the image."""
    x1, y1, x2, y2 = box
    margin = max(8, CONTEXT * max(x2 - x1, y2 - y1))
    left, top = max(0, min(int(x1 - margin), width - 1)), max(0, min(int(y1 - margin), height - 1))
    right, bottom = min(math.ceil(x2 + margin), width), min(math.ceil(y2 + margin), height)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def small_jpeg(image: Tensor, pixels: int) -> bytes:
    """The image, shrunk by a whole factor to at most about so many pixels. That is far quicker than resampling."""
    _, height, width = image.shape
    factor = math.ceil(max(math.sqrt(height * width / pixels), max(height, width) / 16_000))
    step = (factor + 1) // 2 if factor > 3 else 1  # a large image is thinned before it is copied
    picture = Image.fromarray(image[:, ::step, ::step].permute(1, 2, 0).contiguous().numpy())
    picture.reduce(math.ceil(factor / step)).save(jpeg := io.BytesIO(), "JPEG", quality=60)
    return jpeg.getvalue()


class Report:
    """Counts every finding, and shows the surest of each class, so that a common class cannot crowd out a rare one.

    The pictures wait in a temporary file in `folder`, which lasts for a `with` block.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, classes
        self.room = max(1, MAX_CROPS // len(classes))
        self.counts: list[Counter[int]] = [Counter() for _ in classes]  # by score in whole per cent
        self.surest: list[list[tuple[float, int]]] = [[] for _ in classes]  # heaps of (score, -place in the file)
        self.empty: list[str] = []

    def __enter__(self) -> Self:
        self.waiting = tempfile.TemporaryFile(dir=self.folder)
        return self

    def __exit__(self, *error: object) -> None:
        self.waiting.close()

    def crop(self, image: Tensor, box: Sequence[float], score: float, label: int) -> bytes:
        return crop(image, box)

    def add(self, finding: Finding, overview: bytes = b"") -> None:
        """`overview` is of the finding's photo or frame. It is stored once, however many findings bring it."""
        percent = math.floor(100 * finding.score)
        self.counts[finding.label][percent] += 1
        heap = self.surest[finding.label]
        keep = heapq.heappush if len(heap) < self.room else heapq.heappushpop
        keep(heap, (finding.score, -self.waiting.tell()))  # of equal scores, the earlier stays
        crop = base64.b64encode(finding.crop).decode()
        self.waiting.write(in_script({**finding._asdict(), "percent": percent, "crop": crop}) + b",\n")

    def add_empty(self, file: str) -> None:
        """A photo without a finding."""
        self.empty.append(file)

    def write(
        self,
        *,
        model: str,
        source: str = "",
        conf: float | Mapping[str, float],
        images: int,
        failures: Sequence[str],
        finished: bool,
    ) -> None:
        """Replace report.html in one step."""
        about = {"model": model, "source": source, "images": images, "failures": failures, "finished": finished}
        about |= {"conf": 0 if isinstance(conf, Mapping) else conf, "classes": self.classes, "counts": self.counts}
        head, middle, tail = resources.files(__package__).joinpath("report.html").read_bytes().split(b"/*DATA*/")
        rows = []
        for place in sorted(-place for heap in self.surest for _, place in heap):
            self.waiting.seek(place)
            rows.append(self.waiting.readline())
        write_whole(self.folder / "report.html", b"".join([head, in_script(about), middle, *rows, tail]))


def in_script(value: Any) -> bytes:
    """JSON that is safe inside <script>: without any "<", no name can close the element."""
    return json.dumps(value).replace("<", "\\u003c").encode()
