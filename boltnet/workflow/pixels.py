"""From a photo to a network's input. Training, evaluation and prediction all go this way."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.images import read_image, resize
from yolo_lite.workflow.common.learning.image_store import store_images
from yolo_lite.workflow.common.threads import map_ahead

from .photos import Photo


def crop_boxes(image: Tensor, boxes: Tensor) -> list[Tensor]:
    """The parts of a (3, H, W) image that (n, 4) corner boxes in pixels touch, each at least one pixel."""
    last = torch.tensor([image.shape[2], image.shape[1]]) - 1  # (x, y)
    start = boxes[:, :2].cpu().floor().long().clamp(min=0).minimum(last)
    end = boxes[:, 2:].cpu().ceil().long().maximum(start + 1)
    return [image[:, y1:y2, x1:x2] for (x1, y1), (x2, y2) in zip(start.tolist(), end.tolist())]


def frame_side(size: int) -> int:
    """The side that an image is resized to before its centre is cropped: the paper's 256 for 224, in proportion."""
    return size + 2 * round(size / 14)


def frame(image: Tensor, size: int) -> Tensor:
    """uint8 (3, H, W) squeezed to the square (3, F, F) from which an input of `size` is cropped."""
    return resize(image, frame_side(size), frame_side(size))


def to_input(frames: Tensor, size: int) -> Tensor:
    """The centres of uint8 frames (N, F, F, 3) as float (N, 3, size, size) in 0..1."""
    margin = (frames.shape[1] - size) // 2
    return frames[:, margin:-margin, margin:-margin].permute(0, 3, 1, 2) / 255


def load_frames(photos: Sequence[Photo], size: int, folder: Path) -> tuple[Tensor, Tensor]:
    """Every example of the photos as uint8 frames (N, F, F, 3), kept on disk in `folder`, and their labels (N,)."""
    labels = torch.tensor([label for photo in photos for label in photo.labels])
    return store_images(stream_frames(photos, size), len(labels), (frame_side(size),) * 2, folder), labels


def stream_frames(photos: Iterable[Photo], size: int) -> Iterator[Tensor]:
    """A uint8 frame (3, F, F) for each label of each photo, decoded on several threads."""
    return chain.from_iterable(map_ahead(lambda photo: read_frames(photo, size), photos))


def read_frames(photo: Photo, size: int) -> list[Tensor]:
    image = read_image(photo.path)
    return [frame(part, size) for part in ([image] if photo.boxes is None else crop_boxes(image, photo.boxes))]


def channel_statistics(frames: Tensor, size: int) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation in the inputs that `frames` give, for Eq. 6."""
    moments = torch.zeros(2, 3, dtype=torch.float64)
    for batch in frames.split(32):
        pixels = to_input(batch, size).contiguous()
        moments += torch.stack([pixels.mean(dim=(2, 3)), pixels.square().mean(dim=(2, 3))]).sum(dim=1)
    mean, square = moments / len(frames)
    deviation = (square - mean**2).clamp(min=1 / 255**2).sqrt()  # one level at least, even if a channel is flat
    return mean.tolist(), deviation.tolist()
