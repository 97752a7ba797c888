"""Pascal VOC labels: an XML file for each image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.errors import UserError

from .documents import read_xml
from .foreign import EXPORT
from .labels import Box, Labels, class_name, limit_boxes, number, stated_shape
from .shapes import turned


def read_voc(file: Path, problems: Problems) -> Labels:
    """The `<object>`s' boxes, in pixels as written: tools count from 0 or from 1, and the file does not say which.

    An object marked difficult is kept. Left out, it would be taught as background.
    """
    annotation = read_xml(file)
    if annotation.tag != "annotation":
        raise UserError(f"{file}: not Pascal VOC, which starts with <annotation>, but <{annotation.tag:.40}>; {EXPORT}")
    objects = annotation.findall("object")
    limit_boxes(len(objects), file)
    boxes = []
    for position, element in enumerate(objects, 1):
        with problems.catching(f"{file}, object {position}"):
            if element.find("bndbox") is None:
                raise UserError(f"it has no <bndbox>; {EXPORT}")
            corners = [number(_text(element, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")]
            # CVAT gives a turned rectangle as it was before the turn.
            degrees = number(element.findtext("attributes/attribute[name='rotation']/value") or 0, "rotation")
            boxes.append(turned(Box(class_name(_text(element, "name")), *corners), degrees))
    shape = stated_shape(annotation.findtext("size/height"), annotation.findtext("size/width"), file)
    return Labels(file, boxes, shape=shape)


def _text(element: Element, path: str) -> str:
    found = element.findall(path)
    if len(found) != 1:
        raise UserError(f"it has {len(found)} of <{path}>, and needs one")
    return found[0].text or ""
