"""A dataset's photos, decoded once at the model's scale, from which tiles of one shape are cut."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_lite.workflow.common.data.samples import Sample
from yolo_lite.workflow.common.images import read_image, resize
from yolo_lite.workflow.common.learning.image_store import store_pixels
from yolo_lite.workflow.common.threads import map_ahead
from yolo_lite.workflow.common.weights import ModelCard
from yolo_lite.workflow.inference.bands import HANDOVER
from yolo_lite.workflow.inference.fitting import PAD, Fitted, padded, same_view, scaled_shape

UNKNOWN = -1  # the label of a region in which nothing is known: a crowd, or a photo without labels


class Photos:
    """N stored images: the `labelled` samples, overviews of those with objects larger than a window, then `unlabelled`.

    A tile is a window or, for a model without windows, the smallest rectangle that holds each photo whole.
    """

    def __init__(
        self, labelled: Sequence[Sample], card: ModelCard, folder: Path, unlabelled: Sequence[Sample] = ()
    ) -> None:
        self.samples, self.window = labelled, card.window

        def scale(sample: Sample) -> float:
            return same_view(card, sample.shape)

        large = [s for s in labelled if card.overview and (longer_sides(s.boxes) * scale(s) > card.window).any()]
        views = [*((s, 1.0) for s in labelled), *((s, card.overview) for s in large), *((s, 1.0) for s in unlabelled)]
        self.labelled = len(labelled) + len(large)
        self.shapes = np.array([scaled_shape(scaled_shape(s.shape, scale(s)), zoom) for s, zoom in views])  # (N, 2)
        height, width = (
            max(padded(int(side)), 64) for side in self.shapes.max(axis=0).clip(max=card.window or card.size)
        )
        self.tile = height, width

        # Each is padded to a tile at least, and they lie end to end: image i starts at offsets[i].
        self.stored = np.maximum(self.shapes, self.tile)
        self.offsets = np.cumsum([0, *(3 * self.stored.prod(axis=1))])
        images = map_ahead(lambda i: resize(read_image(views[i][0].path), *self.shapes[i]), range(len(views)))
        self.pixels = store_pixels((pad_to(image, *shape) for image, shape in zip(images, self.stored)), folder)

        # All boxes in one list, in stored pixels: image i has rows starts[i] to starts[i + 1].
        rows = [self.rows(index, *view) for index, view in enumerate(views)]
        self.boxes, self.labels = (np.concatenate(parts) for parts in zip(*rows))
        self.starts = np.cumsum([0, *(len(labels) for _, labels in rows)])

    def rows(self, index: int, sample: Sample, zoom: float) -> tuple[np.ndarray, np.ndarray]:
        """A stored image's boxes and labels. A window learns the objects that fit it, and an overview the others."""
        (height, width), scale = self.shapes[index], np.tile(self.shapes[index] / sample.shape, 2)[::-1]
        boxes, labels, unknown = sample.boxes.numpy() * scale, sample.labels.numpy(), sample.crowd_boxes.numpy() * scale
        if index >= self.labelled:
            unknown = np.array([[0, 0, width, height]])
        elif zoom < 1:
            labels = np.where(longer_sides(boxes) < HANDOVER / 2 * self.window * zoom, UNKNOWN, labels)
        elif self.labelled > len(self.samples):
            boxes, labels = (x[longer_sides(boxes) <= self.window] for x in (boxes, labels))
        labels = np.pad(labels, (0, len(unknown)), constant_values=UNKNOWN)
        return np.concatenate([boxes, unknown]).astype(np.float32), labels

    def __len__(self) -> int:
        return len(self.shapes)

    def fitted(self) -> Iterator[Fitted]:
        """The labelled photos, whole, as prediction would read them."""
        for index, sample in enumerate(self.samples):
            pixels = self.pixels[self.offsets[index] : self.offsets[index + 1]].view(3, *self.stored[index])
            yield Fitted(pixels[:, : self.shapes[index, 0], : self.shapes[index, 1]], sample.shape)

    def cut(self, places: np.ndarray) -> Tensor:
        """(T, 3) rows of an image and a top left corner (x, y) -> uint8 (T, 3, H, W), where the pixels are kept."""
        (images, x, y), (height, width) = places.T, self.tile
        stored_height, stored_width = self.stored[images].T[:, :, None, None]  # each (T, 1, 1)
        rows = np.arange(3)[:, None] * stored_height + y[:, None, None] + np.arange(height)  # (T, 3, H)
        starts = (self.offsets[images] + x)[:, None, None] + rows * stored_width
        lines = self.pixels.unfold(0, width, 1)  # a view with a row for every place where a tile's line may start
        return lines.index_select(0, upload(starts.ravel(), lines.device)).view(-1, 3, height, width)

    def move_if_it_fits(self, device: torch.device) -> None:
        """Keep the pixels on a GPU if they take under a quarter of its free memory. Otherwise batches are uploaded."""
        if device.type == "cuda" and self.pixels.numel() < torch.cuda.mem_get_info(device)[0] / 4:
            self.pixels = self.pixels.to(device)


def pad_to(image: Tensor, height: int, width: int) -> Tensor:
    return F.pad(image, (0, width - image.shape[2], 0, height - image.shape[1]), value=PAD)


def longer_sides(boxes: np.ndarray | Tensor) -> np.ndarray:
    return np.asarray(boxes[:, 2:] - boxes[:, :2]).max(axis=1)


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """To `device`, without waiting for it."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
