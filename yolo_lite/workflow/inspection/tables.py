"""Tables that are written a row at a time, and appear under their names only when they are whole."""

import codecs
import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from yolo_lite.workflow.common.files import as_text, replacing

Row = dict[str, Any]


@contextmanager
def json_list(path: Path) -> Iterator[Callable[[Row], object]]:
    commas = chain([b"\n"], repeat(b",\n"))
    with replacing(path) as file:
        file.write(b"[")
        yield lambda row: file.write(next(commas) + json.dumps(row).encode())
        file.write(b"\n]\n")


@contextmanager
def csv_table(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Iterable[Any]], object]]:
    with replacing(path) as file:
        # Without the mark that utf-8-sig writes, Excel garbles non-ASCII names.
        table = csv.writer(codecs.getwriter("utf-8-sig")(file, "backslashreplace"))
        table.writerow(columns)
        yield lambda cells: table.writerow(map(as_text, cells))


@contextmanager
def box_tables(folder: Path, name: str, more: Sequence[str]) -> Iterator[Callable[[Row], None]]:
    """NAME.json and NAME.csv, of rows with a file, label, score and box, and perhaps the keys `more`."""
    columns = ["file", "label", "score", "x1", "y1", "x2", "y2", *more]
    with json_list(folder / f"{name}.json") as to_json, csv_table(folder / f"{name}.csv", columns) as to_csv:

        def add(row: Row) -> None:
            to_json(row)  # not rounded: these are the very numbers that `eval` scores
            numbers = [f"{row['score']:.4f}", *(f"{value:.1f}" for value in row["box"])]
            to_csv([row["file"], row["label"], *numbers, *map(row.get, more)])

        yield add
