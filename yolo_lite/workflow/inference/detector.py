"""`Detector`: images in, boxes out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolo_lite.models import build_model
from yolo_lite.workflow.common.arrays import ImageLike
from yolo_lite.workflow.common.hardware import choose_device, fast_dtype
from yolo_lite.workflow.common.weights import ModelCard, fill, load_weights
from yolo_lite.yolov8 import YOLO

from .fitting import Fitted, fit, input_shape, stack
from .networks import Deployed
from .suppression import suppress

CONF = 0.25
MAX_CANDIDATES = 30_000  # (cell, class) pairs of an image that enter suppression; an object fires about ten cells
MAX_DETECTIONS = 3_000
BATCH_PIXELS = {"cpu": 4 * 416**2, "gpu": 64 * 416**2}  # more would fall out of a CPU's cache

Detections = dict[str, Tensor]


class Detector:
    def __init__(self, model: YOLO, card: ModelCard, device: str | torch.device | None = None) -> None:
        self.card, self.classes, self.size = card, card.classes, card.size
        self.device = choose_device(None if device is None else str(device))
        self.network = Deployed(model, fast_dtype(self.device)).to(self.device, memory_format=torch.channels_last)
        self.batch = max(1, BATCH_PIXELS["cpu" if self.device.type == "cpu" else "gpu"] // self.size**2)

    @classmethod
    def load(cls, weights: str | Path, device: str | torch.device | None = None) -> "Detector":
        tensors, card = load_weights(weights, "detector")
        model = build_model(card.model, len(card.classes))
        fill(model, tensors, weights)
        return cls(model, card, device)

    def __call__(self, images: Iterable[ImageLike], conf: float = CONF) -> list[Detections]:
        return list(self.detect((fit(image, self.size) for image in images), conf))

    def detect(self, fitted: Iterable[Fitted], conf: float = CONF) -> Iterator[Detections]:
        stream = iter(fitted)
        while chunk := list(islice(stream, self.batch)):
            alike = defaultdict(list)
            for index, item in enumerate(chunk):
                alike[input_shape(item.image)].append(index)
            found = {}
            for indices in alike.values():
                with torch.inference_mode():
                    outputs = self.network(stack([chunk[index].image for index in indices]).to(self.device))
                for index, boxes, scores in zip(indices, *(output.cpu().numpy() for output in outputs)):
                    found[index] = select(boxes, scores, chunk[index], conf)
            yield from (found[index] for index in range(len(chunk)))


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
