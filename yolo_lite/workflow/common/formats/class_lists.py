"""The file that gives YOLO's class numbers their names, where no `data.yaml` does."""

from collections.abc import Iterable
from pathlib import Path

from yolo_lite.workflow.common.data.contents import Contents
from yolo_lite.workflow.common.errors import UserError

from .darknet import darknet_files
from .data_yaml import YAML_NAMES, read_yaml_classes
from .documents import read_lines
from .labels import distinct_classes

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# These may be something else, so they count only where numbers need names and nothing else gives any.
OTHER_LISTS = ("labels.txt", "label.txt", "label_list.txt", "class_names.txt", "_classes.txt", *YAML_NAMES)


def is_class_list(file: Path) -> bool:
    return file.name.lower() in (*CLASS_LISTS, *OTHER_LISTS) or file.suffix.lower() == ".names"


def find_classes(contents: Contents, label_files: Iterable[Path]) -> list[str]:
    """The names in the list that Darknet's `.data` names, or that lies with the labels or above them."""
    root, labels = contents.root, set(label_files)
    folders = {file.parent for file in labels}
    folders |= {above for folder in folders for above in folder.parents if above.is_relative_to(root)}
    near = [file for folder in sorted(folders | {root}) for file in sorted(folder.iterdir()) if is_class_list(file)]
    files = [file for file in near if file.name.lower() in CLASS_LISTS]
    if any(file.suffix.lower() == ".txt" for file in labels):
        files = [file for key, file in darknet_files(contents) if key == "names"] or files
        files = files or [file for file in near if file not in labels and file.name[0] != "."]
        files = files or [file for file in contents.at_top() if file not in labels and is_class_list(file)]
    lists = {file: _read_names(file) for file in files if file.is_file()}
    if not lists:
        return []
    # LabelImg adds to a folder's list as classes come up, so a shorter list may be the start of the longest.
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise UserError(f"{file} and {longest} number the classes differently")
    return lists[longest]


def _read_names(file: Path) -> list[str]:
    if file.name.lower() in YAML_NAMES:
        return read_yaml_classes(file)
    return distinct_classes("\n".join(read_lines(file)).strip().splitlines(), file)
