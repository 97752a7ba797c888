"""A training run from a dataset to a folder of weights, scores and pictures."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from yolo_lite.metrics import Scores, score_detections
from yolo_lite.workflow.common.data.splits import RECORD, Splits, training_splits
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, write_json
from yolo_lite.workflow.common.learning.epochs import Progress, best_epoch
from yolo_lite.workflow.common.learning.run_folder import Run, earlier_settings
from yolo_lite.workflow.common.weights import ModelCard
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.evaluate import EVAL_CONF, summary

from .config import RECIPES, TrainConfig
from .photos import Photos
from .pictures import draw_run
from .ranks import Ranks
from .settings import complete, recorded
from .trainer import Trainer
from .unlabelled import unlabelled_samples

log = logging.getLogger(__name__)

SHOWN = {"box": "box loss", "class": "class loss", "map50": "mAP@50", "map50_95": "mAP@50-95"}


def train(
    data: str | Path, out: str | Path, config: TrainConfig = RECIPES["default"], resume: bool = False
) -> dict[str, Any]:
    """Train a detector on `data` into the folder `out`. Returns the best epoch and its validation scores."""
    return train_on(splits_for(data, Path(out), config, resume), Path(out), config, resume)


def splits_for(data: str | Path, out: Path, config: TrainConfig, resume: bool, also: Path | None = None) -> Splits:
    """Nothing validates that the run's starting weights, its teacher or the weights `also` have trained on."""
    weights = [Path(path) for path in dict.fromkeys((config.init, config.teacher, also)) if path]
    resumed = out if resume and earlier_settings(out) else None
    return training_splits(data, config.seed, config.keep_copies, weights, resumed)


def train_on(splits: Splits, out: Path, config: TrainConfig, resume: bool = False) -> dict[str, Any]:
    """`train`, for a dataset that is already read."""
    ranks = Ranks.join(config.device)
    if config.batch % ranks.count:
        raise UserError(f"a batch of {config.batch} cannot be shared evenly among {ranks.count} processes")
    if config.unlabelled and not config.teacher:
        raise UserError("--unlabelled needs a --teacher to answer on those photos; or use the distill command")
    refuse_inside(out, splits.train.root)
    earlier = earlier_settings(out) if resume else {}
    config, card = complete(config, splits.train, earlier)
    with Run(out, recorded(config, card, splits, earlier), resume, writes=ranks.first) as run:
        if not run.finished:
            with torch.random.fork_rng([ranks.device] if ranks.device.type == "cuda" else []):  # spares the caller's
                run_epochs(run, splits, card, replace(config, epochs=run.settings["epochs"]), ranks)
        ranks.wait()
    return run.result


def run_epochs(run: Run, splits: Splits, card: ModelCard, config: TrainConfig, ranks: Ranks) -> None:
    run.folder.mkdir(parents=True, exist_ok=True)
    with unlabelled_samples(config.unlabelled, splits, card, run.folder) as unlabelled:
        card = replace(card, trained_on=splits.trained_on([sample.path for sample in unlabelled]))
        photos = Photos(splits.train.samples, card, run.folder, unlabelled)
    val = Photos(splits.val.samples, card, run.folder) if ranks.first else None  # it alone validates and writes

    def from_checkpoint() -> Trainer:
        trainer = Trainer(photos, card, config, ranks)
        run.settings["epochs"] = trainer.epochs
        if state := run.begin():
            trainer.load_state_dict(state)
        return trainer

    trainer = from_checkpoint()
    if ranks.first:
        write_json(run.folder / RECORD, {"dataset": str(splits.train.root), **splits.record})

    epochs, best_scores = trainer.epochs, None
    validated = {math.ceil(epochs * (i + 1) / config.validations) for i in range(config.validations)}
    with Progress(card.model, len(run.history), epochs, trainer.steps, speaks=ranks.first) as progress:
        for epoch in range(len(run.history) + 1, epochs + 1):
            began = time.perf_counter()
            try:
                losses = trainer.train_epoch(epoch - 1, progress.update)
            except FloatingPointError:  # one unlucky batch need not end the run
                log.warning("Epoch %d did not stay finite. Trying it once more, with other batches.", epoch)
                trainer = from_checkpoint()
                losses = trainer.train_epoch(epoch - 1, attempt=1)
            row = {"epoch": epoch, "seconds": time.perf_counter() - began, **losses}
            if val and epoch in validated:
                trainer.settle_norms()
                scores = validate(Detector(trainer.ema.model, card, str(ranks.device)), val)
                row |= {name: getattr(scores, name) for name in ("precision", "recall", "map50", "map50_95")}
                row |= trainer.held_out_losses(val)
            if is_best := best_epoch([*run.history, row], "map50_95") == epoch:
                best_scores = scores
            run.end_epoch(row, trainer.state_dict(), trainer.ema.model, card, is_best)
            progress.end_epoch(row, SHOWN)

    if val:
        best = Detector.load(run.best, str(ranks.device))
        best_scores = best_scores or validate(best, val)  # the best epoch may have come before a resume
        draw_run(run, trainer, best, val, best_scores)
        result = {"best_epoch": best_epoch(run.history, "map50_95"), "epochs": epochs}
        run.finish(result | summary(best_scores, card.classes))


def validate(detector: Detector, photos: Photos) -> Scores:
    """What `eval` computes, on whole photos that are already decoded."""
    detections = detector.detect_fitted(photos.fitted(), EVAL_CONF)
    return score_detections(detections, (sample.truth for sample in photos.samples), len(detector.classes))
