"""A training run from a dataset to a folder of weights, scores and pictures."""

import math
import statistics
import time
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from yolo_lite.metrics import Scores, score_detections
from yolo_lite.workflow.common.data.splits import Splits, training_splits
from yolo_lite.workflow.common.files import refuse_inside, write_json
from yolo_lite.workflow.common.runs import Run
from yolo_lite.workflow.common.weights import ModelCard, save_weights
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.evaluate import EVAL_CONF, summary

from .batches import Photos
from .config import RECIPES, TrainConfig
from .pictures import draw_run
from .ranks import Ranks
from .trainer import Trainer


def train(
    data: str | Path, out: str | Path, config: TrainConfig = RECIPES["default"], resume: bool = False
) -> dict[str, Any]:
    """Train a detector on `data` into the folder `out`. Returns the best epoch and its validation scores."""
    return train_on(training_splits(data, config.seed), Path(out), config, resume)


def train_on(splits: Splits, out: Path, config: TrainConfig, resume: bool = False) -> dict[str, Any]:
    """`train`, for a dataset that is already read."""
    ranks = Ranks.join(config.device)
    if config.batch % ranks.count:
        raise ValueError(f"a batch of {config.batch} cannot be shared evenly among {ranks.count} processes")
    refuse_inside(out, splits.train.root)
    with Run(out, settings(splits, config), resume, writes=ranks.first) as run:
        if not run.finished:
            run_epochs(run, splits, config, ranks)
        ranks.wait()
    return run.result


def run_epochs(run: Run, splits: Splits, config: TrainConfig, ranks: Ranks) -> None:
    photo_size = statistics.median_low(max(sample.shape) for sample in splits.train.samples)
    card = ModelCard("detector", config.model, splits.train.classes, config.size, config.seed, photo_size)
    trainer = Trainer(Photos(splits.train, config.size, run.folder), card.classes, config, ranks)
    val = Photos(splits.val, config.size, run.folder)
    if state := run.begin():
        trainer.load_state_dict(state)
    if ranks.first:
        write_json(run.folder / "split.json", splits.record)

    epochs, steps, start = trainer.epochs, trainer.steps, len(run.history)
    validated = {math.ceil(epochs * (i + 1) / config.validations) for i in range(config.validations)}
    best_scores = None
    with tqdm(desc=config.model, initial=start * steps, total=epochs * steps, disable=not ranks.first) as bar:
        for epoch in range(start + 1, epochs + 1):
            began = time.perf_counter()
            losses = trainer.train_epoch(epoch - 1, bar.update)
            row = {"epoch": epoch, "seconds": time.perf_counter() - began, **losses}
            stop_if_diverged(losses, trainer, epoch)
            if ranks.first and epoch in validated:
                trainer.settle_norms()
                scores = validate(Detector(trainer.ema.model, card, str(ranks.device)), val)
                row |= {name: getattr(scores, name) for name in ("precision", "recall", "map50", "map50_95")}
                bar.set_postfix_str(f"epoch {epoch}/{epochs}, mAP@50 {scores.map50:.3f}, @50-95 {scores.map50_95:.3f}")
                if best_row([*run.history, row]) is row:
                    best_scores = scores
                    save_weights(run.best, trainer.ema.model, card)
            if ranks.first:
                save_weights(run.last, trainer.ema.model, card)
            run.end_epoch(row, trainer.state_dict())

    if ranks.first:
        best = Detector.load(run.best, str(ranks.device))
        best_scores = best_scores or validate(best, val)  # the best epoch may have come before a resume
        draw_run(run, trainer, best, val, best_scores)
        run.finish(
            {"best_epoch": best_row(run.history)["epoch"], "epochs": epochs, **summary(best_scores, card.classes)}
        )


def validate(detector: Detector, photos: Photos) -> Scores:
    """What `eval` computes, on images that are already decoded."""
    truths = ({"boxes": sample.boxes, "labels": sample.labels} for sample in photos.samples)
    return score_detections(detector.detect(photos.fitted(), EVAL_CONF), truths, len(detector.classes))


def best_row(history: list[dict[str, float]]) -> dict[str, float]:
    """The epoch with the highest validation mAP@50-95, and among equals the last."""
    return max(history, key=lambda row: (row.get("map50_95", -1), row["epoch"]))


def stop_if_diverged(losses: dict[str, float], trainer: Trainer, epoch: int) -> None:
    """Stop before anything that is not finite can replace the weights on disk."""
    causes = [f"the {name} loss is {value}" for name, value in losses.items() if not math.isfinite(value)]
    if not causes and not torch.nn.utils.get_total_norm(trainer.ema.current).isfinite():
        causes = ["the weights are no longer finite"]
    if causes:
        raise FloatingPointError(
            f"training diverged in epoch {epoch}: {', '.join(causes)}. The weights of earlier epochs are untouched. "
            f"Start a new run with a lower --lr than {trainer.config.lr:g}."
        )


def settings(splits: Splits, config: TrainConfig) -> dict[str, Any]:
    """What a resumed run must share with its first part. It may move to another device."""
    checksum = 0
    for sample in [*splits.train.samples, *splits.val.samples]:
        for part in (sample.path.name.encode(errors="replace"), sample.boxes.numpy(), sample.labels.numpy()):
            checksum = zlib.crc32(bytes(part), checksum)
    fields = {name: v.resolve() if isinstance(v, Path) else v for name, v in asdict(config).items() if name != "device"}
    return {
        "data": splits.train.root.resolve(),
        "classes": splits.train.classes,
        "images_and_labels": f"{len(splits.train)} + {len(splits.val)} images, checksum {checksum:08x}",
        **fields,
        "epochs": config.epochs_for(len(splits.train)),
    }
