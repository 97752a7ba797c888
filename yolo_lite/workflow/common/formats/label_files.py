"""A dataset with a label file for each image: YOLO, Pascal VOC or LabelMe."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from yolo_lite.workflow.common.data.contents import Contents
from yolo_lite.workflow.common.data.paths import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    composed,
    names_before_upload,
    split_named,
    upload_name,
)
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .class_lists import find_classes, is_class_list
from .data_yaml import DataYaml
from .labelme import is_labelme, read_labelme
from .labels import MAX_CLASSES, Labels, Source, classes_in_use
from .voc import read_voc
from .yolo import read_yolo

log = logging.getLogger(__name__)

LABEL_SUFFIXES = (".txt", ".xml", ".json")


def paired_source(
    contents: Contents, splits: dict[str, list[Path]], paired: dict[Path, list[Path]], stated: DataYaml
) -> Source:
    """The formats may be mixed, as LabelImg leaves them when it is switched halfway."""
    root = contents.root
    classes = stated.classes or find_classes(contents, (file for files in paired.values() for file in files))
    numbering = classes or [str(index) for index in range(MAX_CLASSES)]
    # Of an image's files, the .txt alone cannot do without a list of names.
    chosen = {image: files[0 if classes else -1] for image, files in paired.items()}

    def read(image: Path, problems: Problems) -> Labels | None:
        if (file := chosen.get(image)) is None:
            return None
        if (suffix := file.suffix.lower()) == ".txt":
            return read_yolo(file, numbering, problems, stated.keypoints)
        return read_voc(file, problems) if suffix == ".xml" else read_labelme(file, problems)

    if classes:
        return Source(root, splits, classes, read)
    named = classes_in_use((image for image, file in chosen.items() if file.suffix.lower() != ".txt"), read)
    numbered = classes_in_use((image for image, file in chosen.items() if file.suffix.lower() == ".txt"), read)
    if named and numbered:
        raise UserError(f"{root}: some labels name their classes and some number them; add a classes.txt")
    if numbered:
        log.warning(f"{root}: no data.yaml or classes.txt names the classes, so their numbers serve as names")
        return Source(root, splits, numbering[: max(map(int, numbered)) + 1], read)
    return Source(root, splits, named, read)


def pair_label_files(root: Path, images: Iterable[Path], problems: Problems) -> dict[Path, list[Path]]:
    """Image -> its label files, in the order of `LABEL_SUFFIXES`. Images that have none are left out."""
    listing, label_folders_in = cache(_Folder), cache(_label_folders_in)
    near = cache(lambda folder: [listing(place) for place in _label_folders(folder, root, label_folders_in)])
    places = {image: near(image.parent) for image in images}
    paired: dict[Path, list[Path]] = {}
    for suffix in LABEL_SUFFIXES:
        found = {image: files for image, folders in places.items() if (files := _candidates(image, suffix, folders))}
        if suffix == ".json" and not any(is_labelme(files[0]) for files in found.values()):
            continue
        owners: dict[Path, Path] = {}
        for image, (file, *rivals) in found.items():
            paired.setdefault(image, []).append(file)
            if rivals:
                problems.error(f"{file} and {rivals[0]} could both be the labels of {image}")
            if (owner := owners.setdefault(file, image)) != image:
                problems.error(f"{file}: these could be the labels of {owner} or of {image}; rename one of them")
        for folder in sorted({file.parent for file in owners}):
            for file in listing(folder).files[suffix]:
                no_labels = file.name.lower().startswith("readme") or is_class_list(file) or split_named(file.stem)
                if file not in owners and not no_labels:
                    problems.warn("label files whose image is in no split", file)
    return paired


class _Folder:
    """A folder's label files, by their suffix and by the names that they answer to."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, list[Path]] = {suffix: [] for suffix in LABEL_SUFFIXES}
        self.named: dict[str, Path] = {}
        self.uploaded: defaultdict[str, list[Path]] = defaultdict(list)
        for name in sorted(os.listdir(folder)):
            stem, suffix = os.path.splitext(name)
            if (suffix := suffix.lower()) in self.files and name[0] != ".":
                self.files[suffix].append(file := folder / name)
                self.named[composed(name)] = file
                self.named.setdefault(composed(name).lower(), file)  # Windows and macOS take it for the same
                for before in names_before_upload(stem):
                    self.uploaded[before + suffix].append(file)


def _candidates(image: Path, suffix: str, folders: list[_Folder]) -> list[Path]:
    """The label file that is named after an image, or else those that Label Studio may have named so."""
    if not (folders := [folder for folder in folders if folder.files[suffix]]):
        return []
    stem = composed(image.stem)
    names = [stem + suffix, composed(image.name) + suffix, stem.lower() + suffix]
    exact = next(([folder.named[name]] for folder in folders for name in names if name in folder.named), None)
    return exact or next(filter(None, (folder.uploaded.get(upload_name(stem) + suffix) for folder in folders)), [])


def _label_folders(folder: Path, root: Path, label_folders_in: Callable[[Path], list[Path]]) -> list[Path]:
    """Where the labels of the images in `folder` may be, the likeliest first.

    For `images/train` that is `labels/train`, or plain `labels` if there is no such folder, and `images/train` itself.
    """
    places = []
    for above in (folder, *folder.parents):
        between = folder.relative_to(above).parts
        beside_images = bool(between) and between[0].lower() in IMAGE_FOLDERS
        if beside_images or above.is_relative_to(root):
            for labels in label_folders_in(above):
                mirror = labels.joinpath(*(between[1:] if beside_images else between))
                places.append(mirror if os.path.isdir(mirror) else labels)
    return [place for place in (*places, folder) if os.path.isdir(place)]


def _label_folders_in(folder: Path) -> list[Path]:
    names = os.listdir(folder) if os.path.isdir(folder) else []  # a list of images may name a folder that is not there
    return [folder / name for name in sorted(names) if name.lower() in LABEL_FOLDERS]
