"""What `predict` leaves in its folder. Everything is written as it comes, so memory does not grow with the input."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TextIO

import torch
from PIL import Image
from torch import Tensor

from yolo_lite.workflow.common.drawing import draw_boxes
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import as_text
from yolo_lite.workflow.common.sources import Frame
from yolo_lite.workflow.common.video import is_video

from .detector import Detections
from .report import Finding, Report

JPEG_SIDE = 65_500  # the longest that a JPEG can be


class Outputs:
    """Inside `with outputs.open(...)`, `render` each frame on any thread, then `record` the results in order."""

    def __init__(self, folder: Path, classes: Sequence[str], pictures: bool, labels: bool) -> None:
        self.folder, self.classes, self.pictures, self.labels = folder, classes, pictures, labels
        self.frames = self.findings = 0

    @contextmanager
    def open(self, model: str, conf: float, failures: Sequence[str]) -> Iterator[None]:
        """Even after Ctrl-C, the tables and the report are whole, with what was found until then."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.labels:
            with self.create("classes.txt") as names:
                names.writelines(f"{name}\n" for name in self.classes)
        with (
            self.create("detections.json") as self.json,
            self.create("detections.csv", "utf-8-sig") as table,  # without the mark, Excel garbles non-ASCII names
            Report(self.folder, self.classes) as self.report,
        ):
            self.csv = csv.writer(table)
            self.csv.writerow(["file", "label", "score", "x1", "y1", "x2", "y2", "frame", "time"])
            self.json.write("[")
            finished = False
            try:
                yield
                finished = True
            finally:
                self.json.write("\n]\n")
                self.report.write(model=model, conf=conf, images=self.frames, failures=failures, finished=finished)

    def render(self, frame: Frame, found: Detections) -> list[Finding]:
        """Write the frame's own files. Of a video, only frames with a detection get any."""
        boxes, scores, labels = found["boxes"], found["scores"], found["labels"]
        is_still = frame.number is None
        name = frame.file if is_still else f"{frame.file}/{frame.number:06d}.jpg"
        if self.pictures and (is_still or len(boxes)):
            self.save(draw_boxes(frame.image, boxes, labels, self.classes, scores), f"pictures/{name}")
        if self.labels and (is_still or len(boxes)):
            with self.create(f"labels/{label_name(name)}") as file:
                file.writelines(yolo_rows(boxes, labels, frame.image))
            if not is_still:  # labels are of no use without their image
                self.save(Image.fromarray(frame.image.permute(1, 2, 0).numpy()), f"images/{name}", quality=95)
        findings = []
        for box, score, label in zip(boxes.tolist(), scores.tolist(), labels.tolist()):
            crop = self.report.crop(frame.image, box, score, label)
            findings.append(Finding(frame.file, label, score, box, frame.number, frame.time, crop))
        return findings

    def record(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            # Not rounded: these are the very numbers that `eval` scores.
            row = {"file": finding.file, "label": self.classes[finding.label], "score": finding.score}
            when = {} if finding.time is None else {"frame": finding.frame, "time": round(finding.time, 3)}
            self.json.write((",\n" if self.findings else "\n") + json.dumps({**row, "box": finding.box, **when}))
            numbers = [f"{finding.score:.4f}", *(f"{value:.1f}" for value in finding.box)]
            self.csv.writerow(
                [as_text(row["file"]), as_text(row["label"]), *numbers, when.get("frame"), when.get("time")]
            )
            self.report.add(finding)
            self.findings += 1
        self.frames += 1

    def create(self, name: str, encoding: str = "utf-8") -> TextIO:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("x", encoding=encoding, errors="backslashreplace", newline="")

    def save(self, picture: Image.Image, name: str, quality: int = 85) -> None:
        kind, suffixes = ("JPEG", (".jpg", ".jpeg")) if max(picture.size) <= JPEG_SIDE else ("PNG", (".png",))
        with claim(self.folder / (name if name.lower().endswith(suffixes) else name + suffixes[0])) as file:
            picture.save(file, kind, quality=quality)


def claim(path: Path) -> BinaryIO:
    """A new file. If the name is taken, as when a.png and a.png.jpg are both drawn, it gets a number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            return path.open("xb")
        except FileExistsError:
            path = path.with_stem(f"{path.stem}-2")


def yolo_rows(boxes: Tensor, labels: Tensor, image: Tensor) -> list[str]:
    """Corners (n, 4) in pixels -> "class cx cy w h" in shares of the image's sides."""
    _, height, width = image.shape
    shares = boxes / torch.tensor([width, height] * 2)
    rows = torch.cat([(shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]], dim=1)
    return [f"{label} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for label, (x, y, w, h) in zip(labels.tolist(), rows.tolist())]


def label_name(file: str) -> str:
    return str(PurePosixPath(file).with_suffix(".txt"))


def check_label_names(files: Iterable[str]) -> None:
    owners: dict[str, str] = {}
    for file in files:
        if not is_video(file) and (other := owners.setdefault(label_name(file), file)) != file:
            raise UserError(f"{other} and {file} would share one YOLO label file; rename one, or leave out --labels")
