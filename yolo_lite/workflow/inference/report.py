"""The inspection report: one offline page, on which a reader sorts through the findings and confirms them."""

import base64
import hashlib
import heapq
import io
import json
import math
import os
import posixpath
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote
from weakref import WeakValueDictionary

from PIL import Image
from torch import Tensor

from yolo_lite.workflow.common.drawing import class_colour, is_fault, percent
from yolo_lite.workflow.common.files import as_text, replacing
from yolo_lite.workflow.common.images import is_image

from .selection import CONF, Conf

MAX_SHOWN = 20_000  # findings on a page, and likewise names of photos without one. The rest are only counted.
OVERVIEW_BYTES = 12_000_000  # once the overviews add up to this, further ones shrink to a quarter of their sides
CROP_PIXELS, OVERVIEW_PIXELS = 160 * 160, 640 * 360
CONTEXT = 0.15  # how much shows around a box, as a share of its longer side
STRIP = 3  # a photo over so many times longer than wide is a survey by itself
ROOT = r"(?:[A-Za-z]:|~|\.\.)?[/\\]+(?=\S)"
# The folders of a local path in a sentence. Their names may hold spaces, but ": " or another path ends them.
FOLDERS = re.compile(rf"""(?<![^\s'"(]){ROOT}(?:(?:(?!: | ['"(]?{ROOT})[^/\\])+[/\\]+)*""")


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


@dataclass(frozen=True)
class Stored:
    """Where a JPEG waits in the temporary file."""

    start: int
    size: int


class Kept(NamedTuple):
    """A finding that the page will show. Of two, the lesser is the first to go."""

    score: float
    earliness: int
    finding: Finding
    crop: Stored
    overview: Stored


class Report:
    """Counts every finding, and keeps the surest of each class, so that a common class cannot crowd out a rare one.

    Their JPEGs wait in a temporary file in `folder`, which lasts for a `with` block.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, classes
        self.totals: Counter[int] = Counter()
        self.kept: list[list[Kept]] = [[] for _ in classes]  # a heap for each class
        self.overviews: WeakValueDictionary[tuple, Stored] = WeakValueDictionary()  # each goes with its last finding
        self.empty: dict[str, None] = {}
        self.empty_total = 0

    def __enter__(self) -> Self:
        self.waiting = tempfile.TemporaryFile(dir=self.folder)
        return self

    def __exit__(self, *error: object) -> None:
        self.waiting.close()

    def add(self, finding: Finding, overview: bytes = b"") -> None:
        """`overview` is of the finding's photo or frame. It is stored once, however many findings bring it."""
        self.totals[finding.label] += 1
        heap, fullest = self.kept[finding.label], max(self.kept, key=len)
        donor = None  # on a full page, the class that gives up its least sure finding
        if self.totals.total() > MAX_SHOWN:
            donor = fullest if len(fullest) > len(heap) + 1 or not heap else heap
            if donor is heap and finding.score <= heap[0].score:
                return
        key = finding.file, finding.frame
        photo = self.overviews[key] = self.overviews.get(key) or self.store(overview)
        kept = Kept(finding.score, -self.totals.total(), finding._replace(crop=b""), self.store(finding.crop), photo)
        if donor:
            heapq.heappop(donor)
        heapq.heappush(heap, kept)

    def add_empty(self, file: str) -> None:
        """A photo without a finding."""
        self.empty_total += 1
        if len(self.empty) < MAX_SHOWN:
            self.empty[file] = None

    def store(self, jpeg: bytes) -> Stored:
        return Stored(self.waiting.seek(0, os.SEEK_END), self.waiting.write(jpeg))

    def fetch(self, stored: Stored) -> bytes:
        self.waiting.seek(stored.start)
        return self.waiting.read(stored.size)

    def write(
        self, *, model: str, source: str, conf: Conf, images: int, failures: Sequence[str], finished: bool
    ) -> None:
        """Replace report.html in one step."""
        shown = [kept for heap in self.kept for kept in heap]
        shown.sort(key=lambda kept: (is_fault(self.classes[kept.finding.label]), *kept[:2]), reverse=True)
        # The page's JPEGs are numbered: first each finding's crop, then the overviews.
        overviews = {stored: n for n, stored in enumerate(dict.fromkeys(kept.overview for kept in shown), len(shown))}
        run = {
            "date": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            "model": FOLDERS.sub("", model),
            "source": FOLDERS.sub("", source.rstrip("/\\")),
            "conf": describe_conf(conf, self.classes),
            "images": images,
            "failures": [FOLDERS.sub("", failure) for failure in failures],
            "finished": finished,
            "classes": [self.describe_class(label, name) for label, name in enumerate(self.classes)],
            "empty": {"files": list(self.empty), "total": self.empty_total},
            "findings": [self.describe(kept, n, overviews[kept.overview]) for n, kept in enumerate(shown)],
        }
        with replacing(self.folder / "report.html") as page:
            # The template's comments name what goes in their place: the data, or another file.
            for index, part in enumerate(re.split(r"/\*([\w.]+)\*/", asset("report.html"))):
                if part == "JPEGS":
                    page.writelines(base64.b64encode(jpeg) + b"\n" for jpeg in self.jpegs(shown, list(overviews)))
                elif part == "RUN":
                    page.write(in_script(run).encode())
                else:
                    page.write((asset(part) if index % 2 else part).encode())

    def describe_class(self, label: int, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "cell": as_text(name),
            "colour": f"rgb{class_colour(label)}",
            "fault": is_fault(name),
            "total": self.totals[label],
        }

    def describe(self, kept: Kept, crop_number: int, overview_number: int) -> dict[str, Any]:
        finding = kept.finding
        identity = ascii((finding.file, finding.frame, self.classes[finding.label], finding.score, finding.box))
        row = finding._asdict() | {
            "id": hashlib.sha256(identity.encode()).hexdigest()[:16],  # the browser keeps a reader's mark under this
            "crop": crop_number,
            "overview": overview_number,
            "arrival": -kept.earliness,
            "cell": as_text(finding.file),
            "percent": percent(finding.score),
            "box": [round(value, 1) for value in finding.box],
            "window": surroundings(finding.box, *finding.shape),
            "picture": finding.picture and quote(os.fsencode(finding.picture)),
            **place_in_survey(finding),
        }
        return {key: value for key, value in row.items() if value is not None}

    def jpegs(self, shown: Sequence[Kept], overviews: Sequence[Stored]) -> Iterator[bytes]:
        yield from (self.fetch(kept.crop) for kept in shown)
        spent = 0
        for jpeg in map(self.fetch, overviews):
            spent += len(jpeg)
            yield shrunk(jpeg) if jpeg and spent > OVERVIEW_BYTES else jpeg


def place_in_survey(finding: Finding) -> dict[str, Any]:
    """The video, folder of frames or strip that a finding lies along, how far along, and how long that is at least."""
    if finding.travelled is not None:
        in_folder = finding.time is None and is_image(finding.file)
        survey = posixpath.dirname(finding.file) if in_folder else finding.file
        return {"survey": survey, "along": round(finding.travelled), "length": round(finding.travelled)}
    height, width = finding.shape
    if finding.frame is None and max(height, width) > STRIP * min(height, width):
        start, end = finding.box[height > width :: 2]
        return {"survey": finding.file, "along": round((start + end) / 2), "length": max(height, width)}
    return {}


def describe_conf(conf: Conf, classes: Sequence[str]) -> str:
    if not isinstance(conf, Mapping):
        return f"{100 * conf:.3g}%"
    others = {"others": CONF} if set(classes) - set(conf) else {}
    return ", ".join(f"{name} {100 * value:.3g}%" for name, value in [*conf.items(), *others.items()])


def shrunk(jpeg: bytes) -> bytes:
    picture = Image.open(io.BytesIO(jpeg))
    picture.draft("RGB", (max(1, picture.width // 4), max(1, picture.height // 4)))  # it is decoded at that size
    picture.save(small := io.BytesIO(), "JPEG", quality=60, optimize=True)
    return small.getvalue()


def asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def in_script(value: Any) -> str:
    """JSON that is safe inside <script>: without any "<", no name can close the element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
