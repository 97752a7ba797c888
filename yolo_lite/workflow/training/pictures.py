"""The pictures that a finished run leaves in its folder."""

from itertools import islice
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from yolo_lite.metrics import RECALLS, Scores
from yolo_lite.workflow.common.drawing import contact_sheet, draw_boxes
from yolo_lite.workflow.common.images import fit_shape, resize
from yolo_lite.workflow.common.learning.run_folder import Run
from yolo_lite.workflow.common.plots import MAX_NAMED, figure, plot_confusion, plot_curves
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.fitting import Fitted

from .augment import augment
from .photos import Photos
from .step import TERMS
from .trainer import Trainer

SHOWN, CELL = 16, 320  # images on a sheet, and the side of each


def draw_run(run: Run, trainer: Trainer, detector: Detector, val: Photos, scores: Scores) -> None:
    classes = detector.classes
    used = [term for term in TERMS if run.history[-1].get(term)]
    plot_curves(
        run.folder / "curves.png",
        run.history,
        {"loss": [*used, *(f"val_{term}" for term in TERMS[:3])], "validation": ["map50", "map50_95"]},
    )
    plot_precision_recall(run.folder / "pr_curve.png", scores, classes)
    title = f"confidence {scores.confidence}, IoU 0.5"
    plot_confusion(run.folder / "confusion_matrix.png", scores.confusion, [*classes, "background"], title)
    augmented_batch(trainer, classes).save(run.folder / "batch.jpg")
    spread = islice(
        val.fitted(), 0, None, -(-len(val.samples) // SHOWN)
    )  # files sorted by name often come class by class
    contact_sheet(draw_detections(detector, [fitted.image for fitted in spread])).save(run.folder / "detections.jpg")


def plot_precision_recall(path: Path, scores: Scores, classes: list[str]) -> None:
    with figure(path, 7, 4.5) as drawn:
        axes = drawn.subplots()
        curves = scores.curves[:, 0]  # (C, 101) at IoU 0.5
        named = scores.instances.nonzero()[:, 0].tolist() if len(classes) <= MAX_NAMED else []
        lines = [axes.plot(RECALLS, curves[c], linewidth=1)[0] for c in named]
        lines += axes.plot(RECALLS, curves.nanmean(dim=0), "k", linewidth=2.5)
        names = [*(f"{classes[c]} {scores.class_ap[c, 0]:.3f}" for c in named), f"all {scores.map50:.3f}"]
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", title="AP@50")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))


def augmented_batch(trainer: Trainer, classes: list[str]) -> Image.Image:
    """The run's first batch, with the boxes that the loss was given."""
    images, targets, _ = augment(next(trainer.batches(0)), trainer.config)
    pictures = []
    for index, image in enumerate((255 * images[:SHOWN]).to(torch.uint8)):
        own = targets.valid & (targets.images == index)
        pictures.append(enlarged(image.cpu(), targets.boxes[own].cpu(), targets.labels[own].cpu(), classes))
    return contact_sheet(pictures)


def enlarged(
    image: Tensor, boxes: Tensor, labels: Tensor, classes: list[str], scores: Tensor | None = None
) -> Image.Image:
    """`draw_boxes` at the size of a sheet's cell, so that the names do not hide a small image."""
    _, height, width = image.shape
    shown = resize(image, *fit_shape(height, width, CELL))
    return draw_boxes(shown, boxes * CELL / max(height, width), labels, classes, scores)


def draw_detections(detector: Detector, images: list[Tensor], conf: float = 0.25) -> list[Image.Image]:
    """uint8 (3, h, w) images of the detector's size, each with its detections."""
    found = detector.detect_fitted((Fitted(image, (image.shape[1], image.shape[2])) for image in images), conf)
    return [enlarged(x, f["boxes"], f["labels"], detector.classes, f["scores"]) for x, f in zip(images, found)]
