"""A training run from a dataset to a folder of weights, scores and pictures."""

import logging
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
from yolo_lite.workflow.common.data.splits import RECORD, Splits, training_splits
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, write_json
from yolo_lite.workflow.common.learning.run_folder import Run
from yolo_lite.workflow.common.weights import ModelCard, load_weights
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.evaluate import EVAL_CONF, summary

from .batches import DecodedImages
from .config import RECIPES, TrainConfig
from .pictures import draw_run
from .ranks import Ranks
from .trainer import Trainer

log = logging.getLogger(__name__)


def train(
    data: str | Path, out: str | Path, config: TrainConfig = RECIPES["default"], resume: bool = False
) -> dict[str, Any]:
    """Train a detector on `data` into the folder `out`. Returns the best epoch and its validation scores."""
    return train_on(training_splits(data, config.seed, config.keep_copies), Path(out), config, resume)


def train_on(splits: Splits, out: Path, config: TrainConfig, resume: bool = False) -> dict[str, Any]:
    """`train`, for a dataset that is already read."""
    ranks = Ranks.join(config.device)
    if config.batch % ranks.count:
        raise UserError(f"a batch of {config.batch} cannot be shared evenly among {ranks.count} processes")
    refuse_inside(out, splits.train.root)
    refuse_leak(splits, config)
    with Run(out, settings(splits, config), resume, writes=ranks.first) as run:
        if not run.finished:
            with torch.random.fork_rng([ranks.device] if ranks.device.type == "cuda" else []):  # spares the caller's
                run_epochs(run, splits, config, ranks)
        ranks.wait()
    return run.result


def run_epochs(run: Run, splits: Splits, config: TrainConfig, ranks: Ranks) -> None:
    photo_size = statistics.median_low(max(sample.shape) for sample in splits.train.samples)
    card = ModelCard("detector", config.model, splits.train.classes, config.size, config.seed, photo_size)
    photos = DecodedImages(splits.train, config.size, run.folder)
    # Only the first rank validates and writes.
    val = DecodedImages(splits.val, config.size, run.folder) if ranks.first else None

    def from_checkpoint() -> Trainer:
        trainer = Trainer(photos, card.classes, config, ranks)
        if state := run.begin():
            trainer.load_state_dict(state)
        return trainer

    trainer = from_checkpoint()
    if ranks.first:
        write_json(run.folder / RECORD, {"dataset": str(splits.train.root), **splits.record})

    epochs, steps, start = trainer.epochs, trainer.steps, len(run.history)
    validated = {math.ceil(epochs * (i + 1) / config.validations) for i in range(config.validations)}
    best_scores = None
    with tqdm(desc=config.model, initial=start * steps, total=epochs * steps, disable=not ranks.first) as bar:
        for epoch in range(start + 1, epochs + 1):
            began = time.perf_counter()
            try:
                losses = trainer.train_epoch(epoch - 1, bar.update)
            except FloatingPointError:  # one unlucky batch need not end the run
                log.warning("Epoch %d did not stay finite. Trying it once more, with other batches.", epoch)
                trainer = from_checkpoint()
                losses = trainer.train_epoch(epoch - 1, attempt=1)
            row = {"epoch": epoch, "seconds": time.perf_counter() - began, **losses}
            if val and epoch in validated:
                trainer.settle_norms()
                scores = validate(Detector(trainer.ema.model, card, str(ranks.device)), val)
                row |= {name: getattr(scores, name) for name in ("precision", "recall", "map50", "map50_95")}
                bar.set_postfix_str(f"epoch {epoch}/{epochs}, mAP@50 {scores.map50:.3f}, @50-95 {scores.map50_95:.3f}")
                if best_row([*run.history, row]) is row:
                    best_scores = scores
            is_best = "map50" in row and best_row([*run.history, row]) is row
            run.end_epoch(row, trainer.state_dict(), trainer.ema.model, card, is_best)

    if val:
        best = Detector.load(run.best, str(ranks.device))
        best_scores = best_scores or validate(best, val)  # the best epoch may have come before a resume
        draw_run(run, trainer, best, val, best_scores)
        result = {"best_epoch": best_row(run.history)["epoch"], "epochs": epochs}
        run.finish(result | summary(best_scores, card.classes))


def validate(detector: Detector, photos: DecodedImages) -> Scores:
    """What `eval` computes, on images that are already decoded."""
    truths = ({"boxes": sample.boxes, "labels": sample.labels} for sample in photos.samples)
    return score_detections(detector.detect(photos.fitted(), EVAL_CONF), truths, len(detector.classes))


def best_row(history: list[dict[str, float]]) -> dict[str, float]:
    """The epoch with the highest validation mAP@50-95, and among equals the last."""
    return max(history, key=lambda row: (row.get("map50_95", -1), row["epoch"]))


def refuse_leak(splits: Splits, config: TrainConfig) -> None:
    """Weights from another seed's run on these classes have, most likely, trained on this run's validation images."""
    for path in filter(None, (config.teacher, config.init)):
        _, card = load_weights(path, "detector")
        if splits.made and card.seed != config.seed and sorted(card.classes) == sorted(splits.train.classes):
            raise UserError(
                f"the seed picks this dataset's validation images, and {path} was trained with seed {card.seed}, "
                f"so it has seen most of them; add --seed {card.seed}, or give the dataset a validation split"
            )


def settings(splits: Splits, config: TrainConfig) -> dict[str, Any]:
    """What a resumed run must share with its first part. Files count by content, so folders may move."""
    checksum = 0
    for sample in [*splits.train.samples, *splits.val.samples]:
        facts = sample.path.name, sample.path.stat().st_size, sample.boxes.tolist(), sample.labels.tolist()
        checksum = zlib.crc32(ascii(facts).encode(), checksum)
    fields = {name: value for name, value in asdict(config).items() if name != "device"}
    for name in ("teacher", "init"):
        fields[name] = fields[name] and f"weights with checksum {zlib.crc32(Path(fields[name]).read_bytes()):08x}"
    return fields | {
        "epochs": config.epochs_for(len(splits.train)),
        "classes": splits.train.classes,
        "images_and_labels": f"{len(splits.train)} + {len(splits.val)} images, checksum {checksum:08x}",
    }
