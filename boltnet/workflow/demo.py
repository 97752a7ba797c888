"""`boltnet demo`: the whole path on synthetic fasteners, with nothing downloaded."""

import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from yolo_lite.workflow.common.data.synthetic import CLASSES, draw_scene
from yolo_lite.workflow.common.drawing import contact_sheet
from yolo_lite.workflow.common.files import free_name, refuse_used
from yolo_lite.workflow.common.images import list_images, read_image

from .config import TrainConfig
from .pixels import crop_boxes
from .predict import predict
from .training import train_command

log = logging.getLogger(__name__)

SCENES = {"train": 150, "val": 30, "test": 30}  # each shows up to four fasteners


def demo(out: Path | None = None, epochs: int = 25, device: str | None = None) -> None:
    """Draw synthetic fasteners, train `lite` on them, score it, and show with Grad-CAM what it looks at.

    Args:
        out: A new folder for the run, its images and its predictions. By default runs/boltnet-demo, numbered.
        epochs: How long to train.
        device: Such as cpu or cuda:1.
    """
    out = out or free_name(Path("runs/boltnet-demo"))
    refuse_used(out)
    with tempfile.TemporaryDirectory() as scratch:  # a run starts in an empty folder, so the images move in afterwards
        data = Path(scratch) / "data"
        write_crops(data)
        print("All images are synthetic, so the scores show that training works, not how it does on photos.")
        train_command(data, out, TrainConfig(epochs=epochs), device=device)
        shutil.move(data, out / "data")
    predict(out / "best.safetensors", [str(out / "data" / "test")], out / "predictions", explain=True, device=device)
    shown = [path for name in CLASSES for path in list_images(out / "predictions" / "explained" / name)[:6]]
    contact_sheet([Image.open(path) for path in shown], columns=6, cell=192).save(out / "grad_cam.jpg", quality=90)
    print(f"See {out / 'grad_cam.jpg'}, and curves.png and confusion.png beside it.")


def write_crops(root: Path) -> None:
    """The fasteners of synthetic track scenes, as `split/class/image.jpg`."""
    log.info("Drawing %d scenes", sum(SCENES.values()))
    rng = np.random.default_rng(0)
    for split, count in SCENES.items():
        for index in range(count):
            scene, boxes, labels = draw_scene(rng, 320)
            loose = torch.tensor(boxes + rng.uniform(5, 25, boxes.shape) * [-1, -1, 1, 1])  # with some of the track
            for place, (crop, label) in enumerate(zip(crop_boxes(read_image(scene), loose), labels)):
                path = root / split / CLASSES[label] / f"{index:03}-{place}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(crop.permute(1, 2, 0).numpy()).save(path, quality=90)
