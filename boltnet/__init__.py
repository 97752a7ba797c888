"""BoltNet: a small classifier that tells a present fastener from a missing one.

The modules beside this file are the mathematics, and import only torch. `workflow/` builds on them, and is loaded
only when one of its names is asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .gradcam import grad_cam
from .model import BoltNet, SqueezeExcite

if TYPE_CHECKING:
    from .workflow.classifier import Classifier
    from .workflow.config import TrainConfig
    from .workflow.pixels import crop_boxes
    from .workflow.training import train

__all__ = ["BoltNet", "Classifier", "SqueezeExcite", "TrainConfig", "crop_boxes", "grad_cam", "train"]

WORKFLOW = {"Classifier": "classifier", "TrainConfig": "config", "crop_boxes": "pixels", "train": "training"}


def __getattr__(name: str) -> Any:
    if name in WORKFLOW:
        return getattr(import_module(f".workflow.{WORKFLOW[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
