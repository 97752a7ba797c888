"""Static int8: a float ONNX graph rewritten so that a runtime can run it on integers.

A quantised tensor stands for scale * (q - zero). To mark a tensor is to pass it through QuantizeLinear and
DequantizeLinear. A runtime swaps each operator that lies wholly between marks for its integer kernel, so the file
stays standard ONNX. Weights are signed, with a scale for each filter. Activations have one scale each: they are uint8,
or in a symmetric file int8 with a zero of 0.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from .runtimes import LAYERS, open_session

# These only move or pick values. If their inputs and outputs share one scale, they copy bytes and round nothing.
MOVERS = {"Concat", "Split", "Slice", "MaxPool", "Resize", "Transpose", "Reshape", "Unsqueeze"}
ARITHMETIC = {"Sigmoid", "HardSwish", "Mul", "Add"}
WEIGHT_LEVELS = 63  # 7 bits: an x86 CPU without VNNI adds pairs of products in 16 bits, which 8 would overflow
SILU_FLOOR = -8.0  # below this, SiLU is within 0.003 of zero, so its input needs no levels there
HARDSWISH_FLOOR = -3.0

Ranges = dict[str, tuple[float, float]]
Grid = tuple[np.float32, np.uint8 | np.int8]  # scale and zero


def quantise(model: ModelProto, batches: Iterable[np.ndarray], symmetric: bool = False) -> None:
    """Turn `model` into int8, with ranges measured on `batches`. The last layers and what follows them stay float."""
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    pixels = {} if symmetric else keep_pixels_whole(graph, constants)
    layers, marked = choose(graph, constants, set(pixels))
    ranges = measure(model, marked, batches) | pixels
    narrow_gate_inputs(graph, ranges)
    share_among_movers(graph, ranges)
    grids = {name: grid_over(*extremes, symmetric) for name, extremes in ranges.items()}

    nodes = [mark for value in graph.input if value.name in ranges for mark in marks(graph, value.name, grids)]
    for node in list(graph.node):
        if node.output[0] in layers:
            nodes += integer_weights(graph, node, constants, grids[node.input[0]][0], symmetric)
        node.input[:] = [f"{name}.rounded" if name in ranges else name for name in node.input]
        nodes += [node, *(mark for name in node.output if name in ranges for mark in marks(graph, name, grids))]
    used = {name for node in nodes for name in node.input} | {value.name for value in graph.output}
    nodes = [node for node in nodes if used.intersection(node.output)]
    initializers = [tensor for tensor in graph.initializer if tensor.name in used]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))


def keep_pixels_whole(graph: GraphProto, constants: dict[str, np.ndarray]) -> Ranges:
    """A uint8 input that is cast to float and scaled is quantised already. Say so, and return its range."""
    inputs = {value.name for value in graph.input if value.type.tensor_type.elem_type == TensorProto.UINT8}
    casts = {node.output[0]: node for node in graph.node if node.op_type == "Cast" and node.input[0] in inputs}
    for node in graph.node:
        if node.op_type == "Mul" and node.input[0] in casts and np.size(constants.get(node.input[1], [])) == 1:
            cast, scale = casts[node.input[0]], constants[node.input[1]].item()
            grid = store(graph, cast.input[0], scale=np.float32(scale), zero=np.uint8(0))
            node.CopyFrom(helper.make_node("DequantizeLinear", [cast.input[0], *grid], list(node.output)))
            return {node.output[0]: (0, 255 * scale)}
    return {}


def choose(graph: GraphProto, constants: dict[str, np.ndarray], marked: set[str]) -> tuple[set[str], list[str]]:
    """The layers to run on integers, by their outputs' names, and the tensors to mark, `marked` among them."""
    trunk: set[str] = set()  # what some layer depends on
    for node in reversed(graph.node):
        if node.op_type in LAYERS or (trunk.intersection(node.output) and node.op_type != "Shape"):
            trunk.update(node.input)
    whole_numbers = {value.name for value in graph.value_info if value.type.tensor_type.elem_type != TensorProto.FLOAT}
    rectified = {node.input[0]: node.output[0] for node in graph.node if rectifies(node, constants)}

    layers = set()
    for node in graph.node:
        data = node.input[:1] if node.op_type in MOVERS - {"Concat"} else node.input
        results = {rectified.get(name, name) for name in node.output}  # a range from 0 is a free ReLU
        if is_plain_layer(node, constants) and node.output[0] in trunk:
            layers.add(node.output[0])
            marked |= {node.input[0], *results}
        elif node.op_type in MOVERS | ARITHMETIC and marked.issuperset(data):
            marked |= trunk.intersection(node.output if node.op_type in MOVERS else results) - whole_numbers
    return layers, sorted(marked)


def is_plain_layer(node: NodeProto, constants: dict[str, np.ndarray]) -> bool:
    """Whether its weights are stored as (filters, ...), and not computed."""
    by_filter = node.op_type != "Gemm" or any(setting.name == "transB" and setting.i for setting in node.attribute)
    return node.op_type in LAYERS and by_filter and all(name in constants for name in node.input[1:])


def rectifies(node: NodeProto, constants: dict[str, np.ndarray]) -> bool:
    """ReLU, or the Clip that ReLU6 is exported as."""
    return node.op_type == "Relu" or (node.op_type == "Clip" and constants.get(node.input[1]) == 0)


def measure(model: ModelProto, names: list[str], batches: Iterable[np.ndarray]) -> Ranges:
    """The least and the greatest value that each named tensor takes."""
    probe = ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    seen = defaultdict(list)
    for batch in batches:
        for name, values in zip(names, session.run(names, {model.graph.input[0].name: batch})):
            seen[name].append((values.min(), values.max()))
    return {name: (float(np.min(extremes)), float(np.max(extremes))) for name, extremes in seen.items()}


def narrow_gate_inputs(graph: GraphProto, ranges: Ranges) -> None:
    """SiLU, which is exported as x * Sigmoid(x), and HardSwish give 0 for all that lies below their floors."""
    gated = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    for node in graph.node:
        if node.op_type == "Mul" and (x := node.input[0]) == gated.get(node.input[1]) and x in ranges:
            ranges[x] = max(ranges[x][0], SILU_FLOOR), ranges[x][1]
        elif node.op_type == "HardSwish" and (x := node.input[0]) in ranges:
            ranges[x] = max(ranges[x][0], HARDSWISH_FLOOR), ranges[x][1]


def share_among_movers(graph: GraphProto, ranges: Ranges) -> None:
    """Give all the tensors that movers connect one range, the widest."""
    groups = {name: {name} for name in ranges}
    for node in graph.node:
        if node.op_type in MOVERS:
            group = set().union(*(groups[name] for name in (*node.input, *node.output) if name in ranges))
            groups |= dict.fromkeys(group, group)
    lows, highs = ({name: extremes[end] for name, extremes in ranges.items()} for end in (0, 1))
    ranges |= {name: (min(lows[n] for n in group), max(highs[n] for n in group)) for name, group in groups.items()}


def grid_over(low: float, high: float, symmetric: bool) -> Grid:
    """It always holds an exact 0, which padding needs."""
    if symmetric:
        return np.float32(max(-low, high, 1e-6) / 127), np.int8(0)
    low, high = min(low, 0), max(high, 0)
    scale = max(high - low, 1e-6) / 255  # a dead layer's range is empty
    return np.float32(scale), np.uint8(round(-low / scale))


def marks(graph: GraphProto, name: str, grids: dict[str, Grid]) -> list[NodeProto]:
    scale, zero = grids[name]
    grid = store(graph, name, scale=scale, zero=zero)
    return [
        helper.make_node("QuantizeLinear", [name, *grid], [f"{name}.integer"]),
        helper.make_node("DequantizeLinear", [f"{name}.integer", *grid], [f"{name}.rounded"]),
    ]


def integer_weights(
    graph: GraphProto, layer: NodeProto, constants: dict[str, np.ndarray], input_scale: np.float32, float_bias: bool
) -> list[NodeProto]:
    """Point `layer` at integer copies of its weights (filters, ...) and bias. Returns the nodes that scale them."""
    weight, *biases = (constants[name] for name in layer.input[1:])
    scale = np.abs(weight).reshape(len(weight), -1).max(axis=1).clip(min=1e-12) / WEIGHT_LEVELS  # a filter may be all 0
    for bias in biases:  # it joins the int32 sum of products, so it has their scale and must fit there
        scale = np.maximum(scale, np.abs(bias) / input_scale / 2**30)
    parts = [(np.rint(weight.T / scale).T.astype(np.int8), scale)]
    if not float_bias:  # TensorRT rounds the bias by itself, and has no DequantizeLinear for int32
        parts += [(np.rint(bias / (scale * input_scale)).astype(np.int32), scale * input_scale) for bias in biases]

    nodes = []
    for place, (integers, step) in enumerate(parts, start=1):
        layer.input[place] = name = f"{layer.output[0]}.{place}"
        inputs = store(graph, name, integer=integers, scale=step, zero=np.zeros(len(step), integers.dtype))
        nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
    return nodes


def store(graph: GraphProto, owner: str, **values: np.ndarray | np.generic) -> list[str]:
    """Add constants to the graph, and return their names."""
    tensors = [numpy_helper.from_array(np.asarray(value), f"{owner}.{role}") for role, value in values.items()]
    graph.initializer.extend(tensors)
    return [tensor.name for tensor in tensors]
