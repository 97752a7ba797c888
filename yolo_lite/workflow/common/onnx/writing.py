"""Writing any model as one ONNX file that carries its `ModelCard`."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.extras import require
from yolo_lite.workflow.common.weights import ModelCard, write_sealed

INPUT = "images"
OPSET = 18


def check_target(out: Path) -> None:
    """Refuse a bad `--out` before any work is done."""
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out}: an exported model's name ends in .onnx")
    if out.exists():
        raise UserError(f"{out} exists, and nothing is overwritten; choose another --out")


def export_onnx(
    model: nn.Module,
    card: ModelCard,
    example: Tensor,
    outputs: Sequence[str],
    out: Path,
    calibration: Iterable[Tensor] | None = None,
    stride: int | None = None,
) -> None:
    """Write `model`, which maps one batch like `example` to the tensors named `outputs`, with a free batch size.

    With `calibration`, batches of typical inputs, the file computes in int8. With `stride`, a (B, H, W, C) input's
    height and width are free too, in multiples of it.
    """
    check_target(out)
    onnx = require("onnx", "export")
    require("onnxscript", "export")
    free: dict = {0: torch.export.Dim("batch")}
    if stride:
        free |= {1: stride * torch.export.Dim("rows"), 2: stride * torch.export.Dim("columns")}
    example = torch.cat([example[:1]] * 2)  # tracing would take a size of 1 for a constant
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about torch's own internals
        program = torch.onnx.export(
            model.eval(),
            (example,),
            input_names=[INPUT],
            output_names=list(outputs),
            dynamic_shapes=(free,),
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

        quantise(exported, (batch.contiguous().numpy() for batch in calibration))
    onnx.helper.set_model_props(exported, card.metadata())
    out.parent.mkdir(parents=True, exist_ok=True)
    write_sealed(out, exported.SerializeToString())
