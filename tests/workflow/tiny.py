"""A detector and a dataset small enough to train for real in a fraction of a second."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

from yolo_lite import TrainConfig, load_dataset
from yolo_lite.blocks import Conv
from yolo_lite.models import MODELS
from yolo_lite.workflow.training import run
from yolo_lite.workflow.training.photos import Photos
from yolo_lite.workflow.training.ranks import Ranks
from yolo_lite.workflow.training.settings import complete
from yolo_lite.workflow.training.trainer import Trainer
from yolo_lite.yolov8 import YOLO, Head

COLOURS = {"red": (220, 40, 40), "blue": (40, 40, 220)}


class TinyBackbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(Conv(3, 8, 3, 2), Conv(8, 8, 3, 2))
        self.stage3, self.stage4, self.stage5 = Conv(8, 16, 3, 2), Conv(16, 16, 3, 2), Conv(16, 16, 3, 2)

    def forward(self, x):
        c3 = self.stage3(self.stem(x))
        c4 = self.stage4(c3)
        return [c3, c4, self.stage5(c4)]


def tiny(num_classes):
    return YOLO(TinyBackbone(), nn.Identity(), Head(num_classes, (16, 16, 16), (8, 16, 32)))


@pytest.fixture
def quick(monkeypatch):
    """Every graph is the tiny one, and runs leave no pictures."""
    for name in [*MODELS, "tiny"]:
        monkeypatch.setitem(MODELS, name, tiny)
    monkeypatch.setattr(run, "draw_run", lambda *_: None)


def config(**changes):
    return TrainConfig(**{"size": 64, "batch": 4, "epochs": 2, "device": "cpu", "validations": 2, **changes})


def trainer(root, **changes):
    data = load_dataset(root)
    completed, card = complete(config(**changes), data, {})
    return Trainer(Photos(data.samples, card, root.parent), card, completed, Ranks.join(completed.device))


def write_squares(root, train=8, val=4, shape=(64, 64), names=("red", "blue")):
    """Images of noise, each with one coloured rectangle, as a YOLO dataset."""
    rng, (height, width) = np.random.default_rng(0), shape
    for split, count in {"train": train, "val": val}.items():
        for kind in ("images", "labels"):
            (root / split / kind).mkdir(parents=True)
        for index in range(count):
            pixels, colour = rng.integers(60, 140, (height, width, 3), dtype=np.uint8), list(COLOURS)[index % 2]
            w, h = rng.integers(14, 24, 2)
            x, y = rng.integers(0, width - w), rng.integers(0, height - h)
            pixels[y : y + h, x : x + w] = COLOURS[colour]
            Image.fromarray(pixels).save(root / split / "images" / f"{index}.png")
            row = f"{names.index(colour)} {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}\n"
            (root / split / "labels" / f"{index}.txt").write_text(row)
    (root / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames: [{', '.join(names)}]\n")
    return root
