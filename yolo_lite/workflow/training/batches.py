"""A dataset decoded once, and the batches of fixed shape that are drawn from it. This is all that the host does."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolo_lite.assigner import Targets
from yolo_lite.workflow.common.data.samples import Dataset
from yolo_lite.workflow.common.images import fit_shape
from yolo_lite.workflow.common.learning.image_store import store_images
from yolo_lite.workflow.common.threads import map_ahead
from yolo_lite.workflow.inference.fitting import PAD, Fitted, fit

from .augment import DRAWS, Batch


class DecodedImages:
    """A dataset's N images with their longer side at `size`, on the smallest rectangle (H, W) that holds them all."""

    def __init__(self, dataset: Dataset, size: int, folder: Path) -> None:
        self.samples = samples = dataset.samples
        self.shapes = [fit_shape(*sample.shape, size) for sample in samples]
        height, width = (max(32 * math.ceil(max(sides) / 32), 64) for sides in zip(*self.shapes))
        images = map_ahead(lambda sample: fit(sample.path, size).image, samples)
        self.pixels = store_images(images, len(samples), (height, width), folder, PAD)

        # All boxes in one list, in stored pixels: image i has rows starts[i] to starts[i + 1].
        scales = [torch.tensor([w / s.shape[1], h / s.shape[0]] * 2) for s, (h, w) in zip(samples, self.shapes)]
        self.boxes = torch.cat([*(s.boxes * scale for s, scale in zip(samples, scales)), torch.tensor([[0, 0, 1, 1]])])
        self.labels = torch.cat([*(s.labels for s in samples), torch.tensor([0])])  # the last row is for padding
        self.starts = np.cumsum([0, *(len(s.labels) for s in samples)])

    def __len__(self) -> int:
        return len(self.samples)

    def fitted(self) -> Iterator[Fitted]:
        """The images as prediction would read them."""
        for pixels, (height, width), sample in zip(self.pixels, self.shapes, self.samples):
            yield Fitted(pixels[:height, :width].permute(2, 0, 1), sample.shape)

    def move_if_it_fits(self, device: torch.device) -> None:
        """Keep the pixels on a GPU if they take under a quarter of its free memory. Otherwise batches are uploaded."""
        if device.type == "cuda" and self.pixels.numel() < torch.cuda.mem_get_info(device)[0] / 4:
            self.pixels = self.pixels.to(device)

    def plan(self, batch: int, mosaic: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """An epoch: the images of each step's tiles (steps, batch, n, n), and random numbers (steps, batch, DRAWS).

        Every image comes once in each place of the canvas. The last batch is filled up from the start.
        """
        steps, n = math.ceil(len(self) / batch), 2 if mosaic else 1
        orders = [np.resize(rng.permutation(len(self)), steps * batch) for _ in range(n * n)]
        tiles = np.stack(orders, axis=-1).reshape(steps, batch, n, n)
        return tiles, rng.uniform(-1, 1, (steps, batch, DRAWS)).astype(np.float32)

    def batch(self, tiles: np.ndarray, draws: np.ndarray, device: torch.device) -> Batch:
        """One step of a plan, on `device`."""
        images = tiles.flatten()
        rows = np.concatenate([np.arange(self.starts[i], self.starts[i + 1]) for i in images])
        owners = np.repeat(np.arange(len(images)), self.starts[images + 1] - self.starts[images])
        padding = (0, padded_count(len(rows)) - len(rows))
        rows, owners = np.pad(rows, padding, constant_values=-1), np.pad(owners, padding)

        pixels = self.pixels.index_select(0, upload(images, self.pixels.device)).unflatten(0, tiles.shape)
        targets = Targets(*(upload(x, device) for x in (self.boxes[rows], self.labels[rows], owners, rows >= 0)))
        return Batch(upload(pixels, device), upload(draws, device), targets)


def padded_count(boxes: int) -> int:
    """32, 64, 128 and so on: few enough counts to capture or compile the step once for each."""
    return max(32, 1 << (boxes - 1).bit_length())


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """To `device`, without waiting for it."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
