"""`data.yaml`, which names a dataset's classes and says where its splits are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.data.paths import SPLIT_WORDS, locate, places_for, split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import is_image, list_images

from .documents import peek, read_image_list, read_yaml
from .labels import MAX_CLASSES, distinct_classes

YAML_SUFFIXES = (".yaml", ".yml")
YAML_NAMES = ("data.yaml", "dataset.yaml")
NO_VALUE = ("", "~", "null", "None")


@dataclass(frozen=True)
class DataYaml:
    splits: dict[str, list[Path]]  # split -> images; empty if the file names no split
    classes: list[str]  # empty if it names none
    keypoints: bool  # rows hold keypoints after their box


def find_data_yaml(folder: Path) -> Path | None:
    """The folder's `data.yaml`, or else its one YAML file that describes a dataset."""
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in YAML_SUFFIXES and file.name[0] != ".")
    found = [file for file in files if file.stem.lower() == "data"] or [
        file
        for file in files
        if re.search("names|train", peek(file))  # a camera's YAML beside its photos need not be readable
        and isinstance(settings := read_yaml(file), dict)
        and settings.keys() & {"names", "train"}
    ]
    if len(found) > 1:
        raise UserError(f"{folder}: both {found[0].name} and {found[1].name} describe a dataset; name the one to use")
    return found[0] if found else None


def read_data_yaml(file: Path, problems: Problems) -> DataYaml:
    settings = _settings(file)
    classes = _classes(settings, file)
    entries: dict[str, list[str]] = {}
    for key, value in settings.items():
        if split := SPLIT_WORDS.get(key):
            listed = value if isinstance(value, list) else [value]
            if not all(isinstance(entry, str) for entry in listed):
                raise UserError(
                    f"{file}: `{split}` must be a folder, a text file that lists images, or a list of those"
                )
            entries.setdefault(split, []).extend(listed)

    bases = [file.parent]
    if isinstance(path := settings.get("path"), str):
        if stated := locate(path, bases):
            bases.insert(0, stated)
        # Ultralytics starts from the current folder. That comes last here, and is never mixed with the file's own.
        if not any(locate(entry, bases) for listed in entries.values() for entry in listed):
            bases.insert(0, Path(path.replace("\\", "/")).absolute())
    splits: dict[str, list[Path]] = {split: [] for split in entries}
    for split, listed in entries.items():
        with problems.catching():
            splits[split] = _images(file, split, listed, bases, problems)
    return DataYaml(splits, classes, "kpt_shape" in settings)


def read_yaml_classes(file: Path) -> list[str]:
    return _classes(_settings(file), file)


def _settings(file: Path) -> dict[str, Any]:
    document = read_yaml(file)
    if not isinstance(document, dict):
        raise UserError(f"{file}: expected lines such as `train: train/images` and `names: [normal, missing]`")
    return {key.lower(): value for key, value in document.items() if value not in NO_VALUE}


def _classes(settings: dict[str, Any], file: Path) -> list[str]:
    names = settings.get("names", [])
    if isinstance(names, dict):
        if names.keys() != set(map(str, range(len(names)))):
            raise UserError(f"{file}: `names` must number its classes from 0 to {len(names) - 1}")
        names = [names[str(index)] for index in range(len(names))]
    count = settings.get("nc")
    if isinstance(names, str):
        if count != "1":
            raise UserError(f"{file}: `names` must be a list, such as [normal, missing]")
        names = [names]
    if count is not None and not (
        isinstance(count, str) and re.fullmatch(r"\d{1,9}", count) and int(count) <= MAX_CLASSES
    ):
        raise UserError(f"{file}: `nc` must be the number of classes, up to the limit of {MAX_CLASSES:,}")
    if names and count and int(count) != len(names):
        raise UserError(f"{file}: `nc` is {count}, but `names` has {len(names)} classes")
    return distinct_classes(names, file)


def _images(file: Path, split: str, entries: list[str], bases: list[Path], problems: Problems) -> list[Path]:
    """The images of a split that is given as a folder, a text file that lists images, or several of those."""
    images = []
    for entry in dict.fromkeys(entries):
        place = locate(entry, bases)
        if place is None:
            # Roboflow names all three splits, whether or not it exported them. With such a folder there, it is a slip.
            folders = [*bases[0].glob("*/"), *bases[0].glob("images/*/")] if os.path.isdir(bases[0]) else []
            if split == "train" or len(entries) > 1 or any(split_named(folder.name) == split for folder in folders):
                tried = "".join(f"\n  {place:.400}" for place in list(dict.fromkeys(places_for(entry, bases)))[:12])
                raise UserError(f"{file}: `{split}` is {entry:.200}, which does not exist. Tried:{tried}")
            problems.warn(f"the {split} split is named but does not exist", file)
        elif place.is_dir():
            images += list_images(place)
        elif is_image(place):
            images.append(place)
        else:
            # An image that is not there keeps its place, and is reported when its split is read.
            images += [locate(line, [place.parent, *bases]) or place.parent / line for line in read_image_list(place)]
    return images
