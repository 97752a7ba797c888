"""Reading a video frame by frame, with PyAV."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from .arrays import as_image
from .decoding import MAX_PIXELS
from .errors import UserError
from .extras import require

_SUFFIXES = ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .mts .m2ts .wmv .asf .flv .3gp .h264 .h265 .mjpeg"
VIDEO_SUFFIXES = frozenset(_SUFFIXES.split())
REORDERED = 16  # the most frames that H.264 or H.265 holds back
THREADS = 0  # that decode: as many as FFmpeg finds cores for


def is_video(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES


def read_video(path: Path, first: int = 0) -> Iterator[tuple[Tensor, int, float]]:
    """Each frame from `first` on as a player shows it, uint8 RGB (3, H, W), with its number and its time in seconds.

    Damage is reported after every frame that could be decoded. A lost frame's number is left out.
    """
    av = require("av", "video")
    try:
        # Whatever its suffix, a file can be a playlist of addresses, which FFmpeg would fetch.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as video:
            if not video.streams.video:
                raise UserError(f"{path}: it holds no video")
            stream = video.streams.video[0]
            converter, rate = av.video.reformatter.VideoReformatter(), float(stream.guessed_rate or 25)
            count, number, start, last, damaged = 0, -1, 0.0, 0.0, False
            for frame in decoded(av, video, stream):
                if frame is None:
                    damaged = True
                    continue
                time = last + 1 / rate if frame.time is None else frame.time  # a raw stream has no times
                if not count:
                    start, last, matrix = time, time, display_matrix(frame)
                number += max(1, round((time - last) * rate)) if damaged else 1
                count, last = count + 1, time
                width = max(1, round(frame.width * float(stream.sample_aspect_ratio or 1)))
                if width * frame.height > MAX_PIXELS:
                    raise UserError(f"{path}: its frames are over the limit of {MAX_PIXELS:,} pixels")
                if number >= first:
                    layout = "gray16le" if frame.format.name.startswith("gray16") else "rgb24"  # it may use fewer bits
                    pixels = converter.reformat(frame, width, frame.height, layout, threads=1).to_ndarray()
                    yield as_image(upright(pixels, matrix)), number, round(time - start, 6)
            if damaged or not count:
                raise UserError(f"{path}: the video is damaged or cut short; {count} frames were read")
    except av.FFmpegError as error:
        raise UserError(f"{path}: cannot read the video: {error.strerror}") from None


def decoded(av: Any, video: Any, stream: Any) -> Iterator[Any]:
    """The stream's frames, and None wherever something is damaged or missing."""
    stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", THREADS
    avi, end, damaged = video.format.name == "avi", 0.0, False
    held: list[Any] = []
    for packet in video.demux():  # sound too, which may go on after the pictures
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        try:
            frames, whole = packet.decode(), not packet.is_corrupt
        except av.FFmpegError:
            frames, whole = [], False
        if not whole or any(frame.is_corrupt for frame in frames):
            damaged = True
            yield None
        for frame in frames if avi else ():
            frame.pts = frame.dts  # AVI stores no time to show a frame at, and FFmpeg's guesses are out of order
        held += frames
        if damaged:  # a decoder that lost a key frame gives its neighbours in the wrong order
            held.sort(key=lambda frame: math.inf if frame.pts is None else frame.pts)
        while len(held) > REORDERED * damaged:
            yield held.pop(0)
    yield from held
    # FFmpeg stops without a word where a file is cut. AVI's header counts frames, and the others' time.
    counted = stream.frames * stream.time_base if avi else 0
    if 0 < end < max((video.duration or 0) / av.time_base, counted) - 1:
        yield None


def display_matrix(frame: Any) -> np.ndarray:
    """The (2, 2) matrix that takes a stored pixel's row vector (x, y) to where it is shown."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if stated is None else np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2]


def upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(H, W, ...) turned by quarters and mirrored, as a `display_matrix` says."""
    (a, b), (c, d) = matrix.tolist()
    whole = pixels.reshape(*pixels.shape[:2], -1)
    whole = whole.view(f"V{whole[0, 0].nbytes}")  # (H, W, 1): NumPy moves whole pixels much faster than their bytes
    if abs(b) > abs(a):
        whole, a, d = whole.swapaxes(0, 1), c, b
    return np.ascontiguousarray(whole[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]).view(pixels.dtype)
