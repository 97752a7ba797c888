"""Photos and video frames without labels, for a teacher to answer on."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from PIL import Image

from yolo_lite.workflow.common.data.samples import Sample
from yolo_lite.workflow.common.data.splits import Splits
from yolo_lite.workflow.common.sources import Sources
from yolo_lite.workflow.common.weights import ModelCard
from yolo_lite.workflow.inference.fitting import Shape, fit

log = logging.getLogger(__name__)

MAX_IMAGES, MAX_BYTES = 5000, 4e9  # of those that are kept, decoded. Beyond either, they are thinned out evenly.


@contextmanager
def unlabelled_samples(
    patterns: Sequence[str], splits: Splits, card: ModelCard, folder: Path
) -> Iterator[list[Sample]]:
    """Samples without boxes, none of them a held-out photo. Frames of videos are files in `folder` within the block."""
    if not patterns:
        yield []
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        labelled = {sample.path for sample in splits.train.samples}
        found, searched = spread(Sources(patterns), labelled, card, Path(scratch))
        kept = splits.not_held_out(list(found))
        copies = len(found) - len(kept)
        log.info(
            "Without labels: %d of %d images train, and %d stay out as copies of held-out photos",
            len(kept),
            searched,
            copies,
        )
        yield [Sample(path, found[path], torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64)) for path in kept]


def spread(sources: Sources, labelled: set[Path], card: ModelCard, scratch: Path) -> tuple[dict[Path, Shape], int]:
    """Every 2^k-th image, for the least k within the limits, with its original shape; and how many there were."""
    kept: list[tuple[Path, Shape, int]] = []
    every, count = 1, 0
    for frame in (frame for frame in sources if sources.root / frame.file not in labelled):
        if count % every == 0:
            image, shape = fit(frame.image, card)
            path = sources.root / frame.file if frame.number is None else scratch / f"{count:09}.jpg"
            if frame.number is not None:
                Image.fromarray(image.permute(1, 2, 0).numpy()).save(path, quality=95)
            kept.append((path, shape, image.numel()))
            if len(kept) > MAX_IMAGES or sum(size for *_, size in kept) > MAX_BYTES:
                for dropped, *_ in kept[1::2]:
                    if dropped.parent == scratch:
                        dropped.unlink()
                kept, every = kept[::2], 2 * every
        count += 1
    sources.raise_failures()
    return {path: shape for path, shape, _ in kept}, count
