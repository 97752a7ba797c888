"""Write this folder's files for the current format version. Those of a released version never change.

    python -m tests.stored.write

They are real graphs whose weights repeat a short pattern, so that each compresses to a few kilobytes.
"""

import json
import lzma
import tempfile
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

from boltnet.workflow.architectures import build_network
from tests.stored.samples import answers, student_trainer
from tests.workflow.tiny import write_squares
from yolo_lite import build_model
from yolo_lite.workflow.common.weights import FORMAT_VERSION, ModelCard, save_checkpoint, save_weights

PATTERN = torch.randn(101, generator=torch.Generator().manual_seed(0))


def patterned(tensor):
    if not tensor.is_floating_point() or tensor.ndim == 0:
        return tensor
    values = PATTERN.repeat(tensor.numel() // 101 + 1)[: tensor.numel()].view(tensor.shape)
    return 0.5 + values.abs() / 4 if tensor.ndim == 1 else values / tensor[0].numel() ** 0.5


def main():
    folder, expected = Path(__file__).with_name(f"v{FORMAT_VERSION}"), {}
    folder.mkdir()
    models = {name: ("detector", build_model(name, 2)) for name in ("yolov8n", "yolov8n-t", "yolov8n-s")}
    models["lite-detector"] = "detector", build_model("lite", 2, widths=[8, 16, 32, 64], activation="hardswish")
    models["lite"] = "classifier", build_network("lite", 2)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "file.safetensors")
        for name, (kind, model) in models.items():
            model.load_state_dict({key: patterned(value) for key, value in model.state_dict().items()})
            save_weights(file, model, ModelCard(kind, name.removesuffix("-detector"), ["red", "blue"], 64))
            (folder / f"{name}.safetensors.xz").write_bytes(lzma.compress(file.read_bytes()))
            expected[name] = answers(file, kind)
        trainer = student_trainer(write_squares(Path(scratch, "data")))
        trainer.train_epoch(0)
        state = tree_map_only(torch.Tensor, patterned, trainer.state_dict())
        state["optimisers"] = tree_map_only(torch.Tensor, torch.abs, state["optimisers"])  # some are mean squares
        save_checkpoint(file, {"history": [], "state": state})
        (folder / "checkpoint.safetensors.xz").write_bytes(lzma.compress(file.read_bytes()))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
