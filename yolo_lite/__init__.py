"""A readable, fast YOLOv8n for rail fasteners.

The modules beside this file are the mathematics, and import only torch. `workflow/` builds on them, and is loaded
only when one of its names is asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .blocks import fuse
    from .models import build_model
    from .workflow.common.data.dataset import load_dataset
    from .workflow.inference.detector import Detector
    from .workflow.training.config import TrainConfig
    from .workflow.training.loop import train

__all__ = ["Detector", "TrainConfig", "build_model", "fuse", "load_dataset", "train"]

HOMES = {
    "fuse": ".blocks",
    "build_model": ".models",
    "load_dataset": ".workflow.common.data.dataset",
    "Detector": ".workflow.inference.detector",
    "TrainConfig": ".workflow.training.config",
    "train": ".workflow.training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(HOMES[name], __name__), name)
