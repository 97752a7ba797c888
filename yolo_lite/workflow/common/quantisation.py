"""Static int8: a float ONNX graph rewritten so that a runtime can run its convolutions on integers."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from .extras import import_onnxruntime


def quantise(model: onnx.ModelProto, batches: Iterable[np.ndarray]) -> onnx.ModelProto:
    """`model` in int8, with each tensor's range measured on `batches`."""
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = ({model.graph.input[0].name: batch} for batch in batches)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_static(
            model, path, reader, op_types_to_quantize=["Conv"], per_channel=True, activation_type=QuantType.QUInt8
        )
        return onnx.load(path)
