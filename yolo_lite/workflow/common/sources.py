"""What `predict` is given: files, folders and glob patterns, streamed as frames."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from .data.paths import IMAGE_FOLDERS, SPLIT_WORDS
from .errors import MissingExtra, UserError
from .files import refuse_inside, refuse_used
from .images import is_image, list_files, read_image, read_pages, stack_shape
from .threads import map_ahead
from .video import is_video, read_video

log = logging.getLogger(__name__)


class Frame(NamedTuple):
    """A still image, one frame of a video, or one page of a file that has several."""

    file: str  # its path below the folder that holds all the sources, with "/": no two files share it
    image: Tensor  # uint8 RGB (3, H, W), upright
    number: int | None = None  # in its video or among its pages, from 0
    time: float | None = None  # in seconds from its video's start; a page has none


class Sources:
    """Iterate for every `Frame` of the files that `patterns` name. An unreadable file is logged and passed over.

    sources = Sources(["photos", "more/*.jpg"])
    sources.check_output(out)
    for frame in sources:
        ...
    sources.raise_failures()  # once the others' results are written
    """

    def __init__(self, patterns: Sequence[str | Path]) -> None:
        if not patterns:
            raise UserError("name at least one image, video, folder or glob pattern")
        paths = [Path(os.path.abspath(path)) for pattern in patterns for path in expand(pattern)]
        self.folders = [path for path in paths if path.is_dir()]
        self.root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
        files = (file for path in paths for file in (media_in(path) if path.is_dir() else [path]))
        self.files = list(dict.fromkeys(file.relative_to(self.root).as_posix() for file in files))
        self.failures: list[str] = []
        if not self.files:
            raise UserError(f"there is no image or video in {', '.join(map(str, patterns))}")

    def check_output(self, out: Path) -> None:
        """Refuse a folder that is in use, that lies among the inputs, or that is part of their dataset."""
        refuse_used(out)
        for folder in self.folders:
            if out.resolve().is_relative_to(folder.resolve()):
                raise UserError(f"{out} is inside the source {folder}, which is only read; choose another --out")
        for folder in (self.root, *self.root.parents):  # a data.yaml may also lie among a user's own files
            if os.path.exists(folder / "data.yaml") and any(map(holds_photos, os.listdir(folder))):
                refuse_inside(out, folder)

    def __iter__(self) -> Iterator[Frame]:
        return self.stream(self.files)

    def after(self, file: str, number: int | None = None) -> Iterator[Frame]:
        """The frames that follow frame `number` of `file`, or the whole file. Earlier files are not opened."""
        if file not in self.files:
            raise UserError(f"cannot go on after {file}, which is not among the sources")
        if number is not None:
            yield from self.numbered(file, number + 1)
        yield from self.stream(self.files[self.files.index(file) + 1 :])

    def stream(self, files: Iterable[str]) -> Iterator[Frame]:
        for frames in map_ahead(self.frames, self.sized(files), pixels=lambda sized: sized[1]):
            yield from frames

    def sized(self, files: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Each file with its pixels, from its header. A video or a file of several pages has 0."""
        for file in files:
            with self.reporting():
                pages, height, width = (0, 0, 0) if is_video(file) else stack_shape(self.root / file)
                yield file, height * width if pages == 1 else 0

    def frames(self, sized: tuple[str, int]) -> Iterable[Frame]:
        """A photo is decoded now, and a video or a stack as the result is iterated."""
        file, pixels = sized
        with self.reporting():
            return [Frame(file, read_image(self.root / file))] if pixels else self.numbered(file)
        return []

    def numbered(self, file: str, first: int = 0) -> Iterator[Frame]:
        with self.reporting():
            if is_video(file):
                frames = (Frame(file, *frame) for frame in read_video(self.root / file, first))
                yield from filter(None, takewhile(bool, map_ahead(lambda _: next(frames, None), count(), workers=1)))
            else:
                yield from (Frame(file, *page) for page in read_pages(self.root / file, first))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError, MissingExtra) as error:  # without PyAV, the photos still count
            log.error("%s", error)
            self.failures.append(str(error).replace(f"{self.root}{os.sep}", ""))

    def raise_failures(self) -> None:
        if self.failures:
            raise UserError(f"{len(self.failures)} of {len(self.files)} files could not be read: see above")


def expand(pattern: str | Path) -> list[str]:
    """A name that exists is taken as it is, even with [ or * in it."""
    name = os.path.expanduser(pattern)
    if os.path.lexists(name):
        return [name]
    matches = sorted(glob.glob(name, recursive=True), key=natural_order)
    if not matches:
        raise FileNotFoundError(f"there is no file or folder {pattern}")
    return [match for match in matches if os.path.isdir(match) or is_image(match) or is_video(match)] or matches


def holds_photos(name: str) -> bool:
    """Whether a dataset would call a folder so."""
    return name.lower() in IMAGE_FOLDERS or name.lower() in SPLIT_WORDS


def media_in(folder: Path) -> list[Path]:
    return sorted((path for path in list_files(folder) if is_image(path) or is_video(path)), key=natural_order)


def natural_order(path: str | Path) -> list[tuple[list[str | int], str]]:
    """A key that compares digits as numbers, so that frame2 comes before frame10."""
    return [
        ([int(run) if place % 2 else run for place, run in enumerate(re.split("([0-9]+)", name))], name)
        for name in Path(path).parts
    ]
