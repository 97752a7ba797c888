"""Importing the optional packages, without the usage reports that two of them send by default."""

import os
import sys
from importlib import import_module
from types import ModuleType

from .errors import MissingExtra


def require(package: str, extra: str) -> ModuleType:
    """Import `package`, or say which of yolo-lite's extras brings it."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise MissingExtra(f'{error}; install it with pip install ".[{extra}]" in yolo-lite\'s folder') from None


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it stores a device identifier and uploads events: see its Privacy.md
    onnxruntime = require("onnxruntime", "export")
    onnxruntime.disable_telemetry_events()  # for Windows' event tracing, which ignores the variable
    return onnxruntime


def import_openvino() -> ModuleType:
    """OpenVINO's runtime without its model converter, an optional part whose import is reported to a server."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[converter] = None  # type: ignore[assignment]  # makes importing it fail
    try:
        return require("openvino", "openvino")
    finally:
        del sys.modules[converter]
