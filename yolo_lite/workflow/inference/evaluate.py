"""`yolo-lite eval`: score the boxes that `predict --conf 0.001` gives, in the original images' pixels."""

import logging
import math
import shlex
from collections.abc import Iterator, Sequence
from json import dumps
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from yolo_lite.metrics import Scores, score_detections
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.data.splits import evaluation_split
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import refuse_inside, refuse_used
from yolo_lite.workflow.evaluation.intervals import operating_point
from yolo_lite.workflow.evaluation.mistakes import review
from yolo_lite.workflow.evaluation.page import write_mistakes
from yolo_lite.workflow.evaluation.promises import in_words, promises
from yolo_lite.workflow.evaluation.suspects import find_suspects
from yolo_lite.workflow.evaluation.table import table

from .detector import CONF, Detections, Detector, parse_conf, thresholds

log = logging.getLogger(__name__)

EVAL_CONF = 0.001


def eval_command(
    weights: Path,
    data: Path,
    /,
    split: Literal["train", "val", "test"] = "val",
    out: Path | None = None,
    conf: tuple[str, ...] = (str(CONF),),
    recall: float | None = None,
    iou: float | None = None,
    iou_across: float | None = None,
    view: Literal["auto", "same", "wider"] = "auto",
    tile_size: int | None = None,
    json: bool = False,
    device: str | None = None,
) -> None:
    """Score a detector on a dataset.

    Args:
        weights: A .safetensors file, or an exported .onnx.
        data: The dataset's folder or its data.yaml. Its classes are matched to the model's by name.
        split: Which images to score.
        out: A new or empty folder, for a page and tables of the mistakes and of labels that are probably wrong.
        conf: The lowest score that counts, for all classes or one, as in `--conf 0.3 missing=0.1`, after the paths.
        recall: Find, on validation data, each class's threshold that keeps this recall with 95% confidence.
        iou: The most that two objects of one class overlap. By default what the training labels showed.
        iou_across: The same for objects of two classes.
        view: Whether a photo larger than the training photos shows the same view in more pixels, or a wider one.
        tile_size: The side, in a photo's pixels, of as much as one training photo showed.
        json: Print one JSON object instead of a table.
        device: Such as cpu, cuda:1, or openvino for an .onnx file. By default the GPU, if there is one.
    """
    if recall is not None and not 0 < recall < 1:
        raise UserError(f"--recall is above 0 and below 1, such as 0.98, not {recall:g}; no sample can promise 1")
    if view == "same" and tile_size is not None:
        raise UserError("--view same contradicts --tile-size")
    scale = view if tile_size is None else tile_size
    detector = Detector.load(weights, device, iou=iou, iou_across=iou_across, view=scale)
    classes = detector.classes
    limits = class_thresholds(conf, classes)

    def load(name: str) -> Dataset:
        return evaluation_split(data, name, detector.card, weights).with_classes(classes)

    dataset = load(split)
    validation = dataset if split == "val" or recall is None else load("val")
    if out is not None:
        for folder in {dataset.root, *(sample.path.parent for sample in dataset.samples)}:
            refuse_inside(out, folder)
        refuse_used(out)
    detections = list(detect_all(detector, dataset, True, min(EVAL_CONF, *limits)))

    promised = []
    if recall is not None:
        found = detections if validation is dataset else detect_all(detector, validation, True)
        promised = promises(found, (sample.truth for sample in validation.samples), len(classes), recall)
        conf += tuple(f"{name}={p.threshold:g}" for name, p in zip(classes, promised) if p.threshold is not None)
        conf = tuple({word.rpartition("=")[0]: word for word in conf}.values())  # the last word for each class
        limits = class_thresholds(conf, classes)

    scores = score_detections(detections, (sample.truth for sample in dataset.samples), len(classes), limits)
    reviews = [review(sample, found, limits) for sample, found in zip(dataset.samples, detections)]
    overall, by_class = operating_point(reviews, len(classes))
    result = {"split": split, "images": len(dataset), **summary(scores, classes), **overall}
    for row, limit, point in zip(result["per_class"].values(), limits, by_class):
        row.update(confidence=limit, **point)
    text = table(result)

    if recall is not None:
        flags = {"--iou": iou, "--iou-across": iou_across, "--view": view, "--tile-size": tile_size}
        given = (str(word) for flag, value in flags.items() if value not in (None, "auto") for word in (flag, value))
        words = ["--conf", *conf, *given]
        result.update(wanted_recall=recall, predict_flags=words)
        text += f"\n\nA recall of {recall:g} with 95% confidence, from {len(validation):,} validation images:"
        for name, promise in zip(classes, promised):
            result["per_class"][name].update(promise._asdict())
            text += f"\n{name}: {in_words(promise, recall)}"
        text += f"\n\nA class without a promise keeps its --conf. For predict: {shlex.join(words)}"

    print(dumps(result) if json else text, flush=True)
    if out is not None:
        title = f"Mistakes of {weights.name} on {dataset.root.resolve().name}, {split} split"
        log.info(
            "Open %s", write_mistakes(out, dataset, reviews, find_suspects(dataset.samples, detections), title, text)
        )


def class_thresholds(words: Sequence[str], classes: Sequence[str]) -> list[float]:
    """Those of a Detector, but as they were typed: 0.3 and not float32's 0.30000001."""
    return [float(str(limit)) for limit in thresholds(parse_conf(words), classes)]


def detect_all(detector: Detector, dataset: Dataset, progress: bool, conf: float = EVAL_CONF) -> Iterator[Detections]:
    shown = tqdm(dataset.samples, "scoring", unit="image", leave=False, disable=None if progress else True)
    return detector.detect((sample.path for sample in shown), conf)


def evaluate(detector: Detector, dataset: Dataset, progress: bool = False) -> Scores:
    """Scores by the detector's classes, to which the dataset's are matched by name."""
    truths = (sample.truth for sample in dataset.with_classes(detector.classes).samples)
    return score_detections(detect_all(detector, dataset, progress), truths, len(detector.classes), CONF)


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
    limits = scores.confidence if isinstance(scores.confidence, Sequence) else [scores.confidence]
    return {
        **{name: getattr(scores, name) for name in ("map50", "map50_95", "precision", "recall")},
        "confidence": limits[0] if len(set(limits)) == 1 else dict(zip(classes, limits)),
        "instances": int(scores.instances.sum()),
        "per_class": {
            name: {column: None if math.isnan(value) else value for column, value in zip(columns, row)}
            for name, row in zip(classes, rows)
        },
    }
