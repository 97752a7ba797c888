"""`yolo-lite demo`: the whole method on synthetic track scenes, with nothing to download."""

import logging
from dataclasses import replace
from pathlib import Path

from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.data.synthetic import CLASSES, write_dataset
from yolo_lite.workflow.common.drawing import contact_sheet, draw_boxes
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.files import free_name, refuse_used
from yolo_lite.workflow.inference.detector import Detector
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.training.distillation import RECIPES, distill

log = logging.getLogger(__name__)


def demo(out: Path | None = None, scenes: int = 400, epochs: int = 10, device: str | None = None) -> None:
    """Draw synthetic track scenes, train the teacher, distil the student, and show what both have learnt.

    Args:
        out: A new folder. By default the first free one of runs/demo, runs/demo-2 and so on.
        scenes: How many scenes to train on. A sixth as many are drawn for validation, and again for testing.
        epochs: For each of the teacher and the student.
        device: cpu, cuda or cuda:N. By default the GPU if there is one.
    """
    config = replace(RECIPES["default"], size=128, epochs=epochs, validations=5, device=device)
    if scenes < 6:
        raise UserError(f"scenes must be at least 6, not {scenes}")
    out = out or free_name(Path("runs/demo"))
    refuse_used(out)
    log.info("Drawing synthetic track scenes in %s", out / "data")
    write_dataset(out / "data", scenes, scenes // 6, scenes // 6, size=256)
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
    contact_sheet(pictures, cell=256).save(out / "demo.jpg", quality=90)
    print(f"\nThe student's detections are in {out / 'demo.jpg'}")
