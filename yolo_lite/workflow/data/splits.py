"""The splits that training uses: always with a validation set, and never with one of its photos in training."""

import logging
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolo_lite.workflow.data.dataset import Dataset, load_split
from yolo_lite.workflow.data.layout import find_source
from yolo_lite.workflow.data.paths import SPLIT_WORDS
from yolo_lite.workflow.data.problems import Problems

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    train: Dataset
    val: Dataset
    record: dict[str, Any]


def training_splits(path: str | Path, seed: int) -> Splits:
    problems = Problems()
    source = find_source(path, problems)
    train = load_split(source, "train", problems)
    if "val" in source.splits:
        return Splits(train, load_split(source, "val", problems), {})
    order = random.Random(seed).sample(train.samples, len(train))
    return Splits(
        replace(train, samples=order[len(order) // 5 :]), replace(train, samples=order[: len(order) // 5]), {}
    )


def evaluation_split(path: str | Path, split: str, seed: int) -> Dataset:
    if SPLIT_WORDS.get(split) == "val":
        return training_splits(path, seed).val
    problems = Problems()
    return load_split(find_source(path, problems), split, problems)
