"""`Classifier`: images in, classes out."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.arrays import ImageLike, as_image
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.onnx.runtimes import OnnxModel, is_onnx
from yolo_lite.workflow.common.weights import ModelCard, require_finite_outputs

from .architectures import channels_last, load_network
from .pixels import frame, to_input

BATCH_PIXELS = 16 * 224**2


class Classifier:
    """A trained network with its resizing and its class names.

    classifier = Classifier.load("runs/bolts/best.safetensors")
    [found] = classifier(["bolt.jpg"])
    classifier.classes[found["label"]], found["score"]
    """

    def __init__(self, network: Callable[[Tensor], Tensor], card: ModelCard, device: torch.device) -> None:
        self.network, self.card, self.device = network, card, device
        self.classes, self.size = card.classes, card.size
        self.batch = max(BATCH_PIXELS // card.size**2, 1)

    @classmethod
    def load(cls, weights: str | Path, device: str | None = None) -> Classifier:
        """From a .safetensors file, or from an exported .onnx, which runs on the CPU."""
        if is_onnx(weights):
            if device not in (None, "cpu"):
                raise UserError(f"{weights} runs in ONNX Runtime on the CPU, not on {device}")
            exported = OnnxModel(weights, "classifier")
            return cls(lambda images: exported(images)[0], exported.card, torch.device("cpu"))
        network, card = load_network(weights)
        where = choose_device(device)
        return cls(channels_last(network, where), card, where)

    def __call__(self, images: Iterable[ImageLike]) -> list[dict[str, Tensor]]:
        """For each path, PIL image, array or tensor: its "label" (), that label's "score" (), and "scores" (C,)."""
        if isinstance(images, ImageLike) and getattr(images, "ndim", 0) != 4:
            raise UserError("a classifier takes a list of images; put a single one in a list")
        every = self.scores(frame(as_image(image), self.size) for image in images)
        return [{"label": scores.argmax(), "score": scores.max(), "scores": scores} for scores in every]

    def scores(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        """Each class's probability (C,) for a stream of uint8 frames (3, F, F), a batch at a time."""
        for batch in batched(frames, self.batch, strict=False):
            logits = self.logits(torch.stack([one.permute(1, 2, 0) for one in batch]))
            require_finite_outputs(bool(logits.isfinite().all()), self.card)
            yield from logits.softmax(dim=1)

    @torch.no_grad()
    def logits(self, frames: Tensor) -> Tensor:
        """uint8 (N, F, F, 3) -> (N, C) on the CPU."""
        batches = frames.split(self.batch)
        return torch.cat([self.network(to_input(batch.to(self.device), self.size)) for batch in batches]).cpu()
