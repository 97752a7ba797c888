"""A dataset as labelled photos: a folder for each class, or a detection dataset whose boxes become crops."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.data.dataset import read_split
from yolo_lite.workflow.common.data.layout import find_source
from yolo_lite.workflow.common.data.paths import IMAGE_FOLDERS, SPLIT_WORDS, composed, split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.coco import read_coco
from yolo_lite.workflow.common.formats.labels import MAX_CLASSES, Source, class_name
from yolo_lite.workflow.common.images import image_shape, is_image, list_files, list_images


@dataclass(frozen=True, eq=False)
class Photo:
    """An image file and its examples. Splits are made of whole photos, so a photo's crops stay together."""

    path: Path
    labels: list[int]  # one for each box, or one for the whole photo
    boxes: Tensor | None = None  # (n, 4) corners in the upright photo's pixels

    def objects(self) -> Tensor:
        """(n, 5): each box's label, centre, width and height as shares of the photo's sides, for `match_copies`."""
        if self.boxes is None:
            return torch.empty(0, 5)
        start, end = (self.boxes.view(-1, 2, 2) / torch.tensor(image_shape(self.path)[::-1])).unbind(dim=1)
        return torch.cat([torch.tensor(self.labels)[:, None], (start + end) / 2, end - start], dim=1)


@dataclass(frozen=True)
class Photos:
    root: Path
    classes: list[str]
    splits: dict[str, list[Photo]]  # those of "train", "val" and "test" that there are

    def name(self, photo: Photo) -> str:
        """What a photo is called wherever the dataset lies, and on any system."""
        inside = photo.path.is_relative_to(self.root)
        return composed((photo.path.relative_to(self.root) if inside else photo.path).as_posix())

    def summary(self) -> str:
        """A line that changes when a photo's name, length in bytes, labels or split does."""
        facts = [
            (split, self.name(p), p.path.stat().st_size, p.labels, None if p.boxes is None else p.boxes.tolist())
            for split, photos in sorted(self.splits.items())
            for p in photos
        ]
        return f"{len(facts)} photos, checksum {hashlib.sha256(repr((self.classes, facts)).encode()).hexdigest()[:12]}"


def find_photos(data: str | Path) -> Photos:
    """The dataset at `data`. If it has boxes, they are its labels. Otherwise its folders' names are."""
    root, problems = Path(os.path.abspath(Path(data).expanduser())), Problems()
    if not root.is_dir() or has_boxes(root):
        found = from_boxes(find_source(data, problems), problems)
    elif folders := class_folders(root):
        found = from_folders(root, folders, problems)
    else:
        raise UserError(f"{data}: it has neither class folders, such as `present` and `missing`, nor label files")
    problems.settle()
    return found


def has_boxes(root: Path) -> bool:
    """Whether a folder holds a data.yaml, a label file named after an image, or a COCO file."""
    files = list_files(root)
    stems = {file.stem for file in files if is_image(file)}
    if any(f.name == "data.yaml" or (f.suffix.lower() in (".txt", ".xml") and f.stem in stems) for f in files):
        return True
    return any(read_coco(file, Problems()) is not None for file in files if file.suffix.lower() == ".json")


def from_boxes(source: Source, problems: Problems) -> Photos:
    splits = {}
    for split in source.splits:
        samples = read_split(source, split, problems).samples
        if photos := [Photo(s.path, s.labels.tolist(), s.boxes) for s in samples if len(s.labels)]:
            splits[split] = photos
    return Photos(source.root, source.classes, splits)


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
    splits: defaultdict[str, list[Photo]] = defaultdict(list)
    for split, name, folder in folders:
        label, images = classes.index(name), list_images(folder)
        if not images:
            problems.error(f"{folder}: this class folder holds no images")
        for image in images:
            with problems.catching():
                image_shape(image)  # so that all unreadable files are named at once
                splits[split].append(Photo(image, [label]))
    names = {split: {name for side, name, _ in folders if side == split} for split, _, _ in folders}
    for split, present in names.items():
        if lacking := sorted(set(classes) - present):
            problems.error(f"{root}: the class folders differ: {split} has {sorted(present)}, and lacks {lacking}")
    used = {photo.path for photos in splits.values() for photo in photos}
    for image in list_images(root):
        if image not in used:
            problems.warn("images in no class folder of a split, left out", image)
    return Photos(root, classes, dict(splits))
