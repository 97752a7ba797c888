"""`boltnet export`."""

import random
from pathlib import Path

import torch

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside
from yolo_lite.workflow.common.onnx.writing import check_target, export_onnx

from .architectures import load_network
from .photos import find_photos
from .pixels import stream_frames, to_input

CALIBRATION_PHOTOS = 200


def export(weights: Path, /, out: Path, int8: Path | None = None) -> None:
    """Write a classifier as ONNX: float32 RGB `images` (N, 3, S, S) in 0..1 -> `logits` (N, classes).

    Args:
        weights: A run's .safetensors file.
        out: The new .onnx file. It carries the class names and the size.
        int8: The dataset whose training images calibrate int8 arithmetic. Without it, the file computes in float32.
    """
    check_target(out)
    network, card = load_network(weights)
    calibration = None
    if int8 is not None:
        photos = find_photos(int8)
        refuse_inside(out, photos.root)
        if not (train := photos.splits.get("train")):
            raise UserError(f"{int8}: int8 is calibrated on training images, and it has none")
        frames = stream_frames(random.Random(0).sample(train, min(len(train), CALIBRATION_PHOTOS)), card.size)
        calibration = (to_input(frame.permute(1, 2, 0)[None], card.size) for frame in frames)
    export_onnx(network, card, torch.zeros(1, 3, card.size, card.size), ["logits"], out, calibration)
    print(f"{out}: {out.stat().st_size / 1e6:.2f} MB")
