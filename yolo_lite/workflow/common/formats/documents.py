"""Reading a dataset's text, YAML, JSON and XML files, within limits on their size and nesting."""

import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import is_image

MB = 2**20
MAX_LABEL_BYTES = 16 * MB  # one image's labels, as text or XML
MAX_LIST_BYTES = 256 * MB  # a list of some millions of images, or of boxes as CSV or XML
MAX_YAML_BYTES = 1 * MB
MAX_JSON_BYTES = 2048 * MB  # four times COCO's training labels
MAX_DEPTH = 32  # of YAML and XML


def peek(path: Path) -> str:
    """The ASCII at a file's start in lower case, to tell its kind by. Reading it reports a wrong encoding."""
    if not os.path.isfile(path):
        return ""
    with path.open("rb") as file:
        return file.read(2**16).replace(b"\0", b"").decode("ascii", "ignore").lower()


def read_text(path: Path, limit: int = MAX_LABEL_BYTES) -> io.StringIO:
    try:
        return io.StringIO(_read(path, limit).decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_lines(path: Path, limit: int = MAX_LABEL_BYTES) -> Iterator[str]:
    """The lines of a UTF-8 file, without the space around them."""
    return map(str.strip, read_text(path, limit))


def read_image_list(path: Path) -> Iterator[str]:
    """The images that a text file names, one a line, without its `#` comments. A name may hold a `#` too."""
    for line in read_lines(path, MAX_LIST_BYTES):
        if line.startswith("#") and not os.path.isfile(path.parent / line):
            continue
        if is_image(before := re.split(r"\s#", line, maxsplit=1)[0].strip().strip('"')):
            yield before
        elif line := line.strip('"'):
            yield line


def read_yaml(path: Path) -> Any:
    """A YAML document whose every scalar is a string, so that classes named `no` or `010` keep their names."""
    data = _read(path, MAX_YAML_BYTES)
    try:
        depth = 0
        for event in yaml.parse(data, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise UserError(f"nested beyond the limit of {MAX_DEPTH} levels")
        return yaml.load(data, _TextLoader)
    except yaml.reader.ReaderError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UserError(f"{path}: cannot read the YAML: {error}") from None


def read_json(path: Path, limit: int = MAX_JSON_BYTES) -> Any:
    data = _read(path, limit)
    try:
        return json.loads(data)
    except RecursionError:
        raise UserError(f"{path}: nested beyond the limit of Python's JSON reader") from None
    except ValueError as error:
        raise UserError(f"{path}: cannot read the JSON: {error}") from None


def records(parent: object, key: str, where: object, fields: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    """A JSON object's list of objects, each of which has `fields`."""
    entries = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(entries, list):
        raise UserError(f"{where}: it has no list of `{key}`")
    for position, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or any(entry.get(field) is None for field in fields):
            raise UserError(f"{where}: entry {position} of `{key}` needs {' and '.join(fields) or 'to be an object'}")
    return entries


def read_xml(path: Path, limit: int = MAX_LABEL_BYTES) -> ElementTree.Element:
    data = _read(path, limit)
    parser = ElementTree.XMLParser(target=_BoundedTree())
    try:
        # A refusal takes effect when its piece ends, so small pieces keep it quick.
        for start in range(0, len(data), 2**16):
            parser.feed(data[start : start + 2**16])
        return parser.close()
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # LookupError: an unknown encoding
        raise UserError(f"{path}: cannot read the XML: {error}") from None


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):  # PyYAML would keep the last without a word
            raise UserError(f"a key comes twice in the mapping that starts on line {node.start_mark.line + 1}")
        return mapping


class _BoundedTree(ElementTree.TreeBuilder):
    depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> ElementTree.Element:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise UserError(f"nested beyond the limit of {MAX_DEPTH} levels")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)

    def doctype(self, *declaration: str) -> None:
        raise UserError("it has a DOCTYPE, whose entities could grow past any limit; remove it")


def _read(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise UserError(f"{path}: the file is over the limit of {limit // MB:,} MB")
    return path.read_bytes()
