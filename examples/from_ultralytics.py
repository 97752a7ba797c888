"""Turn a YOLOv8n that you trained with Ultralytics into weights for yolo-lite.

A .pt file is a pickle, which can run code, so this script never opens one. First save the tensors alone, wherever
Ultralytics is installed:

    import json
    from safetensors.torch import save_file
    from ultralytics import YOLO

    model = YOLO("best.pt").model
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    save_file(tensors, "theirs.safetensors", {"classes": json.dumps(list(model.names.values()))})

Then, with the image size that it was trained at:

    python examples/from_ultralytics.py theirs.safetensors --out ours.safetensors --size 640

The converted weights keep the licence that they had. Ultralytics' own are under AGPL-3.0, and it claims the same for
models trained with its code.
"""

import json
import sys
from pathlib import Path

import tyro

from yolo_lite import MAX_SIZE, ModelCard, build_model, read_tensors, save_weights

LAYERS = {
    "backbone.stem": 0,
    "backbone.down2": 1,
    "backbone.stage2": 2,
    "backbone.down3": 3,
    "backbone.stage3": 4,
    "backbone.down4": 5,
    "backbone.stage4": 6,
    "backbone.down5": 7,
    "backbone.stage5": 8,
    "backbone.pool": 9,
    "neck.mid4": 12,
    "neck.out3": 15,
    "neck.down4": 16,
    "neck.out4": 18,
    "neck.down5": 19,
    "neck.out5": 21,
    "head.boxes": "22.cv2",
    "head.classes": "22.cv3",
}
PARTS = {"split": "cv1", "reduce": "cv1", "first": "cv1", "merge": "cv2", "second": "cv2", "blocks": "m", "norm": "bn"}


def their_name(ours: str) -> str:
    """Such as backbone.stage2.blocks.0.first.norm.bias -> model.2.m.0.cv1.bn.bias."""
    section, layer, *parts = ours.split(".")
    return ".".join([f"model.{LAYERS[f'{section}.{layer}']}", *(PARTS.get(part, part) for part in parts)])


def convert(theirs: Path, /, out: Path, size: int = 640) -> None:
    """Convert the state dict of an Ultralytics YOLOv8n, saved as this file's docstring shows.

    Args:
        theirs: The saved state dict.
        out: The .safetensors file to write. It must not exist.
        size: The image size that the model was trained at.
    """
    if out.exists():
        raise ValueError(f"{out} exists, and nothing is overwritten; choose another --out")
    if not 0 < size <= MAX_SIZE:
        raise ValueError(f"--size is from 1 to {MAX_SIZE}, not {size}")
    tensors, metadata = read_tensors(theirs)
    if "classes" not in metadata:
        raise ValueError(f"{theirs} names no classes; save it with the snippet at the top of this script")
    classes = json.loads(metadata["classes"])
    model = build_model("yolov8n", len(classes))
    for name, tensor in model.state_dict().items():
        source = tensors.get(their_name(name))
        if source is None or source.shape != tensor.shape:
            raise ValueError(f"{theirs} is not an unfused YOLOv8n: it has no {their_name(name)} of {tensor.shape}")
        tensor.copy_(source)
    save_weights(out, model, ModelCard("detector", "yolov8n", classes, size))
    print(f"Wrote {out}, with {len(classes)} classes. These weights keep the licence of the original.")


if __name__ == "__main__":
    try:
        tyro.cli(convert)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
