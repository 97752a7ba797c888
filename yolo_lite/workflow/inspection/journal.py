"""The record of a `predict` run in progress: its settings, and then a line for each frame that it has searched.

The tables and the report are made from this file alone, and a line counts only when it is whole. So a run can be
stopped at any moment, and one that is resumed ends with the same results as one that never stopped.
"""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import write_whole
from yolo_lite.workflow.common.sources import Sources

from .following import Follower
from .motion import Step


@dataclass
class Entry:
    """All that the results need of one photo or frame."""

    file: str
    number: int | None  # these two as in its `Frame`
    time: float | None
    shape: tuple[int, int]
    boxes: list[list[float]]
    scores: list[float]
    labels: list[int]
    sequence: str | None = None  # the video, stack or folder through which its objects are followed
    frame: int = 0  # its number in that
    step: Step | None = None  # of the camera, from the frame before
    crops: dict[int, bytes] = field(default_factory=dict)  # of each detection that may be a finding's view
    overview: bytes = b""
    picture: str | None = None
    lesson: tuple[str, int, float] | None = None  # with --labels: its name in the dataset, and its `worth`
    failures: list[str] = field(default_factory=list)  # files found unreadable since the entry before

    def follow(self, follower: Follower, key: int = 0) -> list[int]:
        boxes = np.array(self.boxes).reshape(-1, 4)
        return follower.update(self.frame, self.shape, self.step, boxes, self.scores, self.labels, key)

    def line(self) -> bytes:
        crops = [(index, base64.b64encode(jpeg).decode()) for index, jpeg in self.crops.items()]
        overview = base64.b64encode(self.overview).decode()
        return json.dumps(vars(self) | {"crops": crops, "overview": overview}).encode() + b"\n"

    @classmethod
    def parse(cls, line: bytes) -> Entry:
        given = json.loads(line)
        given["crops"] = {index: base64.b64decode(text) for index, text in given["crops"]}
        given["overview"] = base64.b64decode(given["overview"])
        return cls(**given | {name: given[name] and tuple(given[name]) for name in ("shape", "step", "lesson")})


class Journal:
    """`settings` is everything that decides the results. A resumed run must have the same."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self.folder, self.heading = folder, json.dumps(settings).encode() + b"\n"
        self.path, self.receipt = folder / "progress.jsonl", folder / ".finished"

    @property
    def unfinished(self) -> bool:
        return self.path.exists()

    @property
    def finished(self) -> bool:
        return self.receipt.exists() and (self.folder / "report.html").exists() and not self.unfinished

    def check_settings(self) -> None:
        with (self.path if self.unfinished else self.receipt).open("rb") as file:
            try:
                before = dict(json.loads(file.readline()))
            except ValueError, TypeError:
                raise UserError(f"{file.name} is damaged, so the run cannot be resumed; choose another --out") from None
        now = json.loads(self.heading)
        if changes := [f"{k} was {before.get(k)!r} and is now {v!r}" for k, v in now.items() if before.get(k) != v]:
            raise UserError(f"cannot resume {self.folder} with other settings: {'; '.join(changes)}")

    def entries(self, start: int = 0) -> Iterator[tuple[int, Entry]]:
        """Each whole entry from the key `start` on, with its key. Afterwards, `end` is where the last one ends."""
        with self.path.open("rb") as file, suppress(ValueError):  # a power cut can leave a line of zeros
            self.end = file.seek(start) or len(file.readline())
            while (line := file.readline()).endswith(b"\n"):
                yield self.end, Entry.parse(line)
                self.end += len(line)

    def at(self, key: int) -> Entry:
        with self.path.open("rb") as file:
            file.seek(key)
            return Entry.parse(file.readline())

    def begin(self) -> None:
        if not self.unfinished:
            write_whole(self.path, self.heading)

    def reopen(self) -> BinaryIO:
        """To add lines after those that `entries` has gone through."""
        os.truncate(self.path, self.end)
        return self.path.open("ab")

    def finish(self) -> None:
        write_whole(self.receipt, self.heading)
        self.path.unlink()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def sources_digest(sources: Sources) -> str:
    """Of the files' names, sizes and dates. Reading them all would take as long as a good part of the run."""
    digest = hashlib.sha256()
    for file in sources.files:
        with suppress(OSError):  # it is reported when its turn comes
            status = os.stat(os.path.join(sources.root, file))
            digest.update(ascii((file, status.st_size, int(status.st_mtime))).encode())
    return f"{len(sources.files)} files ({digest.hexdigest()[:16]})"
