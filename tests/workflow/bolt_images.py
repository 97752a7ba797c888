"""Tiny datasets for BoltNet's tests: `present` is bright, `missing` is dark, and no two images are alike."""

import numpy as np
from PIL import Image

LEVELS = {"missing": 0, "present": 130}


def texture(rng, level=0, side=48):
    coarse = rng.integers(level, level + 120, (12, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def write_classes(root, counts, levels=LEVELS):
    """`counts` gives the images of each class for each split folder, or for "" if there are none."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        for name, level in levels.items():
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                texture(rng, level).save(root / split / name / f"{index}.png")
    return root


def write_boxes(root, count):
    """A YOLO dataset without splits. Each photo has a `present` top left quarter and a `missing` right half."""
    rng = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for index in range(count):
        photo = texture(rng)
        photo.paste(texture(rng, LEVELS["present"], 24))
        photo.save(root / "images" / f"{index}.png")
        (root / "labels" / f"{index}.txt").write_text("0 0.25 0.25 0.5 0.5\n1 0.75 0.5 0.5 1\n")
    (root / "classes.txt").write_text("present\nmissing\n")
    return root
