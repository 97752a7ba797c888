"""Writing files safely: whole or not at all, never inside a dataset, and with users' text kept as text."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from .errors import UserError


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step when the block ends well. A kill or a full disk leaves the old one.

    So does a power cut, with `sync`, which waits for the disk.
    """
    partial = path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial")  # never too long
    try:
        with partial.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None:  # it names its own file already
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2).encode() + b"\n")


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """A table with a column for every key, and empty cells where a row lacks one."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    table = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    csv.writer(text).writerows([as_text(cell) for cell in line] for line in table)
    write_whole(path, text.getvalue().encode())


def as_text(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def refuse_inside(out: Path, dataset_root: Path) -> None:
    if out.resolve().is_relative_to(dataset_root.resolve()):
        raise UserError(f"{out} is inside the dataset {dataset_root}, which is never written to; choose another --out")


def free_name(folder: Path) -> Path:
    """The first of FOLDER, FOLDER-2, FOLDER-3 and so on that does not exist."""
    names = (folder if n == 1 else folder.with_name(f"{folder.name}-{n}") for n in count(1))
    return next(name for name in names if not name.exists())


def refuse_used(out: Path) -> None:
    """An output folder must be new or empty. Hidden files and logs, which a shell may have put there, do not count."""
    if out.exists() and any(not entry.name.startswith(".") and entry.suffix != ".log" for entry in out.iterdir()):
        raise UserError(f"{out} is not empty, and nothing is overwritten; choose another --out")
