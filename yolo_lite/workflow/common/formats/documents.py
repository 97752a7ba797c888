"""Reading a dataset's text, YAML, JSON and XML files, within limits on their size and nesting."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from yolo_lite.workflow.common.errors import UserError

MB = 2**20
MAX_LABEL_BYTES = 16 * MB  # one image's labels, as text or XML
MAX_LIST_BYTES = 256 * MB  # a list of images: some millions of them
MAX_YAML_BYTES = 1 * MB
MAX_JSON_BYTES = 2048 * MB  # four times COCO's training labels
MAX_DEPTH = 32  # of YAML and XML


def read_lines(path: Path, limit: int = MAX_LABEL_BYTES) -> Iterator[str]:
    """The lines of a UTF-8 file, without the space around them."""
    try:
        return map(str.strip, io.StringIO(_read(path, limit).decode("utf-8-sig"), newline=None))
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None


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


def read_json(path: Path) -> Any:
    data = _read(path, MAX_JSON_BYTES)
    try:
        return json.loads(data)
    except RecursionError:
        raise UserError(f"{path}: nested beyond the limit of Python's JSON reader") from None
    except ValueError as error:
        raise UserError(f"{path}: cannot read the JSON: {error}") from None


def read_xml(path: Path) -> ElementTree.Element:
    data = _read(path, MAX_LABEL_BYTES)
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
