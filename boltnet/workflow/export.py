"""`boltnet export`."""

from pathlib import Path

import torch

from yolo_lite.workflow.common.onnx.writing import check_flags, export_onnx, typical

from .architectures import load_network
from .photos import find_photos
from .pixels import stream_frames, to_input


def export(weights: Path, /, out: Path, int8: Path | None = None, symmetric: bool = False) -> None:
    """Write a classifier as ONNX: float32 RGB `images` (N, 3, S, S) in 0..1 -> `logits` (N, classes).

    Args:
        weights: A run's .safetensors file.
        out: The new .onnx file. It carries the class names and the size.
        int8: The dataset whose training images calibrate int8 arithmetic. Without it, the file computes in float32.
        symmetric: With --int8: signed values with zero points of 0, as TensorRT requires.
    """
    check_flags(out, int8, symmetric)
    network, card = load_network(weights)
    calibration = None
    if int8 is not None:
        photos = find_photos(int8)
        frames = stream_frames(typical(photos.splits.get("train", []), photos.root, out), card.size)
        calibration = (to_input(frame.permute(1, 2, 0)[None], card.size) for frame in frames)
    example = torch.zeros(1, 3, card.size, card.size)
    export_onnx(network, card, example, ["logits"], out, calibration, symmetric, free={0: 1})
