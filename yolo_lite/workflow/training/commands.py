"""`yolo-lite train`, and `yolo-lite distill`, which trains a teacher and then its student."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Literal

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.learning.run_folder import Run
from yolo_lite.workflow.common.sources import Sources
from yolo_lite.workflow.common.weights import load_weights

from .config import DISTIL_RECIPES, RECIPES, TrainConfig
from .ranks import Ranks
from .run import splits_for, train_on

DISTILLING = ("method", "tau", "cwd_weight", "l2_weight", "soft_weight")


def train(
    data: Path,
    /,
    out: Path,
    config: TrainConfig = RECIPES["default"],
    recipe: Literal["default", "paper"] = "default",
    resume: bool = False,
) -> None:
    """Train a detector.

    Args:
        data: A dataset's folder or its data.yaml.
        out: A new folder for the weights, scores and pictures.
        recipe: paper makes the fastener paper's settings the defaults of the other flags.
        resume: Go on from the last finished epoch of the run in --out.
    """
    for name in DISTILLING:
        if config.teacher is None and getattr(config, name) != getattr(RECIPES[recipe], name):
            raise UserError(f"--{name.replace('_', '-')} needs a --teacher; or use the distill command")
    stage(data, out, config, resume)


def distill(
    data: Path,
    /,
    out: Path,
    config: TrainConfig = DISTIL_RECIPES["default"],
    recipe: Literal["default", "paper", "lite"] = "default",
    teacher_epochs: int | None = None,
    resume: bool = False,
) -> None:
    """Train a teacher in OUT/teacher, unless --teacher gives one, then distil a student in OUT/student.

    Args:
        data: A dataset's folder or its data.yaml.
        out: A new folder for both runs.
        recipe: lite makes the fastest detector. The others follow the fastener paper, and paper its settings too.
        teacher_epochs: The teacher's epochs, if they should differ from the student's.
        resume: Go on from the last finished epoch, in either stage.
    """
    if config.teacher and (teacher_epochs is not None or config.backbone):
        raise UserError("--teacher is trained already, so --teacher-epochs and --backbone have no meaning")
    if not resume:
        Run(out / "student", {}).check_folder()  # its advice is the right one, even where the teacher is finished
    if config.unlabelled:
        Sources(config.unlabelled)  # a wrong path is refused now, and not after hours of teaching
    teacher = replace(config, model="yolov8n-t", widths=None, activation=None, unlabelled=())
    if recipe == "lite":
        teacher, config = lite_stages(teacher, config)
    if config.teacher is None:
        teacher = teacher if teacher_epochs is None else replace(teacher, epochs=teacher_epochs)
        stage(data, out / "teacher", teacher, resume, also=config.init)
        config = replace(config, teacher=out / "teacher" / "best.safetensors", backbone=None)
    stage(data, out / "student", config, resume)


def lite_stages(teacher: TrainConfig, student: TrainConfig) -> tuple[TrainConfig, TrainConfig]:
    """The teacher is what `train` would make with the flags given. --init starts the one whose graph it has."""
    recipe, default = DISTIL_RECIPES["lite"], RECIPES["default"]
    unasked = [f.name for f in fields(recipe) if getattr(student, f.name) == getattr(recipe, f.name)]
    teacher = replace(teacher, **{name: getattr(default, name) for name in [*unasked, "model"]})
    if student.init and load_weights(student.init, "detector")[1].model == student.model:
        return replace(teacher, init=None), student
    return teacher, replace(student, init=None)


def stage(data: Path, out: Path, config: TrainConfig, resume: bool, also: Path | None = None) -> None:
    result = train_on(splits_for(data, out, config, resume, also), out, config, resume)
    if Ranks.join(config.device).first:
        print(
            f"{out / 'best.safetensors'}: validation mAP@50 {result['map50']:.3f}, mAP@50-95 {result['map50_95']:.3f}, "
            f"at epoch {result['best_epoch']} of {result['epochs']}"
        )
