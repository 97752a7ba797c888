"""`yolo-lite export`: a detector as one ONNX file, in float32 or int8."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.files import refuse_inside
from yolo_lite.workflow.common.onnx.writing import check_target, export_onnx

from .deployed import Deployed
from .detector import load_model
from .fitting import STRIDE, fit_each, stack

CALIBRATION_IMAGES = 256


def export(weights: Path, /, out: Path, int8: Path | None = None) -> None:
    """Write a detector as ONNX, with its class names and size, for any batch size and image shape.

    Args:
        weights: A .safetensors file.
        out: The .onnx file to write. It must not exist.
        int8: A dataset's folder or data.yaml. The file then computes in int8, calibrated on the training images.
    """
    check_target(out)
    model, card = load_model(weights)
    calibration = None
    if int8 is not None:
        dataset = load_dataset(int8, "train")
        refuse_inside(out, dataset.root)
        calibration = typical_inputs(dataset, card.size)
    example = torch.zeros(1, 3 * STRIDE, 4 * STRIDE, 3, dtype=torch.uint8)
    export_onnx(Deployed(model), card, example, ["boxes", "scores"], out, calibration, STRIDE)
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB)")


def typical_inputs(dataset: Dataset, size: int) -> Iterator[Tensor]:
    """Batches of one image, drawn from all over the dataset, since neighbours by name often look alike."""
    samples = random.Random(0).sample(dataset.samples, min(len(dataset), CALIBRATION_IMAGES))
    paths = (sample.path for sample in tqdm(samples, "calibrating", unit="image", leave=False, disable=None))
    return (stack([fitted.image]) for fitted in fit_each(paths, size))
