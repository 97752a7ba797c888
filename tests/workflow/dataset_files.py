"""One small dataset, and writers that save it as each labelling tool does."""

import json

import numpy as np
import pytest
from PIL import Image

WIDTH, HEIGHT = 40, 20
NAMES = ["normal", "missing"]
# Stem -> (class, x1, y1, x2, y2). "c" shows no object.
TRAIN = {"a": [(0, 4, 2, 20, 10), (1, 20, 10, 40, 20)], "b": [(1, 10, 5, 30, 15)], "c": []}
VAL = {"d": [(0, 0, 0, 10, 10)]}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def texture(seed, size=(96, 96)):
    """A colourful picture with detail at every scale, and another one for each seed."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), dtype=np.uint8)) for n in (4, 10, 24)]
    pixels = np.mean([np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers], axis=0)
    return Image.fromarray(pixels.astype(np.uint8))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_images(folder, split):
    for stem in split:
        save(texture(list(stem.encode()), (WIDTH, HEIGHT)), folder / f"{stem}.jpg")


def yolo_text(boxes):
    return "".join(
        f"{c} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
        for c, x1, y1, x2, y2 in boxes
    )


def voc_text(boxes, size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object><name>{NAMES[c]}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for c, x1, y1, x2, y2 in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def coco_document(split, prefix="", categories=()):
    boxes = [(image, box) for image, stem in enumerate(split) for box in split[stem]]
    return {
        "images": [
            {"id": image, "file_name": f"{prefix}{stem}.jpg", "width": WIDTH, "height": HEIGHT}
            for image, stem in enumerate(split)
        ],
        "categories": [*categories, *({"id": 9 + c, "name": n, "supercategory": "clips"} for c, n in enumerate(NAMES))],
        "annotations": [
            {"id": number, "image_id": image, "category_id": 9 + c, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for number, (image, (c, x1, y1, x2, y2)) in enumerate(boxes)
        ],
    }


def labelme_document(boxes):
    shapes = [
        {"label": NAMES[c], "points": [[x2, y1], [x1, y2]], "group_id": None, "shape_type": "rectangle"}
        for c, x1, y1, x2, y2 in boxes
    ]
    return {
        "shapes": shapes,
        "imagePath": "old name.jpg",
        "imageData": None,
        "imageHeight": HEIGHT,
        "imageWidth": WIDTH,
    }


def cvat_text(split, extra=""):
    """`extra` goes into each image."""
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in NAMES)
    images = "".join(
        f'<image name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">{extra}'
        + "".join(f'<box label="{NAMES[c]}" xtl="{a}" ytl="{b}" xbr="{x}" ybr="{y}"/>' for c, a, b, x, y in boxes)
        + "</image>"
        for stem, boxes in split.items()
    )
    return f"<annotations><meta><task><labels>{labels}</labels></task></meta>{images}</annotations>"


def label_studio_tasks(split, prefix="/data/upload/1/0a1b2c3d-"):
    def result(c, x1, y1, x2, y2):
        value = {"x": x1 * 2.5, "y": y1 * 5, "width": (x2 - x1) * 2.5, "height": (y2 - y1) * 5, "rotation": 0}
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return {"type": "rectanglelabels", **size, "value": value | {"rectanglelabels": [NAMES[c]]}}

    return [
        {"data": {"photo": f"{prefix}{stem}.jpg"}, "annotations": [{"result": [result(*box) for box in boxes]}]}
        for stem, boxes in split.items()
    ]


def csv_text(split):
    rows = [[f"{stem}.jpg", WIDTH, HEIGHT, NAMES[c], *box] for stem, boxes in split.items() for c, *box in boxes]
    return "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def write_yolo(root, images, labels, split):
    write_images(root / images, split)
    for stem, boxes in split.items():
        write(root / labels / f"{stem}.txt", yolo_text(boxes))


def write_voc(root, images, labels, split):
    write_images(root / images, split)
    for stem, boxes in split.items():
        write(root / labels / f"{stem}.xml", voc_text(boxes))


def write_coco(root, images, file, split, **options):
    write_images(root / images, split)
    write(root / file, json.dumps(coco_document(split, **options)))


def write_plain(root):
    """YOLO, with the splits first and a data.yaml."""
    write_yolo(root, "train/images", "train/labels", TRAIN)
    write_yolo(root, "valid/images", "valid/labels", VAL)
    write(root / "data.yaml", "train: train/images\nval: valid/images\nnames: [normal, missing]\n")
    return root


def write_photos(root, **splits):
    """A YOLO dataset from {file name: picture} for each split. Those named rare* are of the second class."""
    for split, pictures in splits.items():
        for name, picture in pictures.items():
            file = save(picture, root / split / "images" / name)
            write(root / split / "labels" / f"{file.stem}.txt", f"{int(name.startswith('rare'))} 0.5 0.5 0.4 0.4\n")
    write(root / "classes.txt", "\n".join(NAMES))
    return root


def assert_holds(dataset, split):
    assert [sample.path.stem for sample in dataset.samples] == list(split)
    for sample, boxes in zip(dataset.samples, split.values()):
        assert [dataset.classes[label] for label in sample.labels] == [NAMES[box[0]] for box in boxes]
        assert sample.boxes.flatten().tolist() == pytest.approx([value for box in boxes for value in box[1:]], abs=1e-4)


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
