"""Labels as a CSV file with a row for each box, as Roboflow, VoTT and makesense export it or a spreadsheet saves it."""

import csv
import re
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path

from yolo_lite.workflow.common.data.paths import split_named
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import image_shape

from .documents import MAX_LIST_BYTES, peek, read_text
from .labels import Box, Entry, Labels, Listing, class_name, limit_boxes, number, stated_shape

CORNERS, SIDES = ("xmin", "ymin", "xmax", "ymax"), ("bboxx", "bboxy", "bboxwidth", "bboxheight")
SYNONYMS = {
    **dict.fromkeys(("image", "imagename"), "filename"),
    **dict.fromkeys(("label", "labelname"), "class"),
    **{"imagewidth": "width", "imageheight": "height"},
}
READ = {"filename", "class", "width", "height", "split", *CORNERS, *SIDES}
MAX_TITLE_LINES = 20  # above the header

Row = dict[str, str]


def read_table(file: Path, problems: Problems) -> Listing | None:
    """None if it is a table of something else."""
    if not (found := _find_header(peek(file))):
        return None
    header, delimiter = found
    if repeated := [name for name in sorted(READ) if header.count(name) > 1]:
        raise UserError(f"{file}: two columns give the {repeated[0]}")
    by_image: defaultdict[tuple[str, str | None], list[tuple[int, Row]]] = defaultdict(list)
    reader = csv.reader(read_text(file, MAX_LIST_BYTES), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        any(_names(cells) == header for cells in reader)  # up to the header
        for cells in reader:
            row = {name: cell.strip() for name, cell in zip(header, cells) if name in READ}
            if not any(row.values()) or (row.get("xmin", "").isalpha() and _names(cells) == header):  # joined files
                continue
            if not row.get("filename") or any(map(str.strip, cells[len(header) :])):
                raise UserError(
                    f"{file}, line {reader.line_num}: a row needs an image, and no more cells than the header"
                )
            rows = by_image[row["filename"], split_named(row.get("split", ""))]
            rows.append((reader.line_num, row))
            limit_boxes(len(rows), file)
    except csv.Error as error:
        raise UserError(f"{file}, line {reader.line_num}: cannot read the CSV: {error}") from None
    # Where semicolons part the cells, the comma is the decimal mark, and a point may group thousands.
    grouped = re.compile(r"[1-9]\d?\.\d{3}" if delimiter == ";" else r"[1-9]\d?,\d{3}")
    entries = [Entry(name, partial(_labels, file, rows, grouped), split) for (name, split), rows in by_image.items()]
    return Listing(entries, omits_background=True)


def _find_header(start: str) -> tuple[list[str], str] | None:
    """The columns' names and what parts them."""
    for line in islice(start.splitlines(), MAX_TITLE_LINES + 1):
        for delimiter in ",;\t|":
            names = _names(line.split(delimiter))
            if any({"filename", "class", *box} <= set(names) for box in (CORNERS, SIDES)):
                return names, delimiter
    return None


def _names(cells: list[str]) -> list[str]:
    return [SYNONYMS.get(name := re.sub("[^a-z]", "", cell.lower()), name) for cell in cells]


def _labels(file: Path, rows: list[tuple[int, Row]], grouped: re.Pattern, image: Path, problems: Problems) -> Labels:
    boxes, shape = [], (0.0, 0.0)
    for line, row in rows:
        columns = SIDES if SIDES[0] in row else CORNERS
        if not any(row.get(name) for name in ("class", *columns)):  # a photo that shows no object
            continue
        where = f"{file}, line {line}"
        shape = stated_shape(row.get("height"), row.get("width"), where)
        with problems.catching(where):
            for text in (row.get(name, "") for name in columns):
                if grouped.fullmatch(text) and int(text[:-4] + text[-3:]) <= max(image_shape(image)):
                    raise UserError(f"{text} could be thousands or a fraction; save it without digit grouping")
            x, y, right, bottom = (number(row.get(name), name) for name in columns)
            if columns is SIDES:
                right, bottom = x + right, y + bottom
            boxes.append(Box(class_name(row.get("class")), x, y, right, bottom))
    return Labels(file, boxes, shape=shape)
