"""Choosing the images of a split that a dataset lacks."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from yolo_lite.workflow.common.copies.matching import Prints

from .kinship import Kinship

MAX_PHOTOS = 1000  # about the most that are held out
PLACES = 9  # along a video, where a stretch is tried
# The least share of each class's images that stays in training. A stretch costs its gap as well.
KEPT_BY_PHOTOS, KEPT_BY_STRETCH = 0.5, 0.25


class Choice:
    """Images taken from a pool, together with what must leave training for their sake."""

    def __init__(self, pool: Mapping[Path, set[int]], kin: Kinship, barred: Collection[Path]) -> None:
        """`pool` gives each image's classes. `barred` images are never taken."""
        self.pool, self.kin, self.barred = pool, kin, barred
        self.held: set[Path] = set()
        self.gone: set[Path] = set()
        self.shown: set[int] = set()  # by the images held
        self.total = self.count(pool)
        self.left = self.total.copy()

    def count(self, images: Collection[Path]) -> Counter[int]:
        return Counter(label for image in images for label in self.pool[image])

    def cost(self, images: list[Path]) -> list[Path]:
        return [image for image in self.kin.near(images) if image in self.pool and image not in self.gone]

    def allows(self, images: list[Path], kept: float) -> bool:
        if not images or any(image in self.barred or image in self.held for image in images):
            return False
        lost = self.count(self.cost(images))
        return all(self.left[label] - lost[label] >= max(1, kept * self.total[label]) for label in lost)

    def take(self, images: list[Path], kept: float = KEPT_BY_PHOTOS) -> bool:
        if allowed := self.allows(images, kept):
            self.left.subtract(self.count(cost := self.cost(images)))
            self.gone.update(cost)
            self.held.update(images)
            self.shown.update(self.count(images))
        return allowed


def hold_out(choice: Choice, share: float, seed: str, prints: Prints, before: Collection[Path]) -> None:
    """Take about `share` of the pool, starting with what was held out `before`."""
    pool, kin = choice.pool, choice.kin
    share = min(share, MAX_PHOTOS / max(len(pool), 1))

    def lot(images: list[Path]) -> float:
        """From 0 to 1, by content alone. So a photo keeps its side when others come, and when it is renamed."""
        digest = min(prints[image][0] for image in images)
        return int.from_bytes(hashlib.sha256(seed.encode() + digest).digest()[:6]) / 2**48

    photos = [members for copies in kin.copies.values() if (members := [image for image in copies if image in pool])]
    if not choice.take([image for image in pool if image in before and image not in choice.barred], kept=0):
        for images in photos:
            choice.take([image for image in images if image in before], kept=0)
    photos = [images for images in photos if kin.frame.keys().isdisjoint(images)]
    videos = [frames for video in kin.videos if (frames := [frame for frame in video.frames if frame in pool])]
    for frames in videos:
        if choice.held.isdisjoint(frames) and not _take_stretch(choice, frames, share, lot, KEPT_BY_STRETCH):
            photos.append(frames)  # too short to cut, so it goes to one side whole

    photos.sort(key=lot)
    for images in photos:
        if lot(images) < share:
            choice.take(images)
    for (
        images
    ) in photos:  # A class that the lots missed gets a photo, though one of only two must fit within the share.
        missed = choice.count(images).keys() - choice.shown
        if any(choice.total[label] > 2 or len(choice.held) < share * len(pool) for label in missed):
            choice.take(images, kept=0)
    for images in photos:
        if len(choice.held) < share * len(pool) / 2 and choice.count(images):
            choice.take(images)
    for frames in videos if not choice.shown else []:  # there are only short videos, which are cut whatever it costs
        _take_stretch(choice, frames, share, lot, kept=0)


def _take_stretch(choice: Choice, frames: list[Path], share: float, lot: Callable, kept: float) -> bool:
    """The stretch that shows the most classes, new ones first, and then costs training the fewest frames."""
    free = [frame for frame in frames if frame not in choice.barred]
    length = math.ceil(share * (len(frames) - len(set(choice.cost(frames[:1])) & set(frames[1:]))))
    starts = sorted({max(len(free) - length, 0) * place // (PLACES - 1) for place in range(PLACES)})
    stretches = [stretch for start in starts if choice.allows(stretch := free[start : start + length], kept)]

    def merit(stretch: list[Path]) -> tuple[float, ...]:
        shown, cost = choice.count(stretch).keys(), choice.cost(stretch)
        return len(shown - choice.shown), bool(shown), -len(cost), lot(stretch)

    stretches = [stretch for stretch in stretches if not set(choice.cost(stretch)) >= set(frames)]
    return bool(stretches) and choice.take(max(stretches, key=merit), kept)
