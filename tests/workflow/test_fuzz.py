"""A damaged file either loads as sound boxes or is refused by name. YOLO_LITE_FUZZ=100 makes a run 100 times longer."""

import json
import logging
import os
import random
import re

import pytest

from tests.workflow.dataset_files import (
    TRAIN,
    coco_document,
    csv_text,
    cvat_text,
    label_studio_tasks,
    labelme_document,
    save,
    texture,
    voc_text,
    write,
    write_images,
    write_yolo,
)
from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.images import image_shape, read_image

ROUNDS = 120 * int(os.environ.get("YOLO_LITE_FUZZ", 1))
# No slash, here or in the files that hold paths: a damaged path must not lead out of the test's folder.
TOKENS = [
    *(b"", b" ", b"\n", b",", b";", b"-1", b"0", b"1e308", b"1e-320", b"nan", b"9" * 5000, b"\0", b"\xff", b"\x1b"),
    *(b"[", b"]", b"{", b"}", b":", b'"', b"<", b">", b"&a", b"*a", b"null", b"<object/>", "扣".encode()),
]
VALUES = [None, True, -1, 0, 1.5, 1e308, 10**400, float("nan"), "", "x", "\ud800", "\0", [], [[]], [1, 2, 3, 4], {}]
DOCUMENTS = {
    "coco.json": coco_document(TRAIN),
    "a.json": labelme_document(TRAIN["a"]),
    "tasks.json": label_studio_tasks(TRAIN, ""),
}
OTHER_SHAPES = (
    '<ellipse label="normal" cx="9" cy="9" rx="4" ry="2" rotation="30"/><polygon label="normal" points="1,2;5,3;4,8"/>'
)
TEXTS = {name: json.dumps(document) for name, document in DOCUMENTS.items()} | {
    "a.xml": voc_text(TRAIN["a"]),
    "cvat.xml": cvat_text(TRAIN, OTHER_SHAPES),
    "boxes.csv": csv_text(TRAIN),
}


def damaged(content, rng):
    pieces = re.findall(rb"[\w.]+|.", content, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(pieces))
        pieces[start : start + rng.choice([0, 1, 1, 4])] = [rng.choice(rng.choice([TOKENS, pieces]))]
    return b"".join(pieces)


def loads_soundly(root):
    """Whether the dataset loads. If it does its boxes are sound, and if not the message says where."""
    try:
        dataset = load_dataset(root)
    except (ValueError, OSError) as error:
        assert isinstance(error, UserError | OSError), error
        assert re.match(r"(\w:)?[/\\]", str(error)), error
        return False
    for sample in dataset.samples:
        height, width = sample.shape
        for (x1, y1, x2, y2), label in zip(sample.boxes.tolist(), sample.labels.tolist(), strict=True):
            assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height and 0 <= label < len(dataset.classes)
    return True


@pytest.mark.parametrize("name", ["a.txt", "data.yaml", "train.txt", "classes.txt", "obj.data", *TEXTS])
def test_damaged_text(tmp_path, caplog, name):
    caplog.set_level(logging.ERROR)
    if name in TEXTS:
        write_images(tmp_path, TRAIN)
        write(tmp_path / name, TEXTS[name])
    elif name == "obj.data":
        write_yolo(tmp_path, ".", ".", TRAIN)
        write(tmp_path / "states", "normal\nmissing\n")
        write(tmp_path / "photos", "a.jpg\nb.jpg\n")
        write(tmp_path / name, "train = photos\nvalid = photos\nnames = states\n")
    else:
        write_yolo(tmp_path, ".", ".", TRAIN)
        write(tmp_path / "classes.txt", "normal\nmissing\n")
        write(tmp_path / "train.txt", "a.jpg\nb.jpg\n")
        names = "nc: 2\nnames: {0: normal, 1: missing}\n" if name == "data.yaml" else ""
        write(tmp_path / "data.yaml", f"train: [train.txt]\nval: c.jpg\n{names}")
    clean, rng, outcomes = (tmp_path / name).read_bytes(), random.Random(0), set()
    for _ in range(ROUNDS):
        write(tmp_path / name, damaged(clean, rng))
        outcomes.add(loads_soundly(tmp_path))
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_json_with_values_of_the_wrong_type(tmp_path, caplog, name):
    caplog.set_level(logging.ERROR)
    write_images(tmp_path, TRAIN)
    rng, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        document = parent = json.loads(TEXTS[name])
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(VALUES)
        write(tmp_path / name, json.dumps(document))
        outcomes.add(loads_soundly(tmp_path))
    assert outcomes == {True, False}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_damaged_images(tmp_path, suffix):
    image = texture(0, (16, 8))
    image.getexif()[0x0112] = 6
    file = save(image, tmp_path / f"photo.{suffix}", exif=image.getexif())
    clean, rng, outcomes = file.read_bytes(), random.Random(0), set()
    for _ in range(ROUNDS):
        content = bytearray(clean[: rng.choice([None, None, rng.randrange(1, len(clean))])])
        content[rng.randrange(min(len(content), 100))] = rng.randrange(256)
        write(file, bytes(content))
        try:
            assert read_image(file).shape[1:] == image_shape(file)
            outcomes.add(True)
        except ValueError as error:
            assert file.name in str(error)
            outcomes.add(False)
    assert outcomes == {True, False}
