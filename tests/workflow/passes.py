"""What the tests of `predict` share: weights that need no training, and passes along painted track."""

import json
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.workflow.detectors import CLASSES, find_rectangles
from yolo_lite import Detector, ModelCard
from yolo_lite.__main__ import main

TWO = [(0, 4, 8, 20, 24), (1, 32, 8, 64, 32)]
WEIGHTS = "model.safetensors"


@pytest.fixture(autouse=True)
def exact_weights(monkeypatch, tmp_path):
    """`WEIGHTS` loads a detector of painted rectangles. test_export.py runs `predict` on real files."""
    made = SimpleNamespace(classes=list(CLASSES), network=find_rectangles, batch_pixels=4 * 64 * 64)

    def load(_weights, _device, **options):
        made.loaded = Detector(torch.nn.Identity(), ModelCard("detector", "lite", made.classes, 64), "cpu", **options)
        made.loaded.network, made.loaded.batch_pixels = made.network, made.batch_pixels
        return made.loaded

    monkeypatch.setattr(Detector, "load", load)
    monkeypatch.chdir(tmp_path)
    Path(WEIGHTS).write_text("some weights")
    return made


def predict(*arguments, out="out"):
    main(["predict", WEIGHTS, *arguments, "--out", out])
    return read(out=out)


def read(table="detections", out="out"):
    return json.loads(Path(out, f"{table}.json").read_bytes())


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["predict", WEIGHTS, *arguments])
    return capsys.readouterr().err


def write_video(path, pictures, rotation=0):
    with av.open(path, "w") as video:
        stream = video.add_stream("png", 4, width=pictures[0].width, height=pictures[0].height, pix_fmt="rgb24")
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            video.mux(stream.encode(av.VideoFrame.from_image(picture)))
        video.mux(stream.encode())


def ground(width, seed=0):
    """Gravel, 64 pixels high, that is too dark to be taken for a painted rectangle."""
    stones = np.random.default_rng(seed).integers(0, 100, (32, width // 2), dtype=np.uint8)
    return Image.fromarray(stones).resize((width, 64), Image.Resampling.BILINEAR).convert("RGB")


def track(labels, seed=0):
    """Like objects with these labels, one every 24 pixels of gravel."""
    picture = ground(24 * len(labels) + 24, seed)
    for number, label in enumerate(labels):
        picture.paste((255 * label, 255, number), (24 * number + 16, 24, 24 * number + 28, 40))
    return picture


def film(picture, path):
    return [picture.crop((left, 0, left + 64, 64)) for left in path]
