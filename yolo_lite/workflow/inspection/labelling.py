"""`predict --labels`: a dataset of the clean photos to correct, and the order in which that would teach the most."""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import yaml
from PIL import Image

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import write_whole
from yolo_lite.workflow.common.sources import Frame
from yolo_lite.workflow.common.video import is_video
from yolo_lite.workflow.inference.detector import Detections

from .journal import Entry
from .pictures import create, frame_name, save
from .tables import csv_table

FAINT = 0.05  # detections from this score up tell how unsure the model is


def worth(found: Detections) -> tuple[int, float]:
    """The class that a photo most likely shows (-1 for none), and how much there is to settle in it.

    A detection with the score p adds 4p(1 - p), which is 1 for a toss-up. Having no sure detection adds up to 1, since
    a model that sees nothing may have missed something new.
    """
    scores = [score for score in found["scores"].tolist() if score >= FAINT]  # surest first
    return (int(found["labels"][0]), 1 - scores[0] + sum(4 * p * (1 - p) for p in scores)) if scores else (-1, 1.0)


def ranked(lessons: Iterable[tuple[str, int, float]]) -> list[tuple[str, int, float]]:
    """(name, class, worth), the best to label first. The classes take turns, or the hardest would fill the top."""
    turns: Counter[int] = Counter()
    order = []
    for lesson in sorted(lessons, key=lambda lesson: -lesson[2]):
        turns[lesson[1]] += 1
        order.append((turns[lesson[1]], lesson))
    return [lesson for _, lesson in sorted(order, key=lambda pair: pair[0])]


def write_sample(folder: Path, root: Path, frame: Frame, entry: Entry) -> str:
    """Add a photo from below `root`, or a frame, to the dataset. Returns its name below `images`."""
    name = frame_name(frame)
    if frame.number is None:
        with (root / name).open("rb") as photo, create(folder / "images" / name) as copy:
            shutil.copyfileobj(photo, copy)
    else:
        name = save(Image.fromarray(frame.image.permute(1, 2, 0).numpy()), folder / "images", name, quality=95)
    height, width = entry.shape
    with create(folder / "labels" / label_name(name)) as file:
        for label, (x1, y1, x2, y2) in zip(entry.labels, entry.boxes):
            shares = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
            file.write(b"%d %.6f %.6f %.6f %.6f\n" % (label, *shares))
    return name


def write_index(folder: Path, classes: Sequence[str], lessons: Iterable[tuple[str, int, float]]) -> None:
    """What makes the samples a dataset, and their ranking."""
    description = {"train": "images", "names": list(classes)}
    write_whole(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False, allow_unicode=True).encode())
    write_whole(folder / "classes.txt", "".join(f"{name}\n" for name in classes).encode())  # for labelling tools
    with csv_table(folder / "ranking.csv", ["file", "likeliest", "worth"]) as add:
        for name, label, value in ranked(lessons):
            add([name, classes[label] if label >= 0 else "", f"{value:.3f}"])


def label_name(file: str) -> str:
    return str(PurePosixPath(file).with_suffix(".txt"))


def check_label_names(files: Iterable[str]) -> None:
    owners: dict[str, str] = {}
    for file in files:
        if not is_video(file) and (other := owners.setdefault(label_name(file), file)) != file:
            raise UserError(f"{other} and {file} would share one YOLO label file; rename one, or leave out --labels")
