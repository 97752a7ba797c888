"""`load_dataset`: one split of a dataset of any format, read as it lies."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.formats.labels import Box, Source, pixel_boxes
from yolo_lite.workflow.common.images import image_shape

from .layout import find_source
from .paths import SPLIT_WORDS
from .problems import Problems
from .samples import Dataset, Sample


class MissingSplit(UserError):
    """The dataset has no split of that name."""


def load_dataset(path: str | Path, split: str = "train") -> Dataset:
    """Every image of a split, "train", "val" or "test", from a dataset's folder or its `data.yaml`.

    A mistake in the labels is a ValueError that names the file. An image's pixels are first read when it is indexed.
    """
    problems = Problems()
    return load_split(find_source(path, problems), split, problems)


def load_split(source: Source, split: str, problems: Problems) -> Dataset:
    """`load_dataset` for a dataset that is already found, with the problems that finding it met."""
    name = SPLIT_WORDS.get(split)
    if name is None:
        raise UserError(f"a split is train, val or test, not {split!r}")
    if name not in source.splits:
        problems.settle()
        raise MissingSplit(f"{source.root}: it has no {name} split, only {', '.join(source.splits)}")
    dataset = read_split(source, name, problems)
    problems.settle()
    return dataset


def read_split(source: Source, split: str, problems: Problems) -> Dataset:
    """The images of a split whose header and label file can be read. `problems` hears of the others."""
    position = {name: index for index, name in enumerate(source.classes)}
    samples, unlabelled = [], []
    for image in source.splits[split]:
        labels = None
        with problems.catching():
            labels = source.read(image, problems)
            if labels is None:
                unlabelled.append(image)
        with problems.catching():
            shape = image_shape(image)
            boxes = pixel_boxes(labels, image, shape, problems) if labels else []
            crowds = []
            if labels and labels.crowds:
                crowds = pixel_boxes(replace(labels, boxes=list(labels.crowds)), image, shape, problems)
                problems.warn("crowd regions, neither taught nor scored", labels.file, len(crowds))
            if labels and (unknown := sorted({box.name for box in boxes} - position.keys())):
                raise UserError(f"{labels.file}: {unknown} are not among the dataset's classes, {source.classes}")
            samples.append(Sample(image, shape, *_tensors(boxes, position), *_tensors(crowds, position)))

    if len(unlabelled) == len(source.splits[split]):
        problems.error(f"{unlabelled[0].parent}: no labels found for any image of the {split} split")
    else:
        for image in unlabelled:
            problems.warn("images without a label file, taken to show no object", image)
    return Dataset(samples, source.classes, source.root)


def _tensors(boxes: list[Box], position: dict[str, int]) -> tuple[Tensor, Tensor]:
    corners = np.array([box[1:] for box in boxes], dtype=np.float32).reshape(-1, 4)
    labels = np.array([position[box.name] for box in boxes], dtype=np.int64)
    return torch.from_numpy(corners), torch.from_numpy(labels)
