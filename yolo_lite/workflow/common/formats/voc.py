"""Pascal VOC labels: an XML file for each image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import read_xml
from .labels import Labels, class_name, corner_box, limit_boxes, number


def read_voc(file: Path, problems: Problems) -> Labels:
    """The `<object>`s' boxes, in pixels as written: tools count from 0 or from 1, and the file does not say which.

    An object marked difficult is kept. Left out, it would be taught as background.
    """
    annotation = read_xml(file)
    if annotation.tag != "annotation":
        raise UserError(f"{file}: not Pascal VOC, which starts with <annotation>, but <{annotation.tag:.40}>")
    objects = annotation.findall("object")
    limit_boxes(len(objects), file)
    boxes = []
    for position, element in enumerate(objects, 1):
        with problems.catching(f"{file}, object {position}"):
            corners = [number(_text(element, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")]
            boxes.append(corner_box(class_name(_text(element, "name")), *corners))
    shape = (0.0, 0.0)
    with problems.catching(f"{file}, <size>"):
        shape = (number(annotation.findtext("size/height") or 0), number(annotation.findtext("size/width") or 0))
    return Labels(file, boxes, shape=shape)


def _text(element: Element, path: str) -> str:
    found = element.findall(path)
    if len(found) != 1:
        raise UserError(f"it has {len(found)} of <{path}>, and needs one")
    return found[0].text or ""
