"""Setting a teacher beside a student. Any two detectors will do: they are compared on the levels that both have."""

from pathlib import Path

import torch

from distill import Distiller
from yolo_lite.blocks import fuse
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.hardware import fast_dtype
from yolo_lite.workflow.common.packing import pack
from yolo_lite.workflow.inference.detector import load_model
from yolo_lite.yolov8 import YOLO

from .config import TrainConfig


def with_teacher(student: YOLO, path: Path, classes: list[str], config: TrainConfig, device: torch.device) -> Distiller:
    teacher = fuse(load_teacher(path, classes))
    shared = [stride for stride in student.head.strides if stride in teacher.head.strides]
    if not shared:
        raise UserError(f"the teacher {path} has the strides {teacher.head.strides}, and the student none of them")
    features = {student.feature_taps()[s]: teacher.feature_taps()[s] for s in shared if "cwd" in config.method}
    logits = {student.logit_taps()[s]: teacher.logit_taps()[s] for s in shared if config.method == "cwd+"}
    distiller = Distiller(student, teacher, torch.zeros(1, 3, 64, 64), features, logits, config.tau)
    if not config.compile:  # which chooses its own kernels
        pack(teacher, device, fast_dtype(device))
    return distiller


def load_teacher(path: Path, classes: list[str]) -> YOLO:
    """The teacher, with its class outputs in the order of `classes`."""
    teacher, card = load_model(path)
    if sorted(card.classes) != sorted(classes):
        raise UserError(f"the teacher {path} has the classes {card.classes}, but the dataset has {classes}")
    for output in teacher.head.outputs("classes"):
        for rows in output.parameters():
            rows.data = rows.data[[card.classes.index(name) for name in classes]]
    return teacher
