"""Test mAP@50-95 against wall time: Ultralytics' YOLOv8n and ours from scratch, on the same data, size and cores.

    python benchmarks/time_to_accuracy.py DATA --out DIR --epochs 30 --shorter 4 6 8

DATA is a YOLO dataset's folder with a test split. Each time is that of a whole process, and pycocotools scores both
sides. Our learning rate follows the length of the run, so each of our points is a finished run of its own.
"""

import contextlib
import csv
import io
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import tyro
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sides import describe, load_peer, train_ours, train_peer

from yolo_lite import Detector, load_dataset
from yolo_lite.workflow.common.files import write_csv
from yolo_lite.workflow.common.plots import figure

# The best on validation data of AdamW at 0.001 and 0.003 and MuSGD at 0.01 and 0.03, all updating on every batch.
TUNED = {"optimizer": "MuSGD", "lr0": 0.01, "momentum": 0.9, "nbs": 16, "warmup_epochs": 1, "cache": "ram"}

Box = tuple[str, int, list[float], float]  # file name, class, corners, score


class Point(NamedTuple):
    side: str
    epochs: int
    seconds: float
    map50: float
    map50_95: float


class Judge:
    """Scores either side's weights on the test split."""

    def __init__(self, data: Path, size: int, device: str) -> None:
        self.data, self.size, self.device, self.test = data, size, device, load_dataset(data, "test")
        self.paths = [sample.path for sample in self.test.samples]

    def ours(self, weights: Path) -> tuple[float, float]:
        found = Detector.load(weights, self.device)(self.paths, conf=0.001)
        return self.coco(
            [b for path, f in zip(self.paths, found) for b in rows(path, f["labels"], f["boxes"], f["scores"])]
        )

    def peer(self, weights: Path) -> tuple[float, float]:
        """Its `val` and its `predict` pad and suppress differently. It gets the better score."""
        options = {"imgsz": self.size, "device": self.device, "conf": 0.001, "verbose": False}
        results = zip(self.paths, load_peer(weights).predict(self.paths, **options))
        predicted = [b for path, r in results for b in rows(path, r.boxes.cls.long(), r.boxes.xyxy, r.boxes.conf)]
        where = {"data": self.data / "data.yaml", "split": "test", "project": weights.parent.resolve()}
        saved = load_peer(weights).val(save_json=True, plots=False, **where, **options).save_dir / "predictions.json"
        validated = []
        for entry in json.loads(saved.read_text()) if saved.exists() else []:
            x, y, w, h = entry["bbox"]
            validated.append((entry["file_name"], entry["category_id"] - 1, [x, y, x + w, y + h], entry["score"]))
        return max(self.coco(predicted), self.coco(validated), key=lambda scores: scores[1])

    def coco(self, found: list[Box]) -> tuple[float, float]:
        truth = [b for s in self.test.samples for b in rows(s.path, s.labels, s.boxes, s.labels * 0)]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self.as_coco(truth), self.as_coco(found), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return float(evaluation.stats[1]), float(evaluation.stats[0])

    def as_coco(self, boxes: list[Box]) -> COCO:
        ids = {path.name: index for index, path in enumerate(self.paths)}
        coco = COCO()
        coco.dataset = {
            "images": [{"id": index} for index in ids.values()],
            "categories": [{"id": label} for label in range(len(self.test.classes))],
            "annotations": [
                {"id": n, "image_id": ids[name], "category_id": label, "score": score, "iscrowd": 0}
                | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
                for n, (name, label, (x1, y1, x2, y2), score) in enumerate(boxes, start=1)
            ],
        }
        coco.createIndex()
        return coco


def rows(path: Path, *columns: Any) -> list[Box]:
    return [(path.name, *row) for row in zip(*(column.tolist() for column in columns))]


def main(
    data: Path,
    /,
    out: Path,
    epochs: int = 30,
    shorter: tuple[int, ...] = (),
    size: int = 192,
    device: str = "cpu",
    brief: bool = False,
) -> None:
    """Both sides' defaults train for --epochs, ours also for each of --shorter, and the tuned peer for half.

    --brief takes half the time, by leaving out our full-length run and the tuned peer.
    """
    copy = shutil.copytree(data, out / "data", copy_function=shutil.copyfile).resolve()
    judge, points = Judge(copy, size, device), []

    for length in sorted({*(shorter or (epochs // 6, epochs // 4)), *(() if brief else [epochs])} - {0}):
        ours = train_ours(data, out / f"ours-{length}", length, size, device)
        points.append(Point("yolo-lite", length, ours.seconds, *judge.ours(ours.weights)))

    period = max(epochs // 5, 1)
    peer = train_peer(copy, out / "peer", epochs, size, device, save_period=period)
    with (out / "peer" / "results.csv").open() as file:
        clock = [float(row["time"]) for row in csv.DictReader(file)]  # from the first epoch's start
    for index in range(period, epochs - 1, period):  # on the way, with its start-up spread evenly
        scores = judge.peer(peer.weights.with_name(f"epoch{index}.pt"))
        points.append(Point("Ultralytics", index + 1, clock[index] * peer.seconds / clock[-1], *scores))
    points.append(goal := Point("Ultralytics", epochs, peer.seconds, *judge.peer(peer.weights)))

    if not brief:
        half = max(epochs // 2, 1)
        tuned = train_peer(copy, out / "tuned", half, size, device, close_mosaic=min(half // 2, 10), **TUNED)
        points.append(Point("Ultralytics, tuned", half, tuned.seconds, *judge.peer(tuned.weights)))

    write_csv(out / "points.csv", (point._asdict() for point in points))
    plot(out / "time_to_accuracy.png", {data.name: points})
    print(describe(device))
    print("| side | epochs | seconds | times sooner | mAP@50 | mAP@50-95 |\n|---|---|---|---|---|---|")
    for p in points:
        sooner = f"{goal.seconds / p.seconds:.1f}" if p.map50_95 >= goal.map50_95 else ""
        print(f"| {p.side} | {p.epochs} | {p.seconds:.0f} | {sooner} | {100 * p.map50:.1f} | {100 * p.map50_95:.1f} |")


def plot(path: Path, panels: dict[str, list[Point]]) -> None:
    with figure(path, 5.5 * len(panels), 3.8) as drawn:
        for axes, (title, points) in zip(drawn.subplots(1, len(panels), squeeze=False)[0], panels.items()):
            for side in dict.fromkeys(point.side for point in points):
                own = [point for point in points if point.side == side]
                axes.plot([p.seconds for p in own], [100 * p.map50_95 for p in own], "o-", label=side)
            goal = [point for point in points if point.side == "Ultralytics"][-1]
            axes.axhline(100 * goal.map50_95, color="grey", linestyle=":")
            axes.set(title=title, xlabel="wall seconds", ylabel="test mAP@50-95", xlim=(0, None))
            axes.legend(loc="lower right")


if __name__ == "__main__":
    tyro.cli(main)
