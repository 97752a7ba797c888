"""A readable, fast YOLOv8n for rail fasteners.

The modules beside this file are the mathematics, and import only torch. `workflow/` builds on them. A module is loaded
only when one of its names is asked for.
"""

# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assigner import Assignment, Targets, assign
    from .blocks import C2f, Conv, HetConv, RepConv, fuse
    from .criterion import BOX_LOSSES, DetectionLoss
    from .losses import WiseIoULoss, balanced_eiou_plus_loss, ciou_loss, eiou_loss, eiou_plus_loss, measure, mpdiou_loss
    from .metrics import score_detections
    from .models import MODELS, build_model
    from .workflow.common.arrays import as_image
    from .workflow.common.data.dataset import load_dataset
    from .workflow.common.data.synthetic import CLASSES, draw_scene, write_dataset
    from .workflow.common.plots import figure
    from .workflow.common.sources import Sources
    from .workflow.common.weights import MAX_SIZE, ModelCard, read_tensors, save_weights
    from .workflow.experiments.reproduce import reproduce
    from .workflow.experiments.tables import BASE_ROW, TABLES, Claim, Experiment, Row, Table
    from .workflow.inference.detector import Detector, load_model
    from .workflow.inference.tiles import detect_tiled
    from .workflow.training.config import TrainConfig
    from .workflow.training.run import train
    from .yolov8 import BINS, YOLO, Predictions, yolov8n

HOMES = {
    ".assigner": "Assignment Targets assign",
    ".blocks": "C2f Conv HetConv RepConv fuse",
    ".criterion": "BOX_LOSSES DetectionLoss",
    ".losses": "WiseIoULoss balanced_eiou_plus_loss ciou_loss eiou_loss eiou_plus_loss measure mpdiou_loss",
    ".metrics": "score_detections",
    ".models": "MODELS build_model",
    ".workflow.common.arrays": "as_image",
    ".workflow.common.data.dataset": "load_dataset",
    ".workflow.common.data.synthetic": "CLASSES draw_scene write_dataset",
    ".workflow.common.plots": "figure",
    ".workflow.common.sources": "Sources",
    ".workflow.common.weights": "MAX_SIZE ModelCard read_tensors save_weights",
    ".workflow.experiments.reproduce": "reproduce",
    ".workflow.experiments.tables": "BASE_ROW TABLES Claim Experiment Row Table",
    ".workflow.inference.detector": "Detector load_model",
    ".workflow.inference.tiles": "detect_tiled",
    ".workflow.training.config": "TrainConfig",
    ".workflow.training.run": "train",
    ".yolov8": "BINS YOLO Predictions yolov8n",
}
__all__ = [name for names in HOMES.values() for name in names.split()]


def __getattr__(name: str) -> Any:
    for home, names in HOMES.items():
        if name in names.split():
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
