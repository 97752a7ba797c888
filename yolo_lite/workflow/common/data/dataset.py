"""`load_dataset`: one split of a YOLO, COCO or Pascal VOC dataset, read as it lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolo_lite.workflow.common.data.labels import Box, Source, pixel_boxes
from yolo_lite.workflow.common.data.layout import find_source
from yolo_lite.workflow.common.data.paths import SPLIT_WORDS
from yolo_lite.workflow.common.data.problems import Problems
from yolo_lite.workflow.common.images import image_shape, read_image


class MissingSplit(ValueError):
    """The dataset has no split of that name."""


@dataclass(frozen=True, eq=False)
class Sample:
    """An image file and its objects."""

    path: Path
    shape: tuple[int, int]  # the upright image's (height, width)
    boxes: Tensor  # float32 (n, 4): x1, y1, x2, y2 in the upright image's pixels
    labels: Tensor  # int64 (n,): indices into the dataset's classes


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(torch.utils.data.Dataset):
    """One split. Labels are held in memory, and an image is read each time that it is asked for."""

    samples: list[Sample]  # sorted by file name
    classes: list[str]  # the same for every split
    root: Path  # the dataset's folder

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        """uint8 RGB (3, H, W), and {"boxes": (n, 4) corners in pixels, "labels": int64 (n,)}."""
        sample = self.samples[index]
        return read_image(sample.path), {"boxes": sample.boxes.clone(), "labels": sample.labels.clone()}

    def __repr__(self) -> str:
        return f"Dataset({len(self)} images of {self.root}, classes {self.classes})"

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """The same images with their labels renumbered to a model's classes, matched by name.

        A class that the model lacks is refused, unless no box here belongs to it.
        """
        position = {name: index for index, name in enumerate(names)}
        used = {label for sample in self.samples for label in sample.labels.tolist()}
        if unknown := [self.classes[label] for label in sorted(used) if self.classes[label] not in position]:
            raise ValueError(f"{self.root}: the model does not have the classes {unknown}; it has {list(names)}")
        renumbered = torch.tensor([position.get(name, -1) for name in self.classes], dtype=torch.int64)
        samples = [replace(sample, labels=renumbered[sample.labels]) for sample in self.samples]
        return Dataset(samples, list(names), self.root)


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
        raise ValueError(f"a split is train, val or test, not {split!r}")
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
            if labels and (unknown := sorted({box.name for box in boxes} - position.keys())):
                raise ValueError(f"{labels.file}: {unknown} are not among the dataset's classes, {source.classes}")
            samples.append(_sample(image, shape, boxes, position))

    if len(unlabelled) == len(source.splits[split]):
        problems.error(f"{unlabelled[0].parent}: no labels found for any image of the {split} split")
    else:
        for image in unlabelled:
            problems.warn("images without a label file, taken to show no object", image)
    return Dataset(samples, source.classes, source.root)


def _sample(image: Path, shape: tuple[int, int], boxes: list[Box], position: dict[str, int]) -> Sample:
    corners = np.array([box[1:] for box in boxes], dtype=np.float32).reshape(-1, 4)
    labels = np.array([position[box.name] for box in boxes], dtype=np.int64)
    return Sample(image, shape, torch.from_numpy(corners), torch.from_numpy(labels))
