"""The one dataset type, for the detector and for BoltNet."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import read_image


@dataclass(frozen=True, eq=False)
class Sample:
    """An image file and its objects."""

    path: Path
    shape: tuple[int, int]  # the upright image's (height, width)
    boxes: Tensor  # float32 (n, 4): x1, y1, x2, y2 in the upright image's pixels
    labels: Tensor  # int64 (n,): indices into the dataset's classes
    # Regions of many unboxed objects, which are neither taught nor scored.
    crowd_boxes: Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    crowd_labels: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int64))

    @property
    def truth(self) -> dict[str, Tensor]:
        """As `score_detections` takes it."""
        return {name: getattr(self, name) for name in ("boxes", "labels", "crowd_boxes", "crowd_labels")}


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

    @property
    def paths(self) -> list[Path]:
        return [sample.path for sample in self.samples]

    @property
    def has_boxes(self) -> bool:
        return any(len(sample.labels) for sample in self.samples)

    def only(self, images: Container[Path]) -> Dataset:
        return replace(self, samples=[sample for sample in self.samples if sample.path in images])

    def joined(self, other: Dataset) -> Dataset:
        """These images, and then those of `other` that are not among them."""
        return replace(self, samples=list({sample.path: sample for sample in self.samples + other.samples}.values()))

    def with_classes(self, names: Sequence[str]) -> Dataset:
        """The same images with their labels renumbered to a model's classes, matched by name.

        A class that the model lacks is refused, unless no box here belongs to it.
        """
        position = {name: index for index, name in enumerate(names)}
        used = {label for sample in self.samples for label in sample.labels.tolist()}
        if unknown := [self.classes[label] for label in sorted(used) if self.classes[label] not in position]:
            raise UserError(f"{self.root}: the model does not have the classes {unknown}; it has {list(names)}")
        renumbered = torch.tensor([position.get(name, -1) for name in self.classes], dtype=torch.int64)
        samples = [
            replace(s, labels=renumbered[s.labels], crowd_labels=renumbered[s.crowd_labels]) for s in self.samples
        ]
        return Dataset(samples, list(names), self.root)
