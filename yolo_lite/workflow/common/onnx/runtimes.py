"""Running an exported model on the CPU, in ONNX Runtime or in OpenVINO."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.extras import import_onnxruntime, import_openvino, require
from yolo_lite.workflow.common.weights import SEAL, Kind, ModelCard, is_intact


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


class OnnxModel:
    """A file of `export_onnx` in ONNX Runtime. Call it with a batch of any size for its list of outputs.

    `shape` is the only (height, width) that it takes, or None if they are free.
    """

    def __init__(self, path: str | Path, kind: Kind) -> None:
        with reading(path) as content:
            self.session = open_session(content)
        self.card = ModelCard.read(self.session.get_modelmeta().custom_metadata_map, Path(path), kind)
        [self.input] = self.session.get_inputs()
        self.shape = fixed_shape(self.input.shape, kind)

    def __call__(self, batch: Tensor) -> list[Tensor]:
        images = batch.contiguous().numpy()
        parts = images[:, None] if self.input.shape[0] == 1 else [images]
        return joined([self.session.run(None, {self.input.name: part}) for part in parts])


class OpenVinoModel:
    """The same in OpenVINO, which runs int8 faster, but only after half a second of compiling for each image shape."""

    def __init__(self, path: str | Path, kind: Kind) -> None:
        self.core = openvino_core()
        with reading(path) as content:
            model = require("onnx", "openvino").load_from_string(content)
        self.card = ModelCard.read({entry.key: entry.value for entry in model.metadata_props}, Path(path), kind)
        self.shape = fixed_shape([d.dim_value or None for d in model.graph.input[0].type.tensor_type.shape.dim], kind)
        from .rewrites import expect_by_products, make_unsigned, round_only_for_layers  # they need onnx, an extra

        make_unsigned(model.graph)
        round_only_for_layers(model.graph)
        if kind == "detector":
            expect_by_products(model.graph)
        self.content = model.SerializeToString()
        self.request, self.lock = lru_cache(maxsize=32)(self.compile), Lock()  # a request serves one thread at a time

    def compile(self, shape: tuple[int, ...]) -> tuple[Any, np.ndarray]:
        """A request for one image of `shape`, and the memory that it reads that image from."""
        model = self.core.read_model(self.content)
        model.reshape([1, *shape])  # with any size left free, it takes twice as long to run
        # Its default precision, bfloat16, would apply to the boxes' decoding too.
        settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
        request = self.core.compile_model(model, "CPU", settings).create_infer_request()
        return request, request.get_input_tensor().data

    def __call__(self, batch: Tensor) -> list[Tensor]:
        images, results = batch.numpy(), []
        with self.lock:
            request, memory = self.request(images.shape[1:])
            for image in images:
                memory[0] = image  # quicker than pointing the request at other memory
                results.append(request.infer().to_tuple())
        return joined(results)


@cache
def openvino_core() -> Any:
    """The only one. Each swaps the stack that signals run on, so that Ctrl-C can crash a process that dropped two."""
    return import_openvino().Core()


def fixed_shape(sides: Sequence[int | str | None], kind: Kind) -> tuple[int, int] | None:
    """From a detector's input (B, H, W, 3) or a classifier's (B, 3, H, W)."""
    height, width = sides[1:3] if kind == "detector" else sides[2:]
    return (height, width) if isinstance(height, int) and isinstance(width, int) else None


def joined(results: Sequence[Sequence[np.ndarray]]) -> list[Tensor]:
    """The outputs of several runs as those of one batch."""
    return [torch.from_numpy(np.concatenate(parts) if len(parts) > 1 else parts[0]) for parts in zip(*results)]


def open_session(content: bytes) -> Any:
    """ONNX Runtime's CPU session for a model, with as many threads as PyTorch uses."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between batches
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@contextmanager
def reading(path: str | Path) -> Iterator[bytes]:
    """The file's content. A failure to parse it is reported with its name."""
    if not is_onnx(path):
        raise UserError(f"{path} is not an .onnx file; make one with the export command")
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    content = Path(path).read_bytes()
    if SEAL.search(content) and not is_intact(content):  # a runtime must not build a damaged graph
        raise UserError(f"{path} is damaged: it does not match its checksum; copy it again from where it was made")
    try:
        yield content
    except ImportError, OSError:
        raise
    except Exception as error:  # the parsers' many kinds share no other base
        raise UserError(f"{path} is truncated or not an ONNX model: {str(error).splitlines()[0]}") from None
