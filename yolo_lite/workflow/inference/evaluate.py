"""`yolo-lite eval`: score the boxes that `predict --conf 0.001` gives, in the original images' pixels."""

import math
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from yolo_lite.metrics import Scores, score_detections
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.data.splits import evaluation_split

from .detector import CONF, Detector
from .fitting import fit_each

EVAL_CONF = 0.001
COLUMNS = {"precision": "precision", "recall": "recall", "map50": "mAP@50", "map50_95": "mAP@50-95"}


def eval_command(
    weights: Path,
    data: Path,
    /,
    split: Literal["train", "val", "test"] = "val",
    json: bool = False,
    device: str | None = None,
) -> None:
    """Score a detector on a dataset.

    Args:
        weights: A .safetensors file, or an exported .onnx.
        data: The dataset's folder or its data.yaml. Its classes are matched to the model's by name.
        split: Which images to score.
        json: Print one JSON object instead of a table.
        device: Such as cpu, cuda:1, or openvino for an .onnx file. By default the GPU, if there is one.
    """
    detector = Detector.load(weights, device)
    dataset = evaluation_split(data, split, detector.card, weights)
    result = {"split": split, "images": len(dataset), **summary(evaluate(detector, dataset, True), detector.classes)}
    print(dumps(result) if json else table(result))


def evaluate(detector: Detector, dataset: Dataset, progress: bool = False) -> Scores:
    """Scores by the detector's classes, to which the dataset's are matched by name."""
    samples = dataset.with_classes(detector.classes).samples
    shown = tqdm(samples, "scoring", unit="image", leave=False, disable=None if progress else True)
    detections = detector.detect(fit_each((sample.path for sample in shown), detector.size), EVAL_CONF)
    truths = ({"boxes": sample.boxes, "labels": sample.labels} for sample in samples)
    return score_detections(detections, truths, len(detector.classes), CONF)


def summary(scores: Scores, classes: Sequence[str]) -> dict[str, Any]:
    """Plain values for JSON. A class without true boxes has None for its recall and mAP."""
    columns = {
        "instances": scores.instances,
        "precision": scores.class_precision,
        "recall": scores.class_recall,
        "map50": scores.class_ap[:, 0],
        "map50_95": scores.class_ap.mean(dim=1),
    }
    rows = zip(*(column.tolist() for column in columns.values()))
    return {
        **{name: getattr(scores, name) for name in ("map50", "map50_95", "precision", "recall", "confidence")},
        "instances": int(scores.instances.sum()),
        "per_class": {
            name: {column: None if math.isnan(value) else value for column, value in zip(columns, row)}
            for name, row in zip(classes, rows)
        },
    }


def table(result: dict[str, Any]) -> str:
    """A `summary` as text, with a row for each class and one for all."""
    rows = [*result["per_class"].items(), ("all", result)]
    width = max(5, *(len(name) for name, _ in rows))
    lines = [f"{'class':<{width}}{'boxes':>8}" + "".join(f"{title:>11}" for title in COLUMNS.values())]
    for name, row in rows:
        cells = ("-" if row[column] is None else f"{row[column]:.3f}" for column in COLUMNS)
        lines.append(f"{name:<{width}}{row['instances']:>8}" + "".join(f"{cell:>11}" for cell in cells))
    return "\n".join([*lines, f"Precision and recall count scores of {result['confidence']} and up, at IoU 0.5."])
