"""From a photo to a network's input. Training, evaluation and prediction all go this way."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from yolo_lite.workflow.common.data.samples import Sample
from yolo_lite.workflow.common.images import read_image, resize
from yolo_lite.workflow.common.learning.image_store import store_images
from yolo_lite.workflow.common.threads import map_ahead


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


def load_frames(photos: Sequence[Sample], size: int, folder: Path) -> tuple[Tensor, Tensor]:
    """Every example of the photos as uint8 frames (N, F, F, 3), kept on disk in `folder`, and their labels (N,)."""
    labels = torch.cat([photo.labels for photo in photos])
    return store_images(stream_frames(photos, size), len(labels), (frame_side(size),) * 2, folder), labels


def stream_frames(photos: Iterable[Sample], size: int) -> Iterator[Tensor]:
    """A uint8 frame (3, F, F) for each label of each photo, decoded on several threads."""

    def frames(photo: Sample) -> list[Tensor]:
        return [frame(part, size) for part in crop_boxes(read_image(photo.path), photo.boxes)]

    return chain.from_iterable(map_ahead(frames, photos))
