"""Telling the label files that are not read here from a dataset's other files."""

import re
from collections.abc import Iterable
from pathlib import Path

from .documents import peek

EXPORT = "export the labels as COCO, Pascal VOC or YOLO"
TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest", ".xml", ".csv", ".tsv", ".txt")
BINARY_SUFFIXES = (".tfrecord", ".record", ".vott")
# What tools call a box, or a row that gives an image and four numbers.
BOXES = re.compile(
    r"b(nd|ounding)?[_-]?box|\bx_?min\b|\bxtl\b|(rectangle|polygon)labels|shape_attributes|classtitle|<annotations>"
    r'|"coordinates":\s*\{|"boxes"|"shapes"|"imagedata"|"was_cancelled"|\.(jpe?g|png)[ ,;](\d+[,;]){4}'
)


def files_of_boxes(files: Iterable[Path]) -> Iterable[Path]:
    """The files that seem to hold boxes, in whatever format."""
    for file in files:
        suffix, is_readme = file.suffix.lower(), file.name.lower().startswith("readme")
        if suffix in BINARY_SUFFIXES or (suffix in TEXT_SUFFIXES and not is_readme and BOXES.search(peek(file))):
            yield file
