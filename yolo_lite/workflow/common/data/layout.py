"""Working out what a dataset's folder holds: its splits, its classes and the format of its labels."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.coco import read_coco
from yolo_lite.workflow.common.formats.data_yaml import (
    YAML_NAMES,
    YAML_SUFFIXES,
    DataYaml,
    find_data_yaml,
    read_data_yaml,
)
from yolo_lite.workflow.common.formats.foreign import EXPORT, TEXT_SUFFIXES, files_of_boxes
from yolo_lite.workflow.common.formats.label_files import pair_label_files, paired_source
from yolo_lite.workflow.common.formats.labels import MAX_CLASSES, Source
from yolo_lite.workflow.common.formats.listings import listed_source

from .contents import Contents, is_prediction, without_drawn
from .paths import IMAGE_FOLDERS, SPLITS, split_named
from .problems import Problems
from .split_names import LEFT_OUT, find_splits


def find_source(path: str | Path, problems: Problems) -> Source:
    """The dataset in a folder, or the one that a `data.yaml` describes."""
    given = Path(os.path.abspath(Path(path).expanduser()))  # links stay: labels lie beside a link, not its target
    if not given.exists():
        raise FileNotFoundError(f"{path}: no such dataset")
    if not given.is_dir() and given.suffix.lower() not in YAML_SUFFIXES:
        raise UserError(f"{path}: a dataset is a folder or a data.yaml; if this is an archive, unpack it first")
    contents = Contents(given if given.is_dir() else given.parent, problems)
    file = find_data_yaml(given) or _inner_yaml(contents) if given.is_dir() else given
    stated = read_data_yaml(file, problems) if file else DataYaml({}, [], keypoints=False)
    if file and stated.splits:
        splits = {split: without_drawn(members) for split, members in stated.splits.items()}
        if file.parent != contents.root:  # it need not speak for all that the folder holds
            for image in sorted(set(contents.images).difference(*splits.values())):
                problems.warn(LEFT_OUT, image)
        if (root := _folder_of(splits, contents.root, given)) != contents.root:
            contents = Contents(root, problems)
    else:
        splits = find_splits(contents, problems)
    images = {image: None for members in splits.values() for image in members}

    paired = pair_label_files(contents.root, images, problems)
    # A few stray text files do not make a YOLO dataset of a COCO one.
    if 2 * len(paired) < len(images) and (listed := listed_source(contents, splits if stated.splits else {}, problems)):
        source = listed
    elif paired:
        source = paired_source(contents, splits, paired, stated)
    elif problems.errors:  # they are the likelier reason why nothing was found
        return Source(contents.root, {}, [], lambda image, problems: None)
    else:
        raise UserError(_why_no_labels(contents) if images else f"{path}: no images found")
    if len(source.classes) > MAX_CLASSES:
        raise UserError(f"{path}: {len(source.classes):,} classes are over the limit of {MAX_CLASSES:,}")
    ordered = {
        split: sorted(set(source.splits[split]), key=lambda image: (image.name, image.parts))
        for split in SPLITS
        if source.splits.get(split)
    }
    return replace(source, splits=ordered)


def has_boxes(root: Path) -> bool:
    """Whether a folder holds labels of boxes, in a format that is read or only recognised."""
    contents = Contents(root, Problems())
    stems = {name for image in contents.images for name in (image.stem, image.name)}
    files = contents.others
    return (
        any(f.name in YAML_NAMES or (f.suffix.lower() in (".txt", ".xml") and f.stem in stems) for f in files)
        or any(files_of_boxes(files))
        or any(read_coco(f, Problems()) for f in files if f.suffix.lower() == ".json")  # its boxes come late in it
    )


def _inner_yaml(contents: Contents) -> Path | None:
    """The YAML file of a dataset that lies further down, as unpacking an archive leaves it."""
    if file := next(filter(None, map(find_data_yaml, contents.wrappers[1:])), None):
        return file
    inner = [file for file in contents.others if file.name in YAML_NAMES and file.parent.parent in contents.wrappers]
    return inner[0] if len(inner) == 1 and not is_prediction(inner[0].parent) else None


def _why_no_labels(contents: Contents) -> str:
    if foreign := next(iter(files_of_boxes(contents.others)), None):
        return f"{foreign}: its boxes are in a format that is not read, or belong to no image here; {EXPORT}"
    other = next((file for file in contents.others if file.suffix.lower() in TEXT_SUFFIXES), None)
    return (
        f"{contents.root}: no labels found. Expected a .txt, .xml or .json for each image, beside it or in a `labels` "
        "or `Annotations` folder, or a COCO, CVAT, Label Studio or CSV file for many"
        + (f". If {other} holds them, {EXPORT}" if other else "")
    )


def _folder_of(splits: dict[str, list[Path]], yaml_folder: Path, given: Path) -> Path:
    """The folder of a dataset with a `data.yaml`, which may lie elsewhere, among a user's own files."""
    # Where most of the images are. What all of them have in common may be as much as the whole disk.
    folders = Counter(image.parent for members in splits.values() for image in members if os.path.isfile(image))
    folder = max(folders, key=folders.__getitem__, default=yaml_folder)
    if folder.is_relative_to(given):
        return given
    near = [above for above in (folder, *folder.parents)[:3] if not yaml_folder.is_relative_to(above)]
    folder = next((above for above in near if above.name.lower() in IMAGE_FOLDERS), folder)  # images/train/monday
    while folder != yaml_folder and (folder.name.lower() in IMAGE_FOLDERS or split_named(folder.name)):
        folder = folder.parent
    return folder
