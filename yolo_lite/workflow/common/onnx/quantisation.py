"""Static int8 with ONNX Runtime's quantiser.

It puts QuantizeLinear and DequantizeLinear round the chosen operators, and a runtime swaps each for its integer
kernel, so the file stays standard ONNX. Weights have a scale for each filter, and activations one each.
"""

import logging
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx

from yolo_lite.workflow.common.extras import import_onnxruntime

from .rewrites import LAYERS

ARITHMETIC = {"Add", "Mul"}
# What lies between layers runs on integers too, or values would be converted there and back at every layer.
BETWEEN = ARITHMETIC | {"Relu", "Clip", "Sigmoid", "Concat", "Split", "Slice", "MaxPool", "Resize"}


def quantise(model: onnx.ModelProto, batches: Iterable[np.ndarray], symmetric: bool = False) -> onnx.ModelProto:
    """`model` in int8, with ranges measured on `batches`. Activations are uint8, or if `symmetric` int8 about 0."""
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = ({model.graph.input[0].name: batch} for batch in batches)
    with TemporaryDirectory() as folder:
        onnx.save(model, file := Path(folder, "model.onnx"))
        logging.getLogger().addFilter(not_advice)
        quantize_static(
            file,
            file,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=sorted(LAYERS | BETWEEN),
            nodes_to_exclude=float_nodes(model.graph),
            per_channel=True,
            reduce_range=True,  # 7 bits: an x86 CPU without VNNI adds pairs of products in 16, which 8 would overflow
            activation_type=QuantType.QInt8 if symmetric else QuantType.QUInt8,
            extra_options={
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,  # TensorRT has no DequantizeLinear for int32
                "QDQKeepRemovableActivations": True,  # or only the rounding rectifies, which `rewrites` skips
            },
        )
        return onnx.load(file)


def float_nodes(graph: onnx.GraphProto) -> list[str]:
    """The last layers and what follows them, and arithmetic with constants, such as a normalisation."""
    needed: set[str] = set()  # what some layer depends on
    for node in reversed(graph.node):
        if node.op_type in LAYERS or (needed.intersection(node.output) and node.op_type != "Shape"):
            needed.update(node.input)
    constants = {tensor.name for tensor in graph.initializer}
    return [
        node.name
        for node in graph.node
        if needed.isdisjoint(node.output) or (node.op_type in ARITHMETIC and constants.intersection(node.input))
    ]


def not_advice(record: logging.LogRecord) -> bool:
    """The quantiser advises simplifying the graph first, which PyTorch's exporter has done."""
    return "pre-processing before quantization" not in str(record.msg)
