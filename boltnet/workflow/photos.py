"""A dataset as labelled photos: a folder for each class, or a detection dataset whose boxes become crops."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch

from yolo_lite.workflow.common.data.dataset import read_split
from yolo_lite.workflow.common.data.layout import find_source, has_boxes
from yolo_lite.workflow.common.data.paths import IMAGE_FOLDERS, SPLIT_WORDS, composed, short_name, split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.labels import MAX_CLASSES, class_name
from yolo_lite.workflow.common.images import image_shape, list_images


@dataclass(frozen=True)
class Photos:
    """Each box is an example. An image in a class folder has one box, which is all of it."""

    root: Path
    classes: list[str]
    splits: dict[str, list[Sample]]  # those of "train", "val" and "test" that there are
    boxed: bool  # whether label files gave the boxes

    @property
    def sets(self) -> dict[str, Dataset]:
        return {name: Dataset(samples, self.classes, self.root) for name, samples in self.splits.items() if samples}

    def summary(self) -> str:
        """A line that changes when a photo's name, length in bytes, labels or split does."""
        facts = [
            (split, composed(short_name(s.path, self.root)), s.path.stat().st_size, s.labels.tolist(), boxes)
            for split, samples in sorted(self.splits.items())
            for s in samples
            for boxes in [s.boxes.tolist() if self.boxed else None]
        ]
        return f"{len(facts)} photos, checksum {hashlib.sha256(repr((self.classes, facts)).encode()).hexdigest()[:12]}"


def find_photos(data: str | Path) -> Photos:
    """The dataset at `data`. If it has boxes, they are its labels. Otherwise its folders' names are."""
    root, problems = Path(os.path.abspath(Path(data).expanduser())), Problems()
    if not root.is_dir() or has_boxes(root):
        source = find_source(data, problems)
        splits = {n: [s for s in read_split(source, n, problems).samples if len(s.labels)] for n in source.splits}
        found = Photos(source.root, source.classes, splits, boxed=True)
    elif folders := class_folders(root):
        found = from_folders(root, folders, problems)
    else:
        raise UserError(f"{data}: it has neither class folders, such as `present` and `missing`, nor label files")
    problems.settle()
    return found


def class_folders(root: Path) -> list[tuple[str, str, Path]]:
    """(split, class, folder) for each folder of `class`, `split/class` or `class/split`."""
    tops = list_folders(root)
    if any(split_named(top.name) and list_folders(top) for top in tops):  # a `train` of only images is a class
        found = [
            (split, sub.name, sub) for top in tops if (split := split_named(top.name)) for sub in list_folders(top)
        ]
    elif sum(top.name.lower() in SPLIT_WORDS for top in tops) > 1:  # splits whose labels are lost, and no classes
        return []
    elif len(tops) == 1 and len(list_folders(tops[0])) > 1:  # unpacking often adds a folder
        return class_folders(tops[0])
    else:
        found = []
        for top in tops:
            inner = [
                (SPLIT_WORDS[s.name.lower()], top.name, s) for s in list_folders(top) if s.name.lower() in SPLIT_WORDS
            ]
            found += inner or [(SPLIT_WORDS.get(root.name.lower(), "train"), top.name, top)]
    if any(name.lower() in IMAGE_FOLDERS for _, name, _ in found):  # a detection dataset that has lost its labels
        return []
    return [(split, class_name(name), folder) for split, name, folder in found]


def list_folders(folder: Path) -> list[Path]:
    """Without hidden folders and those of systems, such as `__MACOSX`, `@eaDir` and `$RECYCLE.BIN`."""
    return sorted(Path(e) for e in os.scandir(folder) if e.is_dir() and not e.name.startswith((".", "__", "@", "$")))


def from_folders(root: Path, folders: list[tuple[str, str, Path]], problems: Problems) -> Photos:
    classes = sorted({name for _, name, _ in folders})
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{root}: {len(classes):,} class folders are over the limit of {MAX_CLASSES:,}")
    splits: defaultdict[str, list[Sample]] = defaultdict(list)
    for split, name, folder in folders:
        label, images = torch.tensor([classes.index(name)]), list_images(folder)
        if not images:
            problems.error(f"{folder}: this class folder holds no images")
        for image in images:
            with problems.catching():
                height, width = shape = image_shape(image)
                splits[split].append(Sample(image, shape, torch.tensor([[0.0, 0, width, height]]), label))
    names = {split: {name for side, name, _ in folders if side == split} for split, _, _ in folders}
    for split, present in names.items():
        if lacking := sorted(set(classes) - present):
            problems.error(f"{root}: the class folders differ: {split} has {sorted(present)}, and lacks {lacking}")
    used = {photo.path for photos in splits.values() for photo in photos}
    for image in list_images(root):
        if image not in used:
            problems.warn("images in no class folder of a split, left out", image)
    return Photos(root, classes, dict(splits), boxed=False)
