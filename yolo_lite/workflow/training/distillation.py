"""`yolo-lite distill`: the fastener paper's method, a teacher and then its student."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from yolo_lite.workflow.common.data.splits import training_splits
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.learning.run_folder import Run

from . import config as training
from .commands import report
from .config import TrainConfig
from .run import train_on
from .start import require_family

RECIPES = {name: replace(config, model="yolov8n-s", box_loss="eiou+") for name, config in training.RECIPES.items()}


def distill(
    data: Path,
    /,
    out: Path,
    config: TrainConfig = RECIPES["default"],
    recipe: Literal["default", "paper"] = "default",
    teacher_epochs: int | None = None,
    resume: bool = False,
) -> None:
    """Train a yolov8n-t teacher in OUT/teacher, unless --teacher gives one, then distil a student in OUT/student.

    Args:
        data: A dataset's folder or its data.yaml.
        out: A new folder for both runs.
        recipe: paper makes the fastener paper's settings the defaults of the other flags.
        teacher_epochs: The teacher's epochs, if they should differ from the student's.
        resume: Go on from the last finished epoch, in either stage.
    """
    require_family(config.model)  # now, and not after hours of teaching
    if config.teacher and teacher_epochs is not None:
        raise UserError("--teacher is trained already, so --teacher-epochs has no meaning")
    if not resume:
        Run(out / "student", {}).check_folder()  # its advice is the right one, even where the teacher is finished
    splits = training_splits(data, config.seed, config.keep_copies)
    if config.teacher is None:
        epochs = config.epochs if teacher_epochs is None else teacher_epochs
        teacher = replace(config, model="yolov8n-t", epochs=epochs)
        report(out / "teacher", train_on(splits, out / "teacher", teacher, resume), config)
        config = replace(config, teacher=out / "teacher" / "best.safetensors")
    report(out / "student", train_on(splits, out / "student", config, resume), config)
