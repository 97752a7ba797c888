"""Saving photos and videos with their boxes drawn. A file appears under its name only when it is whole."""

from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolo_lite.workflow.common.drawing import draw_boxes
from yolo_lite.workflow.common.extras import require
from yolo_lite.workflow.common.files import replacing
from yolo_lite.workflow.common.sources import Frame

from .journal import Entry

JPEG_SIDE = 65_500  # the longest that a JPEG can be
FILM_SIDE = 960  # a video is shrunk to at most this; at full size, encoding it would take longer than the search
TICK = Fraction(1, 90_000)  # of a second, in a drawn video's times


def create(path: Path) -> AbstractContextManager[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return replacing(path, sync=False)


def frame_name(frame: Frame) -> str:
    return frame.file if frame.number is None else f"{frame.file}/{frame.number:06d}.jpg"


def with_suffix(name: str, suffixes: tuple[str, ...], taken: Container[str]) -> str:
    """`name`, made to end in one of `suffixes`. So a.png gives a.png.jpg, unless another source has that name."""
    if name.lower().endswith(suffixes):
        return name
    while name + suffixes[0] in taken:
        name += "-2"
    return name + suffixes[0]


def save(picture: Image.Image, folder: Path, name: str, taken: Container[str] = (), quality: int = 85) -> str:
    """Returns the name that it got."""
    kind, suffixes = ("JPEG", (".jpg", ".jpeg")) if max(picture.size) <= JPEG_SIDE else ("PNG", (".png",))
    name = with_suffix(name, suffixes, taken)
    with create(folder / name) as file:
        picture.save(file, kind, quality=quality, compress_level=1)
    return name


def drawn(image: Tensor, entry: Entry, classes: Sequence[str]) -> Image.Image:
    """The entry's boxes on its image, which may have been shrunk."""
    boxes = torch.tensor(entry.boxes).view(-1, 4) * (image.shape[2] / entry.shape[1])
    return draw_boxes(image, boxes, torch.tensor(entry.labels), classes, torch.tensor(entry.scores))


def film_sized(image: Tensor) -> Tensor:
    """A uint8 (3, H, W) frame, thinned by a whole factor to at most `FILM_SIDE`."""
    step = -(-max(image.shape) // FILM_SIDE)
    pixels = image.permute(1, 2, 0).contiguous().numpy().view("V3")  # a pixel is copied in one piece, which is quicker
    return torch.from_numpy(np.ascontiguousarray(pixels[::step, ::step]).view(np.uint8)).permute(2, 0, 1)


class Films:
    """Writes an MP4 into `folder` for each video whose frames it is given. `close` ends the last one."""

    def __init__(self, folder: Path, taken: Container[str]) -> None:
        self.folder, self.taken = folder, taken
        self.file: str | None = None
        self.ticks = -1  # the last frame's time
        self.opened = ExitStack()

    def add(self, file: str, time: float, picture: Image.Image) -> None:
        av = require("av", "video")
        if file != self.file:
            self.close()
            self.start(av, file, *picture.size)
        frame = av.VideoFrame.from_numpy_buffer(np.asarray(picture), format="rgb24")
        self.ticks = max(round(time / TICK), self.ticks + 1)  # a damaged video's times may go back
        frame.pts, frame.time_base = self.ticks, TICK
        self.video.mux(self.stream.encode(frame))

    def start(self, av: Any, file: str, width: int, height: int) -> None:
        with ExitStack() as stack:  # removes the file if this fails
            target = stack.enter_context(create(self.folder / with_suffix(file, (".mp4",), self.taken)))
            self.video = stack.enter_context(av.open(target, "w", format="mp4"))
            size = {"width": width + width % 2, "height": height + height % 2}  # H.264 halves them for colour
            self.stream = self.video.add_stream("libx264", 30, {"preset": "ultrafast"}, time_base=TICK, **size)
            stack.callback(lambda: self.video.mux(self.stream.encode()))
            self.file, self.ticks, self.opened = file, -1, stack.pop_all()

    def close(self, error: BaseException | None = None) -> None:
        """After an `error` of writing, the unfinished file is removed."""
        self.file = None
        self.opened.__exit__(type(error) if error else None, error, None)
