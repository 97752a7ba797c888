"""`yolo-lite train`."""

from pathlib import Path
from typing import Any, Literal

from yolo_lite.workflow.common.errors import UserError

from . import run
from .config import RECIPES, TrainConfig
from .ranks import Ranks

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
    report(out, run.train(data, out, config, resume), config)


def report(out: Path, result: dict[str, Any], config: TrainConfig) -> None:
    if Ranks.join(config.device).first:
        print(
            f"{out / 'best.safetensors'}: validation mAP@50 {result['map50']:.3f}, mAP@50-95 {result['map50_95']:.3f}, "
            f"at epoch {result['best_epoch']} of {result['epochs']}"
        )
