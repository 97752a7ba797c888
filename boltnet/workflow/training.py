"""`boltnet train`: from a dataset to a folder of weights, scores and plots."""

import logging
import math
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from boltnet.transforms import mean_and_deviation
from yolo_lite.workflow.common.data.splits import RECORD, Splits, split_sets
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, write_json
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.learning.epochs import Progress, Row, best_epoch, rate_share, seed_epoch
from yolo_lite.workflow.common.learning.memory import require_memory
from yolo_lite.workflow.common.learning.optimisers import load_optimiser_state, optimiser_state, require_finite, set_lr
from yolo_lite.workflow.common.learning.run_folder import Run, earlier_settings
from yolo_lite.workflow.common.plots import plot_confusion, plot_curves
from yolo_lite.workflow.common.weights import ModelCard

from .architectures import NETWORKS, build_network, channels_last
from .classifier import Classifier
from .config import RECIPES, TrainConfig
from .evaluate import evaluate
from .photos import find_photos
from .pixels import load_frames, to_input
from .scores import describe
from .step import Step, plateau_schedule

log = logging.getLogger(__name__)

Examples = tuple[Tensor, Tensor]  # uint8 frames (N, F, F, 3) and their labels (N,)
CURVES = {"loss": ["train_loss", "val_loss"], "accuracy": ["train_accuracy", "val_accuracy"]}
SHOWN = {"train_loss": "loss", "val_accuracy": "val accuracy"}
WARM_UP = 0.1  # of the run

best_so_far = partial(best_epoch, column="val_loss", lowest=True)


def train_command(
    data: Path,
    /,
    out: Path,
    config: TrainConfig = RECIPES["default"],
    recipe: Literal["default", "paper"] = "default",
    resume: bool = False,
    device: str | None = None,
) -> None:
    """Train a classifier, and score it on the test split.

    Args:
        data: A folder with a folder for each class, with or without split folders, or a detection dataset.
        out: A new folder for the weights, scores and plots.
        recipe: With paper, the other flags default to the paper's settings.
        resume: Continue an unfinished run in --out.
        device: Such as cpu or cuda:1. Without it, a GPU is used if there is one.
    """
    result = train(data, out, config, resume, device)
    print(f"{out / 'best.safetensors'}: epoch {result['best_epoch']} of {result['epochs']}")
    print(describe(result["test"], "test"))


def train(
    data: str | Path,
    out: str | Path,
    config: TrainConfig = RECIPES["default"],
    resume: bool = False,
    device: str | None = None,
) -> dict[str, Any]:
    """Train on `data` into the folder `out`. Returns the best epoch, and its "val" and "test" reports."""
    photos, where = find_photos(data), choose_device(device)
    if len(photos.classes) < 2:
        raise UserError(f"{photos.root}: a classifier needs two classes or more, and it has only {photos.classes}")
    if "train" not in (sets := photos.sets):
        raise UserError(f"{photos.root}: it has no labelled training images, so there is nothing to learn from")
    refuse_inside(out := Path(out), photos.root)
    earlier = earlier_settings(out) if resume else {}
    config = config.completed(sum(len(photo.labels) for photo in sets["train"].samples))
    config = replace(
        config, augmentation=config.augmentation.completed(photos.classes, earlier.get("augmentation", {}))
    )
    with Run(out, {"data": photos.summary(), **asdict(config)}, resume) as run:
        if run.finished:
            log.info("%s is already finished", out)
        else:
            splits = split_sets(
                sets, ["test", "val"], config.seed, config.keep_copies, resumed=out if earlier else None
            )
            with torch.random.fork_rng([where] if where.type == "cuda" else []):  # the caller's generators stay
                fill_run(run, splits, config, where)
    return run.result


def fill_run(run: Run, splits: Splits, config: TrainConfig, device: torch.device) -> None:
    size = config.size
    assert size is not None
    card = ModelCard(
        "classifier", config.model, splits.train.classes, size, config.seed, trained_on=splits.trained_on()
    )
    sets = {"train": splits.train, "val": splits.val, "test": splits.test}
    examples = {name: load_frames(split.samples, size, run.folder) for name, split in sets.items()}
    frames = examples["train"][0]

    seed_epoch(config.seed, 0)
    statistics = mean_and_deviation(to_input(batch, size) for batch in frames.split(32))
    network = build_network(config.model, len(card.classes), *statistics)
    require_memory(network, min(config.batch, len(frames)), (size, size), device, NETWORKS[config.model].size)
    step = Step(channels_last(network, device), config, device)
    if state := run.begin():
        network.load_state_dict(state["network"])
        load_optimiser_state(step.optimisers, state["optimisers"])
    write_json(run.folder / RECORD, {"dataset": str(splits.train.root), **splits.record})
    run_epochs(run, step, examples, card, config)

    best = Classifier.load(run.best, str(device))
    reports = {name: evaluate(sets[name], best.logits(examples[name][0]).softmax(dim=1)) for name in ("val", "test")}
    plot_curves(run.folder / "curves.png", run.history, CURVES)
    plot_confusion(run.folder / "confusion.png", torch.tensor(reports["test"]["confusion"]), card.classes, "test split")
    run.finish({"best_epoch": best_so_far(run.history), "epochs": len(run.history), **reports})


def run_epochs(run: Run, step: Step, examples: dict[str, Examples], card: ModelCard, config: TrainConfig) -> None:
    assert config.epochs is not None
    network, (val_frames, val_labels) = step.network, examples["val"]
    with Progress(config.model, len(run.history), config.epochs) as progress:
        for epoch in range(len(run.history) + 1, config.epochs + 1):
            if config.patience and len(run.history) - best_so_far(run.history) >= config.patience:
                break
            began = time.perf_counter()
            row = {"epoch": epoch, **train_epoch(step, examples["train"], config, run.history)}
            logits = Classifier(network.eval(), card, step.device).logits(val_frames)
            row["val_loss"] = F.cross_entropy(logits, val_labels, label_smoothing=config.smoothing).item()
            row["val_accuracy"] = (logits.argmax(dim=1) == val_labels).sum().item() / len(val_labels)
            row["seconds"] = time.perf_counter() - began
            require_finite({"training": row["train_loss"], "validation": row["val_loss"]}, network, epoch)

            state = {"network": network.state_dict(), "optimisers": optimiser_state(step.optimisers)}
            run.end_epoch(row, state, network, card, is_best=best_so_far([*run.history, row]) == epoch)
            progress.update()
            progress.end_epoch(row, SHOWN)


def train_epoch(step: Step, examples: Examples, config: TrainConfig, history: list[Row]) -> Row:
    """The epoch that follows `history`. Every example is shown once, in batches of nearly equal size."""
    assert config.epochs is not None and config.lr is not None
    (frames, labels), done = examples, len(history)
    seed_epoch(config.seed, done + 1)
    batches = torch.randperm(len(labels)).tensor_split(math.ceil(len(labels) / config.batch))
    if config.schedule == "plateau":
        shares = [plateau_schedule([row["val_loss"] for row in history])] * len(batches)
    else:
        steps, start = config.epochs * len(batches), done * len(batches)
        shares = [rate_share(start + i, steps, int(WARM_UP * steps), "linear") for i in range(len(batches))]

    step.network.train()
    sums = torch.zeros(2, device=step.device)
    for batch, share in zip(batches, shares):
        set_lr(step.optimisers, config.lr * share)
        sums += step(*(tensor.index_select(0, batch).to(step.device, non_blocking=True) for tensor in (frames, labels)))
    loss, accuracy = (sums / len(labels)).tolist()
    return {"lr": config.lr * shares[-1], "train_loss": loss, "train_accuracy": accuracy}
