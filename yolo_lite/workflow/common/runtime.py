"""Running an exported model on the CPU."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .extras import import_onnxruntime
from .onnx_export import INPUT
from .weights import Kind, ModelCard


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


class OnnxModel:
    """A file of `export_onnx` in ONNX Runtime. Call it with a batch for its list of outputs."""

    def __init__(self, path: str | Path, kind: Kind) -> None:
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no file {path}")
        import_onnxruntime()  # outside the try: a missing package is not a bad file
        try:
            self.session = open_session(str(path))
        except Exception as error:  # its many kinds share no other base
            raise ValueError(f"{path} is truncated or not an ONNX model: {str(error).splitlines()[0]}") from None
        self.card = ModelCard.read(self.session.get_modelmeta().custom_metadata_map, Path(path), kind)

    def __call__(self, batch: Tensor) -> list[Tensor]:
        return [torch.from_numpy(output) for output in self.session.run(None, {INPUT: batch.contiguous().numpy()})]


def open_session(model: str | bytes) -> Any:
    """ONNX Runtime's CPU session for a file's name or content, with as many threads as PyTorch uses."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between batches
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
