"""Running an exported model on the CPU, in ONNX Runtime or in OpenVINO."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.extras import import_onnxruntime, import_openvino, require
from yolo_lite.workflow.common.weights import Kind, ModelCard

from .writing import INPUT


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


class OnnxModel:
    """A file of `export_onnx` in ONNX Runtime. Call it with a batch for its list of outputs."""

    def __init__(self, path: str | Path, kind: Kind) -> None:
        with reading(path) as content:
            self.session = open_session(content)
        self.card = ModelCard.read(self.session.get_modelmeta().custom_metadata_map, Path(path), kind)

    def __call__(self, batch: Tensor) -> list[Tensor]:
        return [torch.from_numpy(output) for output in self.session.run(None, {INPUT: batch.contiguous().numpy()})]


class OpenVinoModel:
    """The same in OpenVINO, which runs int8 faster, but only after half a second of compiling for each image shape."""

    def __init__(self, path: str | Path, kind: Kind) -> None:
        self.core = import_openvino().Core()
        with reading(path) as content:
            model = require("onnx", "openvino").load_from_string(content)
        self.card = ModelCard.read({entry.key: entry.value for entry in model.metadata_props}, Path(path), kind)
        from .quantisation import unmark_all_but_layers

        unmark_all_but_layers(model.graph)
        self.content = model.SerializeToString()
        self.compiled = lru_cache(maxsize=32)(self.compile)

    def compile(self, shape: tuple[int, ...]) -> Any:
        model = self.core.read_model(self.content)
        model.reshape([1, *shape])  # with any size left free, it takes twice as long to run
        # Its default precision, bfloat16, would apply to the boxes' decoding too.
        settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
        return self.core.compile_model(model, "CPU", settings)

    def __call__(self, batch: Tensor) -> list[Tensor]:
        run = self.compiled(tuple(batch.shape[1:]))
        results = (run(image[None]).to_tuple() for image in batch.contiguous().numpy())
        return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*results)]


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
    try:
        yield Path(path).read_bytes()
    except (ImportError, OSError):
        raise
    except Exception as error:  # the parsers' many kinds share no other base
        raise UserError(f"{path} is truncated or not an ONNX model: {str(error).splitlines()[0]}") from None
