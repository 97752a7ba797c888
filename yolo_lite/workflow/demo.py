"""`yolo-lite demo`: the whole method on synthetic track scenes, with nothing to download."""

import json
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from yolo_lite.workflow.common.arrays import as_image
from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.data.synthetic import CLASSES, camera_path, draw_track, write_dataset
from yolo_lite.workflow.common.drawing import contact_sheet, draw_boxes
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import free_name, refuse_used
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.inference.predict import predict
from yolo_lite.workflow.training.commands import distill
from yolo_lite.workflow.training.config import DISTIL_RECIPES

log = logging.getLogger(__name__)

SIDE = 256  # of a scene, and of a frame of the pass
LENGTH = 6  # of the inspected track, in scenes


def demo(out: Path | None = None, scenes: int = 400, epochs: int = 10, device: str | None = None) -> None:
    """Draw synthetic track scenes, train the teacher, distil the student, and inspect a stretch of track with it.

    Args:
        out: A new folder. By default the first free one of runs/demo, runs/demo-2 and so on.
        scenes: How many scenes to train on. A sixth as many are drawn for validation, and again for testing.
        epochs: For each of the teacher and the student.
        device: cpu, cuda or cuda:N. By default the GPU if there is one.
    """
    config = replace(DISTIL_RECIPES["default"], size=128, epochs=epochs, validations=5, device=device)
    if scenes < 6:
        raise UserError(f"scenes must be at least 6, not {scenes}")
    out = out or free_name(Path("runs/demo"))
    refuse_used(out)
    log.info("Drawing synthetic track scenes in %s", out / "data")
    write_dataset(out / "data", scenes, scenes // 6, scenes // 6, size=SIDE)
    distill(out / "data", out, config)

    test = load_dataset(out / "data", "test")
    print(f"\nOn {len(test)} synthetic test scenes, with AP@50 for each state:")
    print(f"{'':20}", *(f"{name:>9}" for name in ["mAP@50", "mAP@50-95", *CLASSES]))
    for stage in ("teacher", "student"):
        detector = Detector.load(out / stage / "best.safetensors", device)
        scores = evaluate(detector, test)
        values = [scores.map50, scores.map50_95, *scores.class_ap[:, 0].tolist()]
        print(f"{stage} {detector.card.model:12}", *(f"{value:9.3f}" for value in values))

    images = [test[index][0] for index in range(min(8, len(test)))]
    found = detector(images, conf=0.5)
    pictures = [draw_boxes(x, f["boxes"], f["labels"], CLASSES, f["scores"]) for x, f in zip(images, found)]
    contact_sheet(pictures, cell=SIDE).save(out / "demo.jpg", quality=90)
    print(f"\nThe student's detections are in {out / 'demo.jpg'}")
    inspect_track(out, device)


def inspect_track(out: Path, device: str | None) -> None:
    """Film a pass along new track, have the student list its fasteners, and draw them on the whole stretch."""
    track, _, states = draw_track(np.random.default_rng(1), SIDE, LENGTH, shares=[0.55, 0.15, 0.15, 0.15])
    path = camera_path(track.height - SIDE, step=SIDE / 10, stop=5, back=SIDE)
    (out / "pass").mkdir()
    for number, top in enumerate(path):
        track.crop((0, top, SIDE, top + SIDE)).save(out / "pass" / f"{number:03}.jpg", quality=92)
    truth = ", ".join(f"{count} {CLASSES[label]}" for label, count in Counter(states.tolist()).most_common())
    print(f"\nA pass along synthetic track with {len(states)} fasteners ({truth}), with a stop and a reversal:")
    predict(out / "student/best.safetensors", [str(out / "pass")], out=out / "inspection", sequence=True, device=device)

    findings = json.loads((out / "inspection/findings.json").read_bytes())
    # The picture shows the track from left to right, so x and y change places.
    picture = as_image(track.transpose(Image.Transpose.TRANSPOSE))
    boxes = torch.tensor([row["box"] for row in findings]).view(-1, 4)[:, [1, 0, 3, 2]]
    boxes[:, ::2] += torch.tensor([path[row["frame"]] for row in findings])[:, None]
    labels = torch.tensor([CLASSES.index(row["label"]) for row in findings])
    draw_boxes(picture, boxes, labels, CLASSES).save(out / "pass.jpg", quality=90)
    print(f"The findings are drawn on the whole stretch in {out / 'pass.jpg'}")
