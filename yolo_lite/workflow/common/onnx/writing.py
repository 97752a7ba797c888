"""Writing any model as one ONNX file that carries its `ModelCard`."""

import logging
import random
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.extras import require
from yolo_lite.workflow.common.files import refuse_inside
from yolo_lite.workflow.common.weights import ModelCard, write_sealed

INPUT = "images"
AXES = ("batch", "rows", "columns")
OPSET = 18
CALIBRATION_PHOTOS = 256


def check_flags(out: Path, int8: Path | None, symmetric: bool) -> None:
    """Refuse what is wrong before any work is done."""
    if symmetric and int8 is None:
        raise UserError("--symmetric is a kind of int8; add --int8 DATA")
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out}: an exported model's name ends in .onnx")
    if out.exists():
        raise UserError(f"{out} exists, and nothing is overwritten; choose another --out")


def typical[Photo](photos: Sequence[Photo], root: Path, out: Path) -> Iterable[Photo]:
    """Training photos to calibrate on, from all over the dataset at `root`: neighbours by name often look alike."""
    refuse_inside(out, root)
    if not photos:
        raise UserError(f"{root}: int8 is calibrated on training images, and it has none")
    chosen = random.Random(0).sample(photos, min(len(photos), CALIBRATION_PHOTOS))
    return tqdm(chosen, "calibrating", unit="image", leave=False, disable=None, delay=1)


def export_onnx(
    model: nn.Module,
    card: ModelCard,
    example: Tensor,
    outputs: Sequence[str],
    out: Path,
    calibration: Iterable[Tensor] | None = None,
    symmetric: bool = False,
    free: Mapping[int, int] | None = None,
) -> None:
    """Write `model`, which maps one batch like `example` to the tensors named `outputs`.

    With `calibration`, batches of typical inputs, the file computes in int8. `free` maps each of the input's axes
    whose length may vary to what that length is a multiple of.
    """
    onnx = require("onnx", "export")
    require("onnxscript", "export")
    lengths = {axis: torch.export.Dim(AXES[axis]) for axis in free or {}}
    dimensions = {axis: lengths[axis] if step == 1 else step * lengths[axis] for axis, step in (free or {}).items()}
    if 0 in dimensions:
        example = torch.cat([example[:1]] * 2)  # tracing would take a size of 1 for a constant
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about torch's own internals
        program = torch.onnx.export(
            model.eval(),
            (example,),
            input_names=[INPUT],
            output_names=list(outputs),
            dynamic_shapes=(dimensions,) if dimensions else None,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    graph = exported.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    if calibration is not None:
        from .quantisation import quantise

        exported = quantise(exported, (batch.contiguous().numpy() for batch in calibration), symmetric)
    onnx.helper.set_model_props(exported, card.metadata())
    out.parent.mkdir(parents=True, exist_ok=True)
    write_sealed(out, exported.SerializeToString())
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")
