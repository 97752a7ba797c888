"""`boltnet eval`."""

from json import dumps
from pathlib import Path
from typing import Any, Literal

import torch
from tqdm import tqdm

from yolo_lite.workflow.common.errors import UserError

from .classifier import Classifier
from .photos import find_photos
from .pixels import stream_frames
from .scores import describe, make_report
from .splits import evaluation_split


def eval_command(
    weights: Path, data: Path, /, split: Literal["val", "test"] = "test", json: bool = False, device: str | None = None
) -> None:
    """Score a classifier: accuracy with its 95% interval, the per-class report and the confusion matrix.

    Args:
        weights: A run's .safetensors file, or its exported .onnx.
        data: A dataset of any kind that train takes. Classes are matched by name.
        split: If the dataset lacks it, the one that training made is used.
        json: Print the report as one JSON object.
        device: Where the network runs, such as cpu or cuda:1.
    """
    report = evaluate(weights, data, split, device)
    print(dumps({"split": split, **report}) if json else describe(report, split))


def evaluate(weights: Path, data: Path, split: str, device: str | None = None) -> dict[str, Any]:
    classifier, photos = Classifier.load(weights, device), find_photos(data)
    chosen = evaluation_split(photos, split, classifier.card.seed, weights.parent)
    names = [photos.classes[label] for photo in chosen for label in photo.labels]
    position = {name: index for index, name in enumerate(classifier.classes)}
    if unknown := sorted(set(names) - position.keys()):
        raise UserError(f"{data}: the model does not have the classes {unknown}; it has {classifier.classes}")

    shown = tqdm(chosen, "scoring", unit="image", leave=False, disable=None)
    predicted = [int(scores.argmax()) for scores in classifier.scores(stream_frames(shown, classifier.size))]
    return make_report(torch.tensor([position[name] for name in names]), torch.tensor(predicted), classifier.classes)
