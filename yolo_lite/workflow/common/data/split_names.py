"""Each image's split where no `data.yaml` gives it: by a list of images, or else by the names of its folders."""

import re
from collections import defaultdict
from pathlib import Path

from yolo_lite.workflow.common.formats.darknet import darknet_files
from yolo_lite.workflow.common.formats.documents import read_image_list
from yolo_lite.workflow.common.formats.label_files import LABEL_SUFFIXES
from yolo_lite.workflow.common.images import is_image

from .contents import Contents
from .paths import IMAGE_FOLDERS, SPLIT_WORDS
from .problems import Problems

LEFT_OUT = "images in no split, left out"


def find_splits(contents: Contents, problems: Problems) -> dict[str, list[Path]]:
    """Split -> images."""
    images, index = contents.images, contents.index
    found: defaultdict[str | None, list[Path]] = defaultdict(list)
    for split, file in _split_lists(contents):
        lines = read_image_list(file)
        if _class_split(file):  # it says after each image whether that shows the class
            lines = (line.rsplit(maxsplit=1)[0] if re.search(r"\s(-?1|0)$", line) else line for line in lines)
        for line in lines:
            with problems.catching():
                found[split].append(index.find(line, file, split))
    listed = {image for members in found.values() for image in members}
    by_list = set(found)
    # Where photos have `images` folders, pictures elsewhere with no labels beside them are previews and the like.
    folders = {image.parent: index.folders(image) for image in images}
    of_photos = {folder for folder, names in folders.items() if IMAGE_FOLDERS.intersection(map(str.lower, names))}
    stems = {file.with_suffix("") for file in contents.others if file.suffix.lower() in LABEL_SUFFIXES}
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


def _split_lists(contents: Contents) -> list[tuple[str, Path]]:
    """The text files that list a split's images: those that Darknet's `.data` names, VOC's, and those at the top."""
    named = [(key, file) for key, file in darknet_files(contents) if key != "names"]
    taken = {part for pair in named for part in pair}
    lists = [file for file in contents.others if file.parent.name == "ImageSets" or file.parent.match("ImageSets/Main")]
    lists += [
        file
        for file in contents.at_top()
        if file.name.lower() in {f"{word}.txt" for word in (*SPLIT_WORDS, "trainval")}
        and (file.stem,) not in contents.index.by_ending  # test.txt may hold the labels of test.jpg
        and (file.parent == contents.root or is_image(next(read_image_list(file), "")))
    ]
    lists = [file for file in dict.fromkeys(lists) if file.suffix.lower() == ".txt" and file not in taken]
    named += [(split, file) for file in lists if (split := SPLIT_WORDS.get(file.stem.lower())) and split not in taken]
    if not any(split == "train" for split, _ in named):
        named += [("train", file) for file in lists if file.stem.lower() == "trainval"]
    return named or [(split, file) for file in lists if (split := _class_split(file))]


def _class_split(file: Path) -> str | None:
    """The split of a list for one class, such as `ImageSets/Main/missing_val.txt`. VoTT writes no others."""
    _, mark, word = file.stem.rpartition("_")
    return SPLIT_WORDS.get(word.lower()) if mark and "ImageSets" in file.parts else None
