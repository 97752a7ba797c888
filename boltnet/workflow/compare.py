"""`boltnet compare`: the paper's Table 5 on your data, and whether a working SE gate helps."""

import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils.flop_counter import FlopCounterMode

from yolo_lite.workflow.common.costs import parameter_count, time_in_turns
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, write_whole
from yolo_lite.workflow.common.hardware import choose_device
from yolo_lite.workflow.common.learning.run_folder import FolderBusy, lock_folder
from yolo_lite.workflow.common.verdicts import judge, pooled_spread
from yolo_lite.workflow.common.weights import ModelCard

from .architectures import NETWORKS, build_network, channels_last
from .classifier import Classifier
from .config import RECIPES
from .photos import find_photos
from .training import train

log = logging.getLogger(__name__)

# Table 5 as printed: accuracy, and millions of parameters.
PAPER = {
    "paper": ("96.43%", "3.21"),
    "resnet18": ("94%", "11.69"),
    "alexnet": ("74%", "61.00"),
    "inception_v3": ("97%", "13.00"),
    "mobilenet_v2": ("92%", "4.20"),
    "vit_b_16": ("93%", "87.00"),
}
COLUMNS = ["model", "test accuracy", "seeds", "paper's accuracy", "parameters", "paper's (M)", "input"]
COLUMNS += ["multiply-adds (M)", "file (MB)", "latency (ms)"]
NOTES = """\
Accuracy is the mean and standard deviation over seeds. Every network here starts from random weights, whereas the
paper's ViT was pretrained. The paper's figures are for its own, unpublished images. Latency is for one decoded image
on {device}."""


def compare(
    data: Path,
    /,
    out: Path = Path("runs/compare"),
    models: tuple[str, ...] = ("paper", "se", "lite"),
    seeds: int = 3,
    epochs: int | None = None,
    recipe: Literal["default", "paper"] = "default",
    device: str | None = None,
) -> None:
    """Train several networks alike, and print their test accuracy and costs beside the paper's Table 5.

    Finished runs in --out are reused and unfinished ones resumed. Several processes may share one --out.

    Args:
        data: Any dataset that train takes.
        out: The folder for all the runs, and for the table as MODELS.md.
        models: Which networks to train. The others are marked as not run.
        seeds: How many runs of each.
        epochs: For every run. Without it, as many as train would take.
        recipe: With paper, train with the paper's settings.
        device: Where to train and time the networks, such as cpu or cuda:1.
    """
    if seeds < 1:
        raise UserError(f"seeds must be 1 or more, not {seeds}")
    photos, where = find_photos(data), choose_device(device)
    refuse_inside(out, photos.root)
    shared = RECIPES[recipe] if epochs is None else replace(RECIPES[recipe], epochs=epochs)
    configs = {model: replace(shared, model=model) for model in models}  # a wrong name is refused now
    accuracies: dict[str, list[float]] = {model: [] for model in models}
    for seed in range(seeds):
        for model, config in configs.items():
            try:
                result = train(
                    data, out / f"{model}-seed{seed}", replace(config, seed=seed), resume=True, device=device
                )
            except FolderBusy:
                log.warning("Another process is training %s with seed %d, so it is not in this table", model, seed)
            else:
                accuracies[model].append(100 * result["test"]["accuracy"])

    text = "\n\n".join([table(accuracies, len(photos.classes), where), gate_verdict(accuracies)])
    print(text)
    with lock_folder(out, wait=True):
        write_whole(out / f"{'+'.join(accuracies)}.md", f"{text}\n".encode())


def table(accuracies: Mapping[str, Sequence[float]], num_classes: int, device: torch.device) -> str:
    """A Markdown row for every network, whether it was trained or not."""
    times = time_in_turns({m: classifying(m, num_classes, NETWORKS[m].size, device) for m in accuracies}, rounds=3)
    rows: list[list[Any]] = [COLUMNS]
    for model, (_, size, *_) in NETWORKS.items():
        with torch.device("meta"):  # only shapes are computed, so it is quick
            network = build_network(model, num_classes).eval()
            with FlopCounterMode(display=False) as counter:
                network(torch.empty(1, 3, size, size))
        scores, (their_accuracy, their_parameters) = accuracies.get(model, []), PAPER.get(model, ("", ""))
        megabytes = sum(tensor.nbytes for tensor in network.state_dict().values()) / 1e6
        row = [model, mean_and_spread(scores), len(scores), their_accuracy, f"{parameter_count(network):,}"]
        row += [their_parameters, size, f"{counter.get_total_flops() / 2e6:,.1f}", f"{megabytes:.2f}"]
        rows.append([*row, f"{1000 * statistics.median(times[model]):.2f}" if model in times else "not run"])
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(f"{cell!s:{width}}" for cell, width in zip(row, widths)) + " |" for row in rows]
    hardware = f"the CPU (threads: {torch.get_num_threads()})" if device.type == "cpu" else device
    return "\n".join([*lines, "", NOTES.format(device=hardware)])


def classifying(model: str, num_classes: int, size: int, device: torch.device) -> Callable[[], object]:
    """A call that classifies one decoded 256 x 256 image. The weights are random, which does not change its time."""
    card = ModelCard("classifier", model, [str(index) for index in range(num_classes)], size)
    classifier = Classifier(channels_last(build_network(model, num_classes).eval(), device), card, device)
    return partial(classifier, [torch.randint(256, (256, 256, 3), dtype=torch.uint8).permute(2, 0, 1)])


def mean_and_spread(percentages: Sequence[float]) -> str:
    if not percentages:
        return "not run"
    spread = f" +- {statistics.stdev(percentages):.1f}" if len(percentages) > 1 else ""
    return f"{statistics.mean(percentages):.1f}%{spread}"


def gate_verdict(accuracies: Mapping[str, Sequence[float]]) -> str:
    """`se` and `paper` differ only in the gate. The paper claims no figure, so any gain would do."""
    question = "Does a working SE gate help?"
    if not (accuracies.get("se") and accuracies.get("paper")) or (spread := pooled_spread(accuracies.values())) is None:
        return f"{question} Not run: that takes three seeds of both paper and se."
    gain, margin, word = judge(accuracies["se"], accuracies["paper"], 0, spread)
    answer = {"holds": "Yes", "does not hold": "No, it hurts"}.get(word, "Not measurably")
    return f"{question} {answer}: se - paper = {gain:+.1f} points, give or take {margin:.1f}."
