"""Scoring either side's weights on a test split, with pycocotools."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sides import load_peer, sliced_peer

from yolo_lite import Detector, load_dataset

Box = tuple[str, int, list[float], float]  # file name, class, corners, score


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

    def sliced(self, weights: Path) -> tuple[float, float]:
        """The peer with SAHI."""
        predict = sliced_peer(weights, self.size, conf=0.001)
        found = [
            (path.name, o.category.id, o.bbox.to_xyxy(), o.score.value) for path in self.paths for o in predict(path)
        ]
        return self.coco(found)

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
