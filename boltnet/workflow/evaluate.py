"""`boltnet eval`."""

from json import dumps
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from tqdm import tqdm

from yolo_lite.workflow.common.data.paths import short_name
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.data.splits import unseen_images
from yolo_lite.workflow.common.errors import UserError

from .classifier import Classifier
from .photos import find_photos
from .pixels import stream_frames
from .scores import describe, make_report

SHOWN = 20  # wrong crops in the text; the JSON has all


def eval_command(
    weights: Path, data: Path, /, split: Literal["val", "test"] = "test", json: bool = False, device: str | None = None
) -> None:
    """Score a classifier: accuracy with its 95% interval, the per-class report, and the crops that it got wrong.

    Args:
        weights: A run's .safetensors file, or its exported .onnx.
        data: A dataset of any kind that train takes. Classes are matched by name.
        split: If the dataset lacks it, the one that training made is used, and any images that are new.
        json: Print the report as one JSON object.
        device: Where the network runs, such as cpu or cuda:1.
    """
    classifier, photos = Classifier.load(weights, device), find_photos(data)
    sets = photos.sets
    if (given := sets.get(split, sets.get("train"))) is None:
        raise UserError(f"{photos.root}: it has no labelled {split} split, only {list(sets)}; see --split")
    dataset = unseen_images(given, split, split in sets, lambda: sets, classifier.card, weights)
    dataset = dataset.with_classes(classifier.classes)
    frames = stream_frames(tqdm(dataset.samples, "scoring", unit="image", leave=False, disable=None), classifier.size)
    report = evaluate(dataset, torch.stack(list(classifier.scores(frames))))
    print(dumps({"split": split, **report}) if json else as_lines(report, split))


def evaluate(dataset: Dataset, scores: Tensor) -> dict[str, Any]:
    """The report on probabilities (N, C) for the dataset's N boxes, with the surest mistakes first."""
    crops = [(s, box, label) for s in dataset.samples for box, label in zip(s.boxes.tolist(), s.labels.tolist())]
    (sureness, predicted), names = scores.max(dim=1), dataset.classes
    wrong: list[dict[str, Any]] = [
        {"file": short_name(sample.path, dataset.root), "box": [round(side) for side in box], "label": names[label]}
        | {"predicted": names[guess], "score": round(score, 4)}
        for (sample, box, label), guess, score in zip(crops, predicted.tolist(), sureness.tolist())
        if guess != label
    ]
    report = make_report(torch.tensor([label for *_, label in crops]), predicted, names)
    return report | {"images": len(dataset), "wrong": sorted(wrong, key=lambda crop: -crop["score"])}


def as_lines(report: dict[str, Any], split: str) -> str:
    wrong = report["wrong"]
    lines = [describe(report, split), "", f"Scored {report['images']:,} images. Wrong crops: {len(wrong):,}"]
    lines += ["  {file} {box}: {label}, taken for {predicted} at {score:.2f}".format(**crop) for crop in wrong[:SHOWN]]
    return "\n".join(lines + ["  and more, which --json lists"] * (len(wrong) > SHOWN))
