"""`Detector`: images in, boxes out."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from yolo_lite.workflow.common.arrays import ImageLike, as_image
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.onnx.runtimes import OnnxModel, OpenVinoModel, is_onnx
from yolo_lite.workflow.common.threads import LARGE, map_ahead, map_on_cores
from yolo_lite.workflow.common.weights import ModelCard, load_into, require_finite_outputs
from yolo_lite.workflow.graphs import graphs
from yolo_lite.yolov8 import YOLO

from .bands import Piece, pieces
from .deployed import Network, fastest
from .fitting import Fitted, Shape, input_shape, stack
from .selection import CONF, Conf, Detections, Found, candidates, parse_conf, select, thresholds
from .views import View, Views

__all__ = ["CONF", "Conf", "Detections", "Detector", "load_model", "parse_conf", "thresholds"]

CPU_PIXELS, GPU_PIXELS = 4 * 416**2, 64 * 416**2  # in a batch; more would fall out of a CPU's cache
HELD_PIXELS = 10_000_000  # of originals in a batch, since a caller may keep each until it has its boxes


class Detector:
    """A trained model, ready to predict.

        found = Detector.load("best.safetensors")(["photo.jpg"])[0]

    `found` is {"boxes": (n, 4) corners in the upright original's pixels, "scores": (n,), "labels": (n,) indices into
    `classes`}: CPU tensors, surest first. `dtype` is the precision of the convolutions, by default the device's
    fastest. `model` is copied, so training it further changes nothing here. `iou` and `iou_across` override the
    card's suppression, and `view` says how photos of an unfamiliar size are scaled: see `Views`.
    """

    def __init__(
        self,
        model: YOLO | OnnxModel | OpenVinoModel,
        card: ModelCard,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
        *,
        iou: float | None = None,
        iou_across: float | None = None,
        view: View = "auto",
    ) -> None:
        for name, value in {"iou": iou, "iou_across": iou_across}.items():
            if value is not None:
                if not 0 <= value <= 1:
                    raise UserError(f"{name} is an overlap from 0 to 1, not {value:g}")
                card = replace(card, **{name: value})  # type: ignore[arg-type]
        self.card, self.classes, self.size = card, card.classes, card.size
        faint = thresholds(0.05, self.classes)
        self.views = Views(card, view, lambda fitted: self.search([fitted], faint)[0]["scores"].numpy())
        self.network: Network
        if isinstance(model, OnnxModel | OpenVinoModel):
            self.device, self.network = torch.device("cpu"), lambda images, _: model(images)
            if str(device or "cpu") != "cpu" or dtype:
                raise UserError("an .onnx file runs on the CPU as it was exported; choose no device or precision")
        else:
            self.device = choose_device(None if device is None else str(device))
            self.network = fastest(model, self.device, dtype)
        self.fixed_shape: Shape | None = getattr(model, "shape", None)
        self.batch_pixels = CPU_PIXELS if self.device.type == "cpu" else GPU_PIXELS
        self.side_by_side = False  # a batch for each core. That touches torch's thread count, so only commands ask it.

    @classmethod
    def load(
        cls,
        weights: str | Path,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
        *,
        iou: float | None = None,
        iou_across: float | None = None,
        view: View = "auto",
    ) -> Detector:
        """From a .safetensors file, or an exported .onnx. That runs in ONNX Runtime, unless `device` is "openvino"."""
        model: YOLO | OnnxModel | OpenVinoModel
        if device == "openvino":
            model, device = OpenVinoModel(weights, "detector"), None
            card = model.card
        elif is_onnx(weights):
            model = OnnxModel(weights, "detector")
            card = model.card
        else:
            model, card = load_model(weights)
        return cls(model, card, device, dtype, iou=iou, iou_across=iou_across, view=view)

    def __call__(self, images: Iterable[ImageLike], conf: Conf = CONF) -> list[Detections]:
        """Each image's detections with a score of at least `conf`. See `as_image` for what an image can be."""
        return list(self.detect(images, conf))

    def detect(self, images: Iterable[ImageLike], conf: Conf = CONF) -> Iterator[Detections]:
        """The same as an iterator, which holds one batch at a time. Files are decoded ahead, on other threads."""
        groups = groupby(several(images), lambda source: isinstance(source, str | Path))
        decoded = (image for are_files, group in groups for image in (map_ahead if are_files else map)(as_image, group))
        return self.detect_fitted(map(self.views.fit, decoded), conf)

    def stream(self, frames: Iterable[ImageLike], conf: Conf = CONF) -> Iterator[Detections]:
        """For a live camera: each frame's detections come before the next frame is asked for."""
        return (next(self.detect_fitted([self.views.fit(as_image(frame))], conf)) for frame in several(frames))

    def detect_fitted(self, images: Iterable[Fitted], conf: Conf = CONF) -> Iterator[Detections]:
        search, batches = partial(self.search, limits=thresholds(conf, self.classes)), self.batches(images)
        for found in map_on_cores(search, batches, burden) if self.side_by_side else map(search, batches):
            yield from found

    def batches(self, images: Iterable[Fitted]) -> Iterator[list[Fitted]]:
        batch, pixels, held = [], 0, 0
        for fitted in images:
            batch.append(fitted)
            pixels, held = pixels + fitted.image.numel() // 3, held + math.prod(fitted.shape)
            if pixels >= self.batch_pixels or held >= HELD_PIXELS:
                yield batch
                batch, pixels, held = [], 0, 0
        yield batch

    def search(self, batch: list[Fitted], limits: np.ndarray) -> list[Detections]:
        alike: dict[tuple, list[tuple[int, Piece]]] = {}  # whole images of one padded shape run together; bands alone
        for index, fitted in enumerate(batch):
            for piece in pieces(fitted, self.card, self.fixed_shape):
                shape = self.fixed_shape or input_shape(piece.image)
                alike.setdefault((shape, piece.core and len(alike)), []).append((index, piece))

        found: list[list[Found]] = [[] for _ in batch]
        conf = float(limits.min())
        for (shape, _), group in alike.items():
            outputs = self.network(stack([piece.image for _, piece in group], shape).to(self.device), conf)
            for (index, piece), boxes, scores in zip(group, *(output.cpu().numpy() for output in outputs)):
                require_finite_outputs(np.isfinite(boxes).all() and np.isfinite(scores).all(), self.card)
                found[index].append(candidates(boxes, scores, piece, conf))
        return [select(parts, limits, self.card) for parts in found]


def burden(batch: list[Fitted]) -> int:
    """Its originals' pixels. A batch that keeps all cores busy by itself, and takes much memory, counts as large."""
    searched = sum(fitted.image.numel() // 3 for fitted in batch)
    return LARGE + 1 if searched > 2 * CPU_PIXELS else sum(math.prod(fitted.shape) for fitted in batch)


def several(images: Iterable[ImageLike]) -> Iterable[ImageLike]:
    if isinstance(images, str | Path | Image.Image) or getattr(images, "ndim", 4) != 4:
        raise UserError("a Detector takes a list of images; for one image, call detector([image])[0]")
    return images


def load_model(weights: str | Path) -> tuple[YOLO, ModelCard]:
    """The unfolded model in a .safetensors file, on the CPU and in eval mode."""
    return load_into(graphs(), weights, "detector")
