"""Reading a video frame by frame, with PyAV."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .errors import UserError
from .extras import require

_SUFFIXES = ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .mts .m2ts .wmv .asf .flv .3gp .h264 .h265 .mjpeg"
VIDEO_SUFFIXES = frozenset(_SUFFIXES.split())


def is_video(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES


def read_video(path: Path) -> Iterator[tuple[Tensor, float]]:
    """Each frame as uint8 RGB (3, H, W), upright as a player shows it, and its time in seconds from the first."""
    av = require("av", "video")
    try:
        # Whatever its suffix, a file can be a playlist of addresses, which FFmpeg would fetch.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as video:
            if not video.streams.video:
                raise UserError(f"{path}: it holds no video")
            stream = video.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            start, count, end, damaged = None, 0, 0.0, False
            for packet in video.demux():  # sound too, which may go on after the pictures
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                damaged |= packet.is_corrupt
                for frame in packet.decode():
                    time = count / float(stream.guessed_rate) if frame.time is None else frame.time  # a raw stream
                    start, count = time if start is None else start, count + 1
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield torch.from_numpy(np.ascontiguousarray(pixels)).permute(2, 0, 1), time - start
            # FFmpeg stops without a word where a file is cut. AVI's header counts frames, and the others' time.
            promised = max((video.duration or 0) / av.time_base, stream.frames * stream.time_base)
            if damaged or not count or 0 < end < promised - 1:
                raise UserError(f"{path}: the video is damaged or cut short; {count} frames were read")
    except av.FFmpegError as error:
        raise UserError(f"{path}: cannot read the video: {error.strerror}") from None
