"""`data.yaml`, which names a dataset's classes and says where its splits are."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.data.paths import SPLIT_WORDS, locate, split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import is_image, list_images

from .documents import MAX_LIST_BYTES, read_lines, read_yaml
from .labels import MAX_CLASSES, class_name

YAML_SUFFIXES = (".yaml", ".yml")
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
        file for file in files if isinstance(settings := read_yaml(file), dict) and settings.keys() & {"names", "train"}
    ]
    if len(found) > 1:
        raise UserError(f"{folder}: both {found[0].name} and {found[1].name} describe a dataset; name the one to use")
    return found[0] if found else None


def read_data_yaml(file: Path, problems: Problems) -> DataYaml:
    document = read_yaml(file)
    if not isinstance(document, dict):
        raise UserError(f"{file}: expected lines such as `train: train/images` and `names: [normal, missing]`")
    settings = {key.lower(): value for key, value in document.items() if value not in NO_VALUE}
    try:
        classes = _classes(settings)
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None

    bases = [file.parent]
    if isinstance(settings.get("path"), str) and (stated := locate(settings["path"], bases)):
        bases.insert(0, stated)
    splits: dict[str, list[Path]] = {}
    for key, value in settings.items():
        if split := SPLIT_WORDS.get(key):
            with problems.catching():
                splits.setdefault(split, []).extend(_images(file, split, value, bases, problems))
    return DataYaml(splits, classes, "kpt_shape" in settings)


def distinct_classes(names: list[Any]) -> list[str]:
    """Class names that a row's number can stand for."""
    classes = [class_name(name) for name in names]
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"two classes are named {repeated[0]!r:.80}")
    return classes


def _classes(settings: dict[str, Any]) -> list[str]:
    names = settings.get("names", [])
    if isinstance(names, dict):
        if names.keys() != set(map(str, range(len(names)))):
            raise UserError(f"`names` must number its classes from 0 to {len(names) - 1}")
        names = [names[str(index)] for index in range(len(names))]
    count = settings.get("nc")
    if isinstance(names, str):
        if count != "1":
            raise UserError("`names` must be a list, such as [normal, missing]")
        names = [names]
    if count is not None and not (isinstance(count, str) and count.isdecimal() and int(count) <= MAX_CLASSES):
        raise UserError(f"`nc` must be the number of classes, up to the limit of {MAX_CLASSES:,}")
    if names and count and int(count) != len(names):
        raise UserError(f"`nc` is {count}, but `names` has {len(names)} classes")
    return distinct_classes(names)


def _images(file: Path, split: str, value: Any, bases: list[Path], problems: Problems) -> list[Path]:
    """The images of a split that is given as a folder, a text file that lists images, or several of those."""
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise UserError(f"{file}: `{split}` must be a folder, a text file that lists images, or a list of those")
    images = []
    for entry in dict.fromkeys(entries):
        place = locate(entry, bases)
        if place is None:
            # Roboflow names all three splits, whether or not it exported them. With such a folder there, it is a slip.
            folders = [*bases[0].glob("*/"), *bases[0].glob("images/*/")]
            if split == "train" or len(entries) > 1 or any(split_named(folder.name) == split for folder in folders):
                raise UserError(f"{file}: `{split}` is {entry:.200}, which does not exist")
            problems.warn(f"the {split} split is named but does not exist", file)
        elif place.is_dir():
            images += list_images(place)
        elif is_image(place):
            images.append(place)
        else:
            lines = filter(None, (line.strip('"') for line in read_lines(place, MAX_LIST_BYTES)))
            # An image that is not there keeps its place, and is reported when its split is read.
            images += [locate(line, [place.parent, *bases]) or place.parent / line for line in lines]
    return images
