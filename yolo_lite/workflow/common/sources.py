"""What `predict` is given: files, folders and glob patterns, streamed as frames."""

import glob
import logging
import os
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from .data.paths import IMAGE_FOLDERS, SPLIT_WORDS
from .errors import UserError
from .files import refuse_inside, refuse_used
from .images import is_image, list_files, read_image
from .threads import map_ahead
from .video import is_video, read_video

log = logging.getLogger(__name__)


class Frame(NamedTuple):
    """A still image, or one frame of a video."""

    file: str  # its path below the folder that holds all the sources, with "/": no two files share it
    image: Tensor  # uint8 RGB (3, H, W), upright
    number: int | None = None  # in its video, from 0
    time: float | None = None  # in seconds from its video's start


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
        for are_videos, files in groupby(self.files, is_video):
            if are_videos:
                for file in files:
                    yield from self.video(file)
            else:
                yield from filter(None, map_ahead(self.still, files))

    def still(self, file: str) -> Frame | None:
        try:
            return Frame(file, read_image(self.root / file))
        except (ValueError, OSError) as error:
            self.report(error)
            return None

    def video(self, file: str) -> Iterator[Frame]:
        frames = (Frame(file, image, n, time) for n, (image, time) in enumerate(read_video(self.root / file)))
        try:
            for frame in map_ahead(lambda _: next(frames, None), count(), workers=1):
                if frame is None:
                    return
                yield frame
        except (ValueError, OSError, ModuleNotFoundError) as error:  # without PyAV, the photos still count
            self.report(error)

    def report(self, error: Exception) -> None:
        log.error("%s", error)
        self.failures.append(str(error))

    def raise_failures(self) -> None:
        if self.failures:
            raise UserError(f"{len(self.failures)} of {len(self.files)} files could not be read: see above")


def expand(pattern: str | Path) -> list[str]:
    """A name that exists is taken as it is, even with [ or * in it."""
    name = os.path.expanduser(pattern)
    if os.path.lexists(name):
        return [name]
    matches = sorted(glob.glob(name, recursive=True))
    if not matches:
        raise FileNotFoundError(f"there is no file or folder {pattern}")
    return [match for match in matches if os.path.isdir(match) or is_image(match) or is_video(match)] or matches


def holds_photos(name: str) -> bool:
    """Whether a dataset would call a folder so."""
    return name.lower() in IMAGE_FOLDERS or name.lower() in SPLIT_WORDS


def media_in(folder: Path) -> Iterator[Path]:
    return (path for path in list_files(folder) if is_image(path) or is_video(path))
