"""Changes to a loaded graph that make OpenVINO right and fast. The file keeps the form that suits every runtime."""

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

LAYERS = {"Conv", "Gemm"}  # the operators that have weights
MAX_LOGIT = 80.0  # far beyond what a detector gives, and a sum of such exponentials still fits in float32


def make_unsigned(graph: GraphProto) -> None:
    """Shift a symmetric file's activations to uint8, which changes no value. OpenVINO miscomputes the signed ones."""
    zeros = {node.input[2] for node in graph.node if node.op_type == "QuantizeLinear"}
    for tensor in graph.initializer:
        if tensor.name in zeros and tensor.data_type == TensorProto.INT8:
            tensor.CopyFrom(numpy_helper.from_array(np.array(128, np.uint8), tensor.name))


def round_only_for_layers(graph: GraphProto) -> None:
    """Let other operators read unrounded values. Each activation is then computed inside its convolution's kernel."""
    integers = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    exact = {node.output[0]: integers[name] for node in graph.node for name in node.input if name in integers}
    for node in graph.node:
        if node.op_type not in LAYERS:
            node.input[:] = [exact.get(name, name) for name in node.input]


def expect_by_products(graph: GraphProto) -> None:
    """Compute the boxes' sum(softmax(x) * bins) over (B, A, 4, bins) as (e^x @ bins) / (e^x @ ones).

    A softmax over so short an axis is slow. This form overflows in float16, which is why the file does not hold it.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    readers = {name: node for node in graph.node for name in node.input}
    try:  # a head of the user's own may decode otherwise
        *_, softmax = (node for node in graph.node if node.op_type == "Softmax")
        product = readers[softmax.output[0]]
        bins, total = constants[product.input[1]], readers[product.output[0]]
    except ValueError, LookupError:
        return
    if (product.op_type, total.op_type, len(bins.dims)) != ("Mul", "ReduceSum", 1):
        return
    column, sides = numpy_helper.to_array(bins)[:, None], np.eye(4, dtype=np.float32)
    values = {
        "low limit": np.float32(-MAX_LOGIT),
        "high limit": np.float32(MAX_LOGIT),
        "by cell": np.array([0, 0, -1], np.int64),
    }
    values["sum matrix"] = np.hstack([np.kron(sides, column), np.kron(sides, np.ones_like(column))])  # (4 * bins, 8)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in values.items())
    steps = [
        helper.make_node("Reshape", [softmax.input[0], "by cell"], ["the logits"]),
        helper.make_node("Clip", ["the logits", "low limit", "high limit"], ["safe logits"]),
        helper.make_node("Exp", ["safe logits"], ["the powers"]),
        helper.make_node("MatMul", ["the powers", "sum matrix"], ["both sums"]),
        helper.make_node("Split", ["both sums"], ["weighted sum", "plain sum"], axis=-1, num_outputs=2),
        helper.make_node("Div", ["weighted sum", "plain sum"], list(total.output)),
    ]
    place = list(graph.node).index(total)
    del graph.node[place]
    for step in reversed(steps):
        graph.node.insert(place, step)
