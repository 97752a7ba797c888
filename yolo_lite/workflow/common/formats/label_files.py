"""Pairing each image with its own label file, for the formats that have one: YOLO and Pascal VOC."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from yolo_lite.workflow.common.data.paths import IMAGE_FOLDERS, LABEL_FOLDERS, composed, split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import read_lines

LABEL_SUFFIXES = (".txt", ".xml")
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def pair_label_files(root: Path, images: Iterable[Path], problems: Problems) -> dict[Path, list[Path]]:
    """Image -> its label files, a .txt before an .xml. Images that have none are left out."""
    listing, label_folders_in = cache(_listing), cache(_label_folders_in)
    by_folder = defaultdict(list)
    for image in dict.fromkeys(images):
        by_folder[image.parent].append(image)

    paired: dict[Path, list[Path]] = {}
    owners: dict[Path, Path] = {}
    for folder, members in by_folder.items():
        listings = [listing(place) for place in _label_folders(folder, root, label_folders_in)]
        for image in members:
            stems = [composed(image.stem), composed(image.name), composed(image.stem).lower()]
            for suffix in LABEL_SUFFIXES:
                file = next(
                    (found for files in listings for stem in stems if (found := files.get(stem + suffix))), None
                )
                if file is None:
                    continue
                paired.setdefault(image, []).append(file)
                if (owner := owners.setdefault(file, image)) != image:
                    problems.error(f"{file}: these could be the labels of {owner} or of {image}; rename one of them")

    for folder in sorted({file.parent for file in owners}):
        for file in dict.fromkeys(listing(folder).values()):
            no_labels = file.name.lower().startswith(("readme", *CLASS_LISTS)) or split_named(file.stem)
            if file not in owners and not no_labels:
                problems.warn("label files whose image is in no split", file)
    return paired


def read_class_list(root: Path, label_files: Iterable[Path]) -> tuple[Path, list[str]] | None:
    """The text file that names the classes, one a line, and its names. It lies with the labels or above them."""
    folders = {file.parent for file in label_files}
    folders |= {above for folder in folders for above in folder.parents if above.is_relative_to(root)}
    files = [folder / name for folder in sorted(folders | {root}) for name in CLASS_LISTS if (folder / name).is_file()]
    lists = {file: "\n".join(read_lines(file)).strip().splitlines() for file in files}
    if not lists:
        return None
    # LabelImg adds to a folder's list as classes come up, so a shorter list may be the start of the longest.
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise UserError(f"{file} and {longest} number the classes differently")
    return longest, lists[longest]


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


def _listing(folder: Path) -> dict[str, Path]:
    """A folder's label files by name, and by that name in lower case, which Windows and macOS take for the same."""
    names = [name for name in sorted(os.listdir(folder)) if name.lower().endswith(LABEL_SUFFIXES) and name[0] != "."]
    exact = {composed(name): folder / name for name in names}
    return {name.lower(): file for name, file in exact.items()} | exact
