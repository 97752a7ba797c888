"""`boltnet predict`."""

import csv
from collections import Counter
from contextlib import suppress
from itertools import tee
from pathlib import Path

from tqdm import tqdm

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import as_text, replacing
from yolo_lite.workflow.common.images import stack_shape
from yolo_lite.workflow.common.onnx.runtimes import is_onnx
from yolo_lite.workflow.common.sources import Sources
from yolo_lite.workflow.common.video import is_video

from .classifier import Classifier
from .explain import backdrop, overlay
from .pixels import frame


def predict(weights: Path, source: list[str], /, out: Path, explain: bool = False, device: str | None = None) -> None:
    """Classify images, and write predictions.csv with a row for each.

    Args:
        weights: The classifier, as .safetensors or as an exported .onnx.
        source: Images, videos, folders or glob patterns.
        out: A new folder for the results.
        explain: Also draw each image with a Grad-CAM overlay of the evidence for its class.
        device: The device to classify on, such as cpu or cuda:1.
    """
    if explain and is_onnx(weights):
        raise UserError(f"--explain needs gradients, which {weights} cannot give; use the .safetensors file")
    classifier, sources = Classifier.load(weights, device), Sources(source)
    sources.check_output(out)
    out.mkdir(parents=True, exist_ok=True)
    counts = classify_sources(classifier, sources, out, explain)
    print(f"{out / 'predictions.csv'}: " + ", ".join(f"{counts[name]} {name}" for name in classifier.classes))
    sources.raise_failures()


def classify_sources(classifier: Classifier, sources: Sources, out: Path, explain: bool) -> Counter[str]:
    """Write each result as it comes, so that memory stays constant. Returns how many there were of each class."""
    # Images are shrunk before a batch is gathered: a batch of whole photos might not fit in memory.
    shrunk = (
        (item._replace(image=frame(item.image, classifier.size)), backdrop(item.image) if explain else None)
        for item in tqdm(iter(sources), "classifying", unit="image", leave=False, disable=None)
    )
    for_network, for_rows = tee(shrunk)
    every_scores = classifier.scores(item.image for item, _ in for_network)
    counts: Counter[str] = Counter()
    timed, paged = any(map(is_video, sources.files)), any(has_pages(sources.root / file) for file in sources.files)
    with (out / "predictions.csv").open("w", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        table = csv.writer(file)
        columns = ["file", *["time"] * timed, *["frame"] * paged, "label", "score"]
        table.writerow([*columns, *(f"p({name})" for name in classifier.classes)])
        for scores, (item, picture) in zip(every_scores, for_rows):
            name = classifier.classes[int(scores.argmax())]
            counts[name] += 1
            probabilities = [f"{value:.4f}" for value in (scores.max().item(), *scores.tolist())]
            place = [*[item.time] * timed, *[item.number] * paged]
            table.writerow([as_text(item.file), *place, as_text(name), *probabilities])
            if picture is not None:
                path = out / "explained" / (item.file + ("" if item.number is None else f".{item.number:06}") + ".jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path, sync=False) as whole:
                    overlay(classifier, item.image, scores, picture).save(whole, "JPEG", quality=90)
    return counts


def has_pages(file: Path) -> bool:
    with suppress(UserError, OSError):  # a file that cannot be read is reported when its turn comes
        return not is_video(file) and stack_shape(file)[0] > 1
    return False
