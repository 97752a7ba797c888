"""Darknet's `.data` file, which says what a dataset's lists of images and of classes are called."""

import re
from pathlib import Path

from yolo_lite.workflow.common.data.contents import Contents
from yolo_lite.workflow.common.data.paths import SPLIT_WORDS, locate

from .documents import peek, read_lines


def darknet_files(contents: Contents) -> list[tuple[str, Path]]:
    """("names" or a split, the file), for those that exist."""
    found: list[tuple[str, Path]] = []
    for file in contents.at_top():
        if file.suffix.lower() == ".data" and re.search(r"(train|names) *=", peek(file)):
            settings = (map(str.strip, line.split("=", 1)) for line in read_lines(file) if "=" in line)
            named = {
                SPLIT_WORDS.get(key.lower(), "names"): place
                for key, value in settings
                if key.lower() in (*SPLIT_WORDS, "names")
                and (place := locate(value, [file.parent, *contents.wrappers]))
                and place.is_file()
            }
            if named.keys() - {"names"}:  # Darknet comes with such files for datasets that are not there
                found += named.items()
    return found
