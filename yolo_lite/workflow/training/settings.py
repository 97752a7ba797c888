"""Filling in what a `TrainConfig` leaves open, from the run that is resumed, the weights given, or else the data."""

import inspect
import logging
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from yolo_lite.models import MODELS
from yolo_lite.workflow.common.data.directions import naming_a_direction
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.data.splits import Splits
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.weights import ModelCard, load_weights
from yolo_lite.workflow.inference.fitting import STRIP

from .config import FINE_TUNING_LR, LITE_LR, LR, TrainConfig
from .scale import Scale, choose_overlaps, choose_scale

log = logging.getLogger(__name__)


def complete(config: TrainConfig, data: Dataset, earlier: dict[str, Any]) -> tuple[TrainConfig, ModelCard]:
    """The config with its model, size, rate and flips chosen, and the card. `earlier` are a resumed run's settings."""
    init, teacher = (load_weights(path, "detector")[1] if path else None for path in (config.init, config.teacher))
    model = config.model or earlier.get("model") or (init.model if init else "yolov8n")
    arguments = dict(init.arguments) if init and init.model == model else {}
    for name in ("widths", "activation"):
        if value := getattr(config, name):
            if model in MODELS and name not in inspect.signature(MODELS[model]).parameters:
                raise UserError(f"{model} takes no --{name}")
            arguments[name] = value

    # Weights that know these classes know them at one scale.
    knowing = [card for card in (teacher, init) if card and card.photo_size and set(card.classes) == set(data.classes)]
    scale = scale_of(config, data, earlier or (asdict(knowing[0]) if knowing else {}))

    one_sided = naming_a_direction(data.classes)
    if one_sided and config.flip is None:
        log.info(
            "Photos are not flipped, since a mirror would change the classes %s. --flip 0.5 flips them.", one_sided
        )
    lr = FINE_TUNING_LR if init else LITE_LR if model == "lite" and not config.backbone else LR
    defaults = {"lr": lr, "flip": 0.0 if one_sided else 0.5}
    chosen = {name: earlier.get(name, value) for name, value in defaults.items() if getattr(config, name) is None}
    iou, iou_across = choose_overlaps(data.samples)
    card = ModelCard("detector", model, data.classes, seed=config.seed, arguments=arguments, **scale._asdict())
    return replace(config, model=model, **chosen), replace(card, iou=iou, iou_across=iou_across)


def scale_of(config: TrainConfig, data: Dataset, known: dict[str, Any]) -> Scale:
    scale = choose_scale(data, config.size or known.get("size"))
    if config.size is None:
        if known:
            scale = scale._replace(window=known.get("window", 0), overview=known.get("overview", 0.0))
        if scale.window and known.get("aspect", 1) > STRIP:  # strips keep their width, whatever their length
            scale = scale._replace(size=round(scale.size * scale.aspect / known["aspect"]))
        log.info("%s, %s. --size sets another.", "As before" if known else "To suit the labels", scale)
    return scale


def recorded(config: TrainConfig, card: ModelCard, splits: Splits, earlier: dict[str, Any]) -> dict[str, Any]:
    """What a resumed run must share with its first part. Files count by content, so folders may move."""
    fields = {name: value for name, value in asdict(config).items() if name != "device"}
    for name in ("teacher", "init"):
        fields[name] = fields[name] and f"weights with checksum {zlib.crc32(Path(fields[name]).read_bytes()):08x}"
    return fields | {
        "epochs": config.epochs or earlier.get("epochs"),
        **{name: getattr(card, name) for name in ("size", "window", "overview", "classes")},
        "images_and_labels": splits.summary(),
    }
