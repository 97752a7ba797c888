"""The paper's Figures 12 and 13, and what distillation does to a student's activations. All from the first seed."""

import csv
from pathlib import Path

import torch

from distill.tap import Tap
from yolo_lite.workflow.common.plots import figure
from yolo_lite.workflow.common.weights import load_weights
from yolo_lite.workflow.inference.detector import Detector, load_model
from yolo_lite.workflow.inference.fitting import fit, stack
from yolo_lite.workflow.training.pictures import draw_detections

from .jobs import Job, Runs
from .tables import CWD_PLUS, STUDENT, TEACHER, Row

SHOWN = 4  # held-out images


def plot_convergence(path: Path, runs: Runs, rows: list[Row]) -> None:
    """Figure 12. Different losses have different scales, so only mAP compares them."""
    with figure(path, 14, 3.8) as drawn:
        panels = drawn.subplots(1, 3)
        for row in rows:
            with (runs.folder(Job(row.experiment, runs.seeds[0])) / "metrics.csv").open() as file:
                history = list(csv.DictReader(file))
            for axes, column in zip(panels, ("box", "val_box", "map50_95")):
                points = [(int(epoch["epoch"]), float(epoch[column])) for epoch in history if epoch.get(column)]
                axes.plot(*zip(*points), ".-", label=row.label)
        panels[0].set(title="training box loss", xlabel="epoch")
        panels[1].set(title="validation box loss", xlabel="epoch")
        panels[2].set(title="validation mAP@50-95", xlabel="epoch")
        panels[2].legend()


def plot_detections(path: Path, runs: Runs, rows: list[Row]) -> None:
    """Figure 13: a column for each model, at the paper's confidence of 0.5."""
    images = some_images(runs)
    with figure(path, 2.2 * len(rows), 2.2 * len(images) + 0.3) as drawn:
        for column, row in zip(drawn.subplots(len(images), len(rows), squeeze=False).T, rows):
            detector = Detector.load(runs.weights(Job(row.experiment, runs.seeds[0])), runs.config.device)
            column[0].set_title(row.label)
            for axes, picture in zip(column, draw_detections(detector, images, conf=0.5)):
                axes.imshow(picture)
                axes.set_axis_off()


def plot_activations(path: Path, runs: Runs) -> None:
    """The mean magnitude over channels at each tap: the teacher's, the student's alone, and the distilled student's."""
    image = some_images(runs)[0]
    models = {"teacher": TEACHER, "student alone": STUDENT, "student with CWD+": CWD_PLUS}
    with figure(path, 9, 7) as drawn:
        for panels, (name, experiment) in zip(drawn.subplots(len(models), 4), models.items()):
            model, _ = load_model(runs.weights(Job(experiment, runs.seeds[0])))
            taps = list(model.feature_taps().values())
            with torch.no_grad():
                _, maps = Tap(model, taps)(stack([image]).permute(0, 3, 1, 2) / 255)
            pictures = [image.permute(1, 2, 0), *(x[0].abs().mean(dim=0) for x in maps)]
            for axes, picture, title in zip(panels, pictures, [name, *taps]):
                axes.imshow(picture.numpy(), cmap="magma")
                axes.set_title(title)
                axes.set_axis_off()


def some_images(runs: Runs) -> list[torch.Tensor]:
    samples = runs.held_out(runs.seeds[0]).samples
    _, card = load_weights(next(runs.out.glob("runs/*/best.safetensors")), "detector")  # all have one scale
    return [fit(sample.path, card).image for sample in samples[:: -(-len(samples) // SHOWN)]]
