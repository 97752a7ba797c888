"""`yolo-lite export`: a detector as one ONNX file, in float32 or int8."""

from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.data.samples import Sample
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.onnx.writing import check_flags, export_onnx, typical
from yolo_lite.workflow.common.weights import MAX_SIZE, ModelCard

from .deployed import Deployed
from .detector import load_model
from .fitting import STRIDE, fit, stack

CALIBRATION_SHAPE = (640, 640)  # at most, since calibration holds every layer's output at once


def export(
    weights: Path, /, out: Path, int8: Path | None = None, symmetric: bool = False, shape: tuple[int, int] | None = None
) -> None:
    """Write a detector as ONNX, with its class names and size, by default for any batch size and image shape.

    Args:
        weights: A .safetensors file.
        out: The .onnx file to write. It must not exist.
        int8: A dataset's folder or data.yaml. The file then computes in int8, calibrated on the training images.
        symmetric: With --int8: signed values with zero points of 0, as TensorRT requires.
        shape: Fix the input to one image of this height and width, as OpenCV 4 requires. Both are multiples of 32.
    """
    check_flags(out, int8, symmetric)
    if shape and not all(0 < side <= MAX_SIZE and side % STRIDE == 0 for side in shape):
        raise UserError(f"--shape takes multiples of {STRIDE} up to {MAX_SIZE}, not {shape[0]} {shape[1]}")
    model, card = load_model(weights)
    calibration = None
    if int8 is not None:
        dataset = load_dataset(int8, "train")
        calibration = (typical_input(sample, card, shape) for sample in typical(dataset.samples, dataset.root, out))
    example = torch.zeros(1, *(shape or (3 * STRIDE, 4 * STRIDE)), 3, dtype=torch.uint8)
    free = None if shape else {0: 1, 1: STRIDE, 2: STRIDE}
    export_onnx(Deployed(model), card, example, ["boxes", "scores"], out, calibration, symmetric, free)


def typical_input(sample: Sample, card: ModelCard, shape: tuple[int, int] | None) -> Tensor:
    """A batch of one image, scaled as in prediction. A large one is cropped round its first object, or its centre."""
    image = fit(sample.path, card).image
    sides, most = torch.tensor(image.shape[1:]), torch.tensor(shape or CALIBRATION_SHAPE)  # each (y, x)
    centre = sample.boxes[0].view(2, 2).mean(dim=0).flip(0) / torch.tensor(sample.shape) if len(sample.boxes) else 0.5
    top, left = (centre * sides - most / 2).long().minimum(sides - most).clamp(min=0)
    return stack([image[:, top : top + most[0], left : left + most[1]]], shape)
