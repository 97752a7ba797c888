"""Run an exported detector with only NumPy, Pillow and ONNX Runtime: no yolo-lite and no PyTorch.

python examples/onnx_alone.py model.onnx photo.jpg

The photo should show about what a training photo did. `Detector` also handles strips and wider views.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports its use to Microsoft unless this is set first

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def detect(model: str, photo: str, conf: float = 0.25) -> list[dict]:
    """Each object's class name, score and corners in the upright photo's pixels, surest first."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    card = json.loads(session.get_modelmeta().custom_metadata_map["yolo-lite"])

    # The longer side becomes the model's size. Grey pads the right and the bottom to a multiple of 32.
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    width, height = (max(1, round(side * card["size"] / max(image.size))) for side in image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    pixels = np.pad(pixels, [(0, -height % 32), (0, -width % 32), (0, 0)], constant_values=114)

    (boxes,), (scores,) = session.run(["boxes", "scores"], {"images": pixels[None]})  # (A, 4), (A, C)
    boxes = (boxes / ([width, height] * 2)).clip(0, 1) * (image.size * 2)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)

    # Non-maximum suppression: keep the surest, and drop what overlaps it by more than the card's IoU.
    cells, labels = np.nonzero((scores >= conf) & (areas > 0)[:, None])
    boxes, areas, scores = boxes[cells], areas[cells], scores[cells, labels]
    found, left = [], np.argsort(-scores, kind="stable")
    while len(left):
        best, left = left[0], left[1:]
        name = card["classes"][labels[best]]
        found.append({"label": name, "score": float(scores[best]), "box": boxes[best].tolist()})
        sides = np.minimum(boxes[left, 2:], boxes[best, 2:]) - np.maximum(boxes[left, :2], boxes[best, :2])
        shared = sides.clip(min=0).prod(axis=1)
        most = np.where(labels[left] == labels[best], card.get("iou", 0.7), card.get("iou_across", 1))
        left = left[shared / (areas[left] + areas[best] - shared) <= most]
    return found


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for detection in detect(*sys.argv[1:]):
        print(json.dumps(detection))
