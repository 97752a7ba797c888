"""`boltnet train`: from a dataset to a folder of weights, scores and plots."""

import logging
import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from yolo_lite.workflow.common.data.splits import RECORD
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, write_json
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.learning.optimisers import load_optimiser_state, optimiser_state, require_finite, set_lr
from yolo_lite.workflow.common.learning.run_folder import Run
from yolo_lite.workflow.common.plots import plot_confusion, plot_curves
from yolo_lite.workflow.common.weights import ModelCard

from .architectures import build_network, channels_last
from .classifier import Classifier
from .config import RECIPES, TrainConfig
from .photos import Photos, find_photos
from .pixels import channel_statistics, load_frames
from .scores import describe, make_report
from .splits import make_splits
from .step import Step, linear_schedule, plateau_schedule

log = logging.getLogger(__name__)

Examples = tuple[Tensor, Tensor]  # uint8 frames (N, F, F, 3) and their labels (N,)
CURVES = {"loss": ["train_loss", "val_loss"], "accuracy": ["train_accuracy", "val_accuracy"]}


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
    refuse_inside(Path(out), photos.root)
    config = config.completed(sum(len(photo.labels) for photo in photos.splits.get("train", [])))
    with Run(Path(out), {"data": photos.summary(), **asdict(config)}, resume) as run:
        if run.finished:
            log.info("%s is already finished", out)
        else:
            with torch.random.fork_rng([where] if where.type == "cuda" else []):  # the caller's generators stay
                fill_run(run, photos, config, where)
    return run.result


def fill_run(run: Run, photos: Photos, config: TrainConfig, device: torch.device) -> None:
    assert config.size is not None
    photos, record = make_splits(photos, config.seed)
    card = ModelCard("classifier", config.model, photos.classes, config.size, config.seed)
    examples = {name: load_frames(split, card.size, run.folder) for name, split in photos.splits.items()}
    counts = examples["train"][1].bincount(minlength=len(card.classes)).tolist()
    if unseen := [name for name, count in zip(card.classes, counts) if not count]:
        log.warning("No training image shows these classes, so they cannot be learnt: %s", unseen)

    seed_epoch(config.seed, 0)
    network = build_network(config.model, len(card.classes), *channel_statistics(examples["train"][0], card.size))
    step = Step(channels_last(network, device), config, device)
    if state := run.begin():
        network.load_state_dict(state["network"])
        load_optimiser_state(step.optimisers, state["optimisers"])
    write_json(run.folder / RECORD, record)
    run_epochs(run, step, examples, card, config)

    best = Classifier.load(run.best, str(device))
    held_out = {name: examples[name] for name in ("val", "test")}
    reports = {n: make_report(y, best.logits(x).argmax(dim=1), card.classes) for n, (x, y) in held_out.items()}
    plot_curves(run.folder / "curves.png", run.history, CURVES)
    plot_confusion(run.folder / "confusion.png", torch.tensor(reports["test"]["confusion"]), card.classes, "test split")
    run.finish({"best_epoch": best_epoch(run.history), "epochs": len(run.history), **reports})


def run_epochs(run: Run, step: Step, examples: dict[str, Examples], card: ModelCard, config: TrainConfig) -> None:
    assert config.epochs is not None
    network, (val_frames, val_labels) = step.network, examples["val"]
    with tqdm(desc=config.model, initial=len(run.history), total=config.epochs, unit="epoch", mininterval=1) as bar:
        for epoch in range(len(run.history) + 1, config.epochs + 1):
            if config.patience and len(run.history) - best_epoch(run.history) >= config.patience:
                break
            began = time.perf_counter()
            row = {"epoch": epoch, **train_epoch(step, examples["train"], config, run.history)}
            logits = Classifier(network.eval(), card, step.device).logits(val_frames)
            row["val_loss"] = F.cross_entropy(logits, val_labels, label_smoothing=config.smoothing).item()
            row["val_accuracy"] = (logits.argmax(dim=1) == val_labels).sum().item() / len(val_labels)
            row["seconds"] = time.perf_counter() - began
            require_finite({"training": row["train_loss"], "validation": row["val_loss"]}, network, epoch)

            state = {"network": network.state_dict(), "optimisers": optimiser_state(step.optimisers)}
            run.end_epoch(row, state, network, card, is_best=best_epoch([*run.history, row]) == epoch)
            bar.set_postfix_str(f"loss {row['train_loss']:.3f}, val accuracy {row['val_accuracy']:.3f}", refresh=False)
            bar.update()


def train_epoch(
    step: Step, examples: Examples, config: TrainConfig, history: list[dict[str, float]]
) -> dict[str, float]:
    """The epoch that follows `history`. Every example is shown once, in batches of nearly equal size."""
    assert config.epochs is not None and config.lr is not None
    (frames, labels), done = examples, len(history)
    seed_epoch(config.seed, done + 1)
    batches = torch.randperm(len(labels)).tensor_split(math.ceil(len(labels) / config.batch))
    if config.schedule == "plateau":
        shares = [plateau_schedule([row["val_loss"] for row in history])] * len(batches)
    else:
        shares = [linear_schedule((done + (i + 0.5) / len(batches)) / config.epochs) for i in range(len(batches))]

    step.network.train()
    sums = torch.zeros(2, device=step.device)
    for batch, share in zip(batches, shares):
        set_lr(step.optimisers, config.lr * share)
        sums += step(*(tensor.index_select(0, batch).to(step.device, non_blocking=True) for tensor in (frames, labels)))
    loss, accuracy = (sums / len(labels)).tolist()
    return {"lr": config.lr * shares[-1], "train_loss": loss, "train_accuracy": accuracy}


def seed_epoch(seed: int, epoch: int) -> None:
    """Each epoch's randomness depends only on these two numbers, so a checkpoint needs no generator's state."""
    torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))


def best_epoch(history: list[dict[str, float]]) -> int:
    """The first epoch with the lowest validation loss, or 0 before any."""
    return int(min(history, key=lambda row: row["val_loss"])["epoch"]) if history else 0
