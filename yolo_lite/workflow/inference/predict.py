"""`yolo-lite predict`: read, detect and write, all three at once and a batch at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from yolo_lite.workflow.common.sources import Frame, Sources
from yolo_lite.workflow.common.threads import map_ahead
from yolo_lite.workflow.common.video import is_video

from .detector import CONF, Detections, Detector, check_conf
from .fitting import fit
from .outputs import Outputs, check_label_names
from .tiles import detect_tiled, tile_side

HELD_PIXELS = 10_000_000  # a batch of large photos is cut short here, since each waits in memory to be drawn on


def predict(
    weights: Path,
    source: list[str],
    /,
    out: Path,
    conf: float = CONF,
    tile: bool = False,
    tile_size: int | None = None,
    labels: bool = False,
    no_pictures: bool = False,
    device: str | None = None,
) -> None:
    """Detect objects. Writes detections.json, detections.csv, report.html and pictures with the boxes drawn.

    Args:
        weights: A .safetensors file, or an exported .onnx.
        source: Images, videos, folders or glob patterns.
        out: A new or empty folder.
        conf: The lowest score to keep.
        tile: Search large images in overlapping tiles, instead of shrinking them to the model's size.
        tile_size: A tile's side in pixels. Implies --tile. By default that of the photos the model was trained on.
        labels: Also write YOLO label files, to correct in a labelling tool.
        no_pictures: Leave out the pictures.
        device: Such as cpu, cuda:1, or openvino for an .onnx file. By default the GPU, if there is one.
    """
    check_conf(conf)
    sources = Sources(source)
    sources.check_output(out)
    if labels:
        check_label_names(sources.files)
    detector = Detector.load(weights, device)
    total = None if any(map(is_video, sources.files)) else len(sources.files)
    frames: Iterable[Frame] = tqdm(sources, total=total, unit="image", leave=False, disable=None)
    results: Iterable[tuple[Frame, Detections]]
    if tile or tile_size is not None:
        side = tile_side(detector, tile_size)
        results = ((frame, detect_tiled(detector, frame.image, side, conf)) for frame in frames)
    else:
        results = detect_frames(detector, frames, conf)

    outputs = Outputs(out, detector.classes, pictures=not no_pictures, labels=labels)
    with logging_redirect_tqdm(), outputs.open(weights.name, conf, sources.failures):
        for findings in map_ahead(lambda result: outputs.render(*result), results):
            outputs.record(findings)
    print(f"{outputs.findings} detections in {outputs.frames} images. Open {out / 'report.html'}")
    sources.raise_failures()


def detect_frames(detector: Detector, frames: Iterable[Frame], conf: float) -> Iterator[tuple[Frame, Detections]]:
    for batch in batches(frames, detector.batch):
        yield from zip(batch, detector.detect((fit(frame.image, detector.size) for frame in batch), conf))


def batches(frames: Iterable[Frame], most: int) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    for frame in frames:
        batch.append(frame)
        if len(batch) == most or sum(held.image[0].numel() for held in batch) > HELD_PIXELS:
            yield batch
            batch = []
    yield batch
