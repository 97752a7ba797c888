"""Finding the images that are frames of a video, and how far apart their views are.

Files that follow each other by name are slid over each other, as thumbnails. A run of them that match is a video if its
view, or else its labelled objects, move steadily. Photos of a jig or of look-alike scenes match too, but jump about.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.copies.alignment import detail
from yolo_lite.workflow.common.copies.landmarks import BLOCK, SIDE
from yolo_lite.workflow.common.copies.matching import Objects, Prints
from yolo_lite.workflow.common.sources import natural_order

MIN_FRAMES = 8
MIN_CORRELATION, MIN_SHARED = 0.6, 0.4  # of two frames' detail, and of their area
SKIPS = 2  # frames in a row that may fail to match, being blurred or covered
LEG = 0.15  # of a view. Frames are measured against a key frame until they are this far from it, so errors stay small
GAP = (0.56, 1.0)  # in views: under half of the picture is shared, and none of it where a video is long enough

_LAGS = torch.fft.fftfreq(2 * SIDE, 0.5)  # each shift of a padded thumbnail, in views
_SHARED = (1 - _LAGS.abs()).outer(1 - _LAGS.abs())
_WEIGHTS = (_SHARED >= MIN_SHARED) * _SHARED.clamp(min=MIN_SHARED).rsqrt()  # evens out what chance gives each shift


@dataclass(frozen=True, eq=False)
class Video:
    frames: list[Path]
    places: Tensor  # (N, 3), in views: y, x, and change that is no shift, as when the camera drives forward

    def around(self, chosen: Iterable[int]) -> dict[Path, Path]:
        """The frames within the gap of the `chosen` ones, each with the nearest of those."""
        indices, found = torch.tensor(list(chosen)), dict[Path, Path]()
        theirs, gap = self.places[indices], (_extent(self.places) / 4).clamp(*GAP)
        for start in range(0, len(self.frames), BLOCK):
            block = self.places[start : start + BLOCK]
            nearby = ((theirs > block.amin(0) - gap) & (theirs < block.amax(0) + gap)).all(1)  # keeps the time linear
            if nearby.any():
                distances, nearest = torch.cdist(block, theirs[nearby], torch.inf).min(1)
                rows = enumerate(zip(indices[nearby][nearest].tolist(), (distances < gap).tolist()), start)
                found |= {self.frames[frame]: self.frames[index] for frame, (index, close) in rows if close}
        return found


def find_videos(prints: Prints, objects: Objects) -> list[Video]:
    """A video's frames may share a folder, or be dealt out among those of classes or splits."""
    by_folder = sorted(prints, key=lambda path: (path.parent, natural_order(path.name)))
    by_name = sorted(by_folder, key=lambda path: natural_order(path.name))
    orders = [by_folder] if by_name == by_folder else [by_folder, by_name]
    found = [[video for run in _runs(order, prints) if (video := _as_video(run, objects))] for order in orders]
    return max(found, key=lambda videos: sum(len(video.frames) - 1 for video in videos))


def _runs(images: Sequence[Path], prints: Prints) -> Iterator[Video]:
    """The runs of images in which each overlaps one just before it."""

    @lru_cache(maxsize=16)
    def read(index: int) -> tuple[Tensor, Tensor]:
        picture = detail(torch.tensor(prints[images[index]][1]).float())
        return picture, torch.fft.rfft2(picture, (2 * SIDE, 2 * SIDE))

    start = 0
    while start < len(images):
        places, key = {start: torch.zeros(3)}, start
        last = index = start
        while (index := index + 1) < min(len(images), last + 2 + SKIPS * (last > start)):
            shift = _shift(read(key), read(index))
            if shift is None and key != last and (shift := _shift(read(last), read(index))) is not None:
                key, places[last] = last, places[last] + torch.tensor([0, 0, LEG])  # the key frame has faded
            if shift is not None:
                places |= dict.fromkeys(range(last + 1, index + 1), places[key] + shift)
                key, last = index if shift.abs().max() > LEG else key, index
        if len(places) >= MIN_FRAMES:
            yield Video(list(images[start : last + 1]), torch.stack(list(places.values())))
        start = last + 1


def _shift(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor | None:
    """The move (3,) from one `detail` map to another, each with its spectrum, or None if they share too little."""
    scores = torch.fft.irfft2(first[1] * second[1].conj())
    y, x = ((lag + SIDE) % (2 * SIDE) - SIDE for lag in divmod(int((scores * _WEIGHTS).argmax()), 2 * SIDE))
    mine = first[0][max(y, 0) : SIDE + y, max(x, 0) : SIDE + x]
    theirs = second[0][max(-y, 0) : SIDE - y, max(-x, 0) : SIDE - x]
    if scores[y, x] <= MIN_CORRELATION * (mine.norm() * theirs.norm()).clamp(min=1):  # 1: blank maps match nothing
        return None
    # The top of the parabola through the peak and its two neighbours, along each axis.
    before, after = scores[[y - 1, y], [x, x - 1]], scores[[y + 1, y], [x, x + 1]]
    between = ((after - before) / (4 * scores[y, x] - 2 * before - 2 * after).clamp(min=1e-6)).clamp(-0.5, 0.5)
    return torch.tensor([y + between[0], x + between[1], 0]) / SIDE


def _as_video(run: Video, objects: Objects) -> Video | None:
    if _is_steady(run.places):
        return run
    if _extent(run.places) > LEG:  # the camera is neither moving nor fixed
        return None
    boxes = [objects.get(frame, torch.zeros(0, 5))[:100] for frame in run.frames]
    places = torch.stack([torch.zeros(3), *map(_objects_move, boxes, boxes[1:])]).cumsum(0)
    return Video(run.frames, places) if _is_steady(places) else None


def _objects_move(before: Tensor, after: Tensor) -> Tensor:
    """The median move (3,) of the objects that still overlap one of the frame before, as on a conveyor belt."""
    moves = after[:, None, 1:3] - before[:, 1:3]  # (n, m, 2)
    kept = moves[(moves.abs() < after[:, None, 3:]).all(2)]
    return torch.cat([kept.median(0).values.flip(0), torch.zeros(1)]) if len(kept) else torch.zeros(3)


def _is_steady(places: Tensor) -> bool:
    """Four frames cover 4 times the way of one in steady motion, twice in a random walk, and once in jitter."""
    one, four = ((places[lag:] - places[:-lag]).norm(dim=1) for lag in (1, 4))
    bumped = one.max() > one.sum() / 3  # a fixed camera that was moved once or twice
    # A short run passes by chance now and then, so its speed must be even too.
    even = len(places) >= 4 * MIN_FRAMES or places.diff(2, dim=0).norm(dim=1).median() < 0.4 * one.mean() + 0.005
    return bool(_extent(places) > LEG and four.mean() > 2.8 * one.mean() and even and not bumped)


def _extent(places: Tensor) -> Tensor:
    return (places.amax(0) - places.amin(0)).max()
