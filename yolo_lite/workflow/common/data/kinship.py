"""Which images must stay on one side of a split: the copies of a photo, and the neighbouring frames of a video."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from yolo_lite.workflow.common.copies.matching import Objects, fingerprints, match_copies

from .samples import Dataset, Sample
from .sequences import Video, find_videos

log = logging.getLogger(__name__)

FEW_COPIES = 5  # this many images of one photo are taken as copies, however small their class


class Kinship:
    def __init__(self, photo: dict[Path, Path], videos: Sequence[Video] = ()) -> None:
        """`photo` takes each image to the first of its copies."""
        self.photo, self.videos = photo, videos
        self.frame = {path: (video, index) for video in videos for index, path in enumerate(video.frames)}
        self.copies = defaultdict(list)
        for path, first in photo.items():
            self.copies[first].append(path)

    def copies_of(self, images: Iterable[Path]) -> dict[Path, Path]:
        """Every image that shows the same photo as one of `images`, with that one."""
        firsts = {self.photo[image]: image for image in images}
        return {copy: image for first, image in firsts.items() for copy in self.copies[first]}

    def near(self, images: Iterable[Path]) -> dict[Path, Path]:
        """`copies_of`, with the frames around any of them, and those frames' copies."""
        found, chosen = self.copies_of(images), defaultdict(list)
        for video, index in (self.frame[path] for path in found if path in self.frame):
            chosen[video].append(index)
        around = {frame: by for video, indices in chosen.items() for frame, by in video.around(indices).items()}
        return {copy: found[around[frame]] for copy, frame in self.copies_of(around).items()} | found


def objects_of(samples: Iterable[Sample]) -> Objects:
    """The labels as `match_copies` takes them."""
    objects = {}
    for sample in samples:
        start, end = (sample.boxes.view(-1, 2, 2) / torch.tensor(sample.shape[::-1])).unbind(dim=1)
        objects[sample.path] = torch.cat([sample.labels[:, None], (start + end) / 2, end - start], dim=1)
    return objects


class Survey:
    """What is read once of the images of some splits, and of `unlabelled` ones."""

    def __init__(self, splits: Iterable[Dataset], unlabelled: Sequence[Path] = ()) -> None:
        splits = list(splits)
        self.objects = objects_of(sample for split in splits if split.has_boxes for sample in split.samples)
        self.prints = fingerprints(dict.fromkeys([*(path for split in splits for path in split.paths), *unlabelled]))

    @cached_property
    def videos(self) -> list[Video]:
        return find_videos(self.prints, self.objects)

    def singly(self, images: Sequence[Path]) -> list[list[Path]]:
        """Parts for comparing all with all. A video is one, or its frames would chain into a single photo."""
        video = {frame: video for video in self.videos for frame in video.frames}
        parts = defaultdict(list)
        for image in images:
            parts[video.get(image, image)].append(image)
        return list(parts.values())

    def kinship(self, parts: list[list[Path]], videos: bool = True) -> Kinship:
        """Copies are sought between `parts`, as by `match_copies`.

        Where one "photo" would make up most of a class, its images may be look-alikes, such as clean renderings of one
        part or two passes along one track. Unless some are turned or flipped, only equal files are then copies.
        """
        photo = {image: image for image in self.prints} | match_copies(parts, self.objects, self.prints)
        kin, same_bytes = Kinship(photo, self.videos if videos else []), dict[bytes, Path]()
        for first in crowded_photos(photo, self.objects):
            images = kin.copies[first]
            pixels = torch.tensor(np.stack([self.prints[image][1] for image in images])).flatten(1).float()
            pixels -= pixels.mean(1, keepdim=True)
            if kin.frame.keys() & images or torch.cosine_similarity(pixels, pixels[:1]).min() > 0.9:
                log.warning("Most of a class looks like %s, so those images are copies only if their bytes are", first)
                photo |= {image: same_bytes.setdefault(self.prints[image][0], image) for image in images}
        return Kinship(photo, kin.videos)


def crowded_photos(photo: dict[Path, Path], objects: Objects) -> list[Path]:
    """The photos whose copies are most of a class."""
    shown = [(photo[path], label) for path in photo if path in objects for label in set(objects[path][:, 0].tolist())]
    in_class = Counter(label for _, label in shown)
    return sorted({first for (first, label), n in Counter(shown).items() if n > max(in_class[label] / 2, FEW_COPIES)})
