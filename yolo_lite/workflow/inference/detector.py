"""`Detector`: images in, boxes out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolo_lite.models import MODELS
from yolo_lite.workflow.common.arrays import ImageLike
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.onnx.runtimes import OnnxModel, OpenVinoModel, is_onnx
from yolo_lite.workflow.common.weights import ModelCard, load_into
from yolo_lite.yolov8 import YOLO

from .deployed import fastest
from .fitting import Fitted, fit_each, input_shape, stack
from .suppression import suppress

CONF = 0.25
MAX_CANDIDATES = 30_000  # (cell, class) pairs of an image that enter suppression; an object fires about ten cells
MAX_DETECTIONS = 3_000
CPU_PIXELS, GPU_PIXELS = 4 * 416**2, 64 * 416**2  # in a batch; more would fall out of a CPU's cache

Detections = dict[str, Tensor]


class Detector:
    """A trained model, ready to predict.

        found = Detector.load("best.safetensors")(["photo.jpg"])[0]

    `found` is {"boxes": (n, 4) corners in the upright original's pixels, "scores": (n,), "labels": (n,) indices into
    `classes`}: CPU tensors, surest first. `dtype` is the precision of the convolutions, by default the device's
    fastest. `model` is copied, so training it further changes nothing here.
    """

    def __init__(
        self,
        model: YOLO | OnnxModel | OpenVinoModel,
        card: ModelCard,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.card, self.classes, self.size = card, card.classes, card.size
        self.network: Callable[[Tensor], Sequence[Tensor]]
        if isinstance(model, OnnxModel | OpenVinoModel):
            self.device, self.network = torch.device("cpu"), model
            if str(device or "cpu") != "cpu" or dtype:
                raise UserError("an .onnx file runs on the CPU as it was exported; choose no device or precision")
        else:
            self.device = choose_device(None if device is None else str(device))
            self.network = fastest(model, self.device, dtype)
        self.batch = max(1, (CPU_PIXELS if self.device.type == "cpu" else GPU_PIXELS) // self.size**2)

    @classmethod
    def load(
        cls, weights: str | Path, device: str | torch.device | None = None, dtype: torch.dtype | None = None
    ) -> "Detector":
        """From a .safetensors file, or an exported .onnx. That runs in ONNX Runtime, unless `device` is "openvino"."""
        exported: OnnxModel | OpenVinoModel
        if device == "openvino":
            exported = OpenVinoModel(weights, "detector")
            return cls(exported, exported.card, dtype=dtype)
        if is_onnx(weights):
            exported = OnnxModel(weights, "detector")
            return cls(exported, exported.card, device, dtype)
        return cls(*load_model(weights), device, dtype)

    def __call__(self, images: Iterable[ImageLike], conf: float = CONF) -> list[Detections]:
        """Each image's detections with a score of at least `conf`. See `as_image` for what an image can be."""
        if isinstance(images, str | Path | Image.Image) or getattr(images, "ndim", 4) != 4:
            raise UserError("a Detector takes a list of images; for one image, call detector([image])[0]")
        return list(self.detect(fit_each(images, self.size), conf))

    def detect(self, fitted: Iterable[Fitted], conf: float = CONF) -> Iterator[Detections]:
        """The same for images that are fitted already, as a stream that holds one batch at a time."""
        check_conf(conf)
        stream = iter(fitted)
        while chunk := list(islice(stream, self.batch)):
            alike = defaultdict(list)  # only images of one padded shape run together
            for index, item in enumerate(chunk):
                alike[input_shape(item.image)].append(index)
            found = {}
            for indices in alike.values():
                with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
                    outputs = self.network(stack([chunk[index].image for index in indices]).to(self.device))
                for index, boxes, scores in zip(indices, *(output.cpu().numpy() for output in outputs)):
                    found[index] = select(boxes, scores, chunk[index], conf)
            yield from (found[index] for index in range(len(chunk)))


def load_model(weights: str | Path) -> tuple[YOLO, ModelCard]:
    """The unfolded model in a .safetensors file, on the CPU and in eval mode."""
    if (found := load_into(MODELS, weights, "detector"))[1].arguments:
        found[0].arguments = found[1].arguments
    return found


def check_conf(conf: float) -> None:
    if not 0 <= conf <= 1:
        raise UserError(f"the confidence threshold is a score from 0 to 1, not {conf:g}")


def select(boxes: np.ndarray, scores: np.ndarray, fitted: Fitted, conf: float) -> Detections:
    """Every cell's corners (A, 4) and scores (A, C) -> detections in the original's pixels."""
    candidates = np.flatnonzero(scores >= conf)
    candidates = candidates[np.argsort(-scores.ravel()[candidates], kind="stable")[:MAX_CANDIDATES]]
    cells, labels = np.divmod(candidates, scores.shape[1])

    (height, width), (_, h, w) = fitted.shape, fitted.image.shape
    scale, limit = np.array([[width / w, height / h] * 2, [width, height] * 2], dtype=np.float32)
    boxes = (boxes[cells] * scale).clip(0, limit)
    inside = np.flatnonzero((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))  # not wholly in the padding
    kept = inside[suppress(boxes[inside], labels[inside])][:MAX_DETECTIONS]
    found = {"boxes": boxes[kept], "scores": scores[cells[kept], labels[kept]], "labels": labels[kept]}
    return {name: torch.from_numpy(values) for name, values in found.items()}
