"""Working out what a dataset's folder holds: its splits, its classes and the format of its labels."""

import logging
import os
from collections import Counter, defaultdict
from pathlib import Path

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.coco import CocoImage, read_coco
from yolo_lite.workflow.common.formats.data_yaml import (
    YAML_SUFFIXES,
    DataYaml,
    distinct_classes,
    find_data_yaml,
    read_data_yaml,
)
from yolo_lite.workflow.common.formats.documents import MAX_LIST_BYTES, read_lines
from yolo_lite.workflow.common.formats.label_files import LABEL_SUFFIXES, pair_label_files, read_class_list
from yolo_lite.workflow.common.formats.labels import MAX_CLASSES, Labels, Source
from yolo_lite.workflow.common.formats.voc import read_voc
from yolo_lite.workflow.common.formats.yolo import read_yolo
from yolo_lite.workflow.common.images import is_image, list_files

from .paths import (
    IMAGE_FOLDERS,
    SPLIT_WORDS,
    SPLITS,
    ImageIndex,
    split_named,
    splits_named,
)
from .problems import Problems

log = logging.getLogger(__name__)

LEFT_OUT = "images in no split, left out"
NO_PHOTOS = {"SegmentationClass", "SegmentationObject", "masks", "runs"}  # folders of masks, and of trainers' plots


def find_source(path: str | Path, problems: Problems) -> Source:
    """The dataset in a folder, or the one that a `data.yaml` describes."""
    given = Path(os.path.abspath(Path(path).expanduser()))  # links stay: labels lie beside a link, not its target
    if not given.exists():
        raise FileNotFoundError(f"{path}: no such dataset")
    if not given.is_dir() and given.suffix.lower() not in YAML_SUFFIXES:
        raise UserError(f"{path}: a dataset is a folder or a data.yaml; if this is an archive, unpack it first")
    root, file = (given, find_data_yaml(given)) if given.is_dir() else (given.parent, given)
    if file is None and len(inner := [*root.glob("*/data.yaml")]) == 1:  # unpacking often adds a folder
        file = inner[0]
    stated = read_data_yaml(file, problems) if file else DataYaml({}, [], keypoints=False)

    if stated.splits:
        splits = stated.splits
        root = _folder_of(splits, root, given)
    else:
        splits = _find_splits(root, problems)
    images = [image for members in splits.values() for image in members]

    paired = pair_label_files(root, images, problems)
    # A few stray text files do not make a YOLO dataset of a COCO one.
    if 2 * len(paired) < len(set(images)) and (coco := _coco(root, stated, problems)):
        source = coco
    elif paired:
        source = _file_per_image(root, splits, paired, stated)
    elif problems.errors:  # they are the likelier reason why nothing was found
        return Source(root, {}, [], lambda image, problems: None)
    elif not images:
        raise UserError(f"{path}: no images found")
    else:
        raise UserError(
            f"{path}: no labels found. Expected a YOLO .txt or VOC .xml for each image, beside it or in a `labels` "
            "or `Annotations` folder, or a COCO .json"
        )
    if len(source.classes) > MAX_CLASSES:
        raise UserError(f"{path}: {len(source.classes):,} classes are over the limit of {MAX_CLASSES:,}")
    ordered = {
        split: sorted(set(source.splits[split]), key=lambda image: (image.name, image.parts))
        for split in SPLITS
        if source.splits.get(split)
    }
    return Source(root, ordered, source.classes, source.read)


def has_boxes(root: Path) -> bool:
    """Whether a folder holds labels of boxes, in any format."""
    files = list_files(root)
    stems = {file.stem for file in files if is_image(file)}
    if any(f.name == "data.yaml" or (f.suffix.lower() in LABEL_SUFFIXES and f.stem in stems) for f in files):
        return True
    return any(read_coco(file, Problems()) is not None for file in files if file.suffix.lower() == ".json")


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


def _walk(root: Path, problems: Problems) -> tuple[list[Path], list[Path]]:
    """The images under `root`, and the other files."""
    files = []
    for file in list_files(root):
        if NO_PHOTOS.isdisjoint(file.parts[len(root.parts) : -1]):
            files.append(file)
        elif is_image(file):
            problems.warn("images in a folder of masks or runs, left out", file.parent)
    return [file for file in files if is_image(file)], [file for file in files if not is_image(file)]


def _find_splits(root: Path, problems: Problems) -> dict[str, list[Path]]:
    """Split -> images, by lists such as `ImageSets/Main/val.txt` or else by the folders' names."""
    images, others = _walk(root, problems)
    index = ImageIndex(root, images)
    found: defaultdict[str | None, list[Path]] = defaultdict(list)
    for split, file in _split_lists(root, others, index):
        for line in filter(None, read_lines(file, MAX_LIST_BYTES)):
            with problems.catching():
                found[split].append(index.find(line, file, split))
    listed = {image for members in found.values() for image in members}
    by_list = set(found)
    # Where photos have `images` folders, pictures elsewhere with no labels beside them are previews and the like.
    folders = {image.parent: index.folders(image) for image in images}
    of_photos = {folder for folder, names in folders.items() if IMAGE_FOLDERS.intersection(map(str.lower, names))}
    stems = {file.with_suffix("") for file in others if file.suffix.lower() in LABEL_SUFFIXES}
    of_photos |= {image.parent for image in images if not of_photos or image.with_suffix("") in stems}
    for image in images:
        if image in listed:
            continue
        if image.parent in of_photos:
            found[None if index.split(image) in by_list else index.split(image)].append(image)
        else:
            problems.warn(LEFT_OUT, image)

    unsplit = found.pop(None, [])
    if "train" not in found:
        found["train"] = unsplit
    else:
        for image in unsplit:
            problems.warn(LEFT_OUT, image)
    return {split: members for split, members in found.items() if split}


def _split_lists(root: Path, files: list[Path], index: ImageIndex) -> list[tuple[str, Path]]:
    """The text files that list a split's images: VOC's in `ImageSets`, and Darknet's and CVAT's at the top."""
    lists = [
        file
        for file in files
        if file.suffix.lower() == ".txt"
        and (file.parent == root or file.parent.name == "ImageSets" or file.parent.match("ImageSets/Main"))
        and (file.stem,) not in index.by_ending  # test.txt may hold the labels of test.jpg
    ]
    named = [(SPLIT_WORDS[file.stem.lower()], file) for file in lists if file.stem.lower() in SPLIT_WORDS]
    if not any(split == "train" for split, _ in named):
        named += [("train", file) for file in lists if file.stem.lower() == "trainval"]
    return named


def _file_per_image(
    root: Path, splits: dict[str, list[Path]], paired: dict[Path, list[Path]], stated: DataYaml
) -> Source:
    """A YOLO or VOC dataset, or a mix of the two, as LabelImg leaves when its format is switched halfway."""
    classes = stated.classes
    if not classes and (listed := read_class_list(root, (file for files in paired.values() for file in files))):
        try:
            classes = distinct_classes(listed[1])
        except ValueError as error:
            raise UserError(f"{listed[0]}: {error}") from None
    numbering = classes or [str(index) for index in range(MAX_CLASSES)]
    preferred = 0 if classes else -1  # of a .txt and an .xml, only the second can do without a list of names

    def read(image: Path, problems: Problems) -> Labels | None:
        if image not in paired:
            return None
        file = paired[image][preferred]
        if file.suffix.lower() == ".xml":
            return read_voc(file, problems)
        return read_yolo(file, numbering, problems, stated.keypoints)

    if classes:
        return Source(root, splits, classes, read)
    # The classes are those that occur, in any split. What is wrong with a file is reported when its split is read.
    named: set[str] = set()
    numbered: set[str] = set()
    ignored = Problems()
    for image in paired:
        with ignored.catching():
            if labels := read(image, ignored):
                (numbered if labels.relative else named).update(box.name for box in labels.boxes)
    if named and numbered:
        raise UserError(f"{root}: some labels name their classes and some number them; add a classes.txt")
    if numbered:
        log.warning(f"{root}: no data.yaml or classes.txt names the classes, so their numbers serve as names")
        return Source(root, splits, numbering[: max(map(int, numbered)) + 1], read)
    return Source(root, splits, sorted(named), read)


def _coco(root: Path, stated: DataYaml, problems: Problems) -> Source | None:
    """A COCO dataset. An image's split is the one that `data.yaml`, its JSON file's path or its own path names."""
    images, others = _walk(root, Problems())  # finding the splits has warned already
    index = ImageIndex(root, images)
    files = [file for file in others if file.suffix.lower() == ".json"]
    # COCO's own download keeps captions and keypoints for the same images beside its `instances` files.
    files = [file for file in files if not file.name.startswith(("captions_", "person_keypoints_", "stuff_"))]

    splits: defaultdict[str, list[Path]] = defaultdict(list)
    entries: dict[Path, CocoImage] = {}
    classes: dict[str, None] = {}
    names = {file: (*index.folders(file), file.stem) for file in files}
    named = splits_named(names.values())
    for file in sorted(files, key=lambda file: named[names[file]] != "train"):  # the classes take training's order
        split = named[names[file]]
        document = None
        with problems.catching():
            document = read_coco(file, problems)
        if document is None:
            continue
        classes.update(dict.fromkeys(document.classes))
        for entry in document.images:
            with problems.catching():
                image = index.find(entry.name, file, split)
                first = entries.setdefault(image, entry)
                if first is not entry and set(first.labels(Problems()).boxes) != set(entry.labels(Problems()).boxes):
                    raise UserError(f"{file}: it labels {image} a second time, and not as {first.file.name} does")
                if split or first is entry:  # a file for the whole set may lie beside those of its splits
                    splits[split or index.split(image) or ""].append(image)
    if not entries:
        return None

    in_a_split = {image for split in SPLITS for image in splits[split]}
    splits["train"] += [image for image in splits.pop("", []) if image not in in_a_split]
    for image in images:
        if image not in entries:
            problems.warn("images that no COCO file lists, left out", image)
    chosen = {
        split: [image for image in members if image in entries] for split, members in (stated.splits or splits).items()
    }
    return Source(root, chosen, list(classes), lambda image, problems: entries[image].labels(problems))
