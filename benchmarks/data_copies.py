"""How many planted copies the copy finder finds, by kind, and what else it flags.

    python benchmarks/data_copies.py DATA [--each 100] [--seed 0] [--split test]

Altered copies of a held-out split's photos are added, under new names, to the training images. Copies of one kind are
planted at a time, so that none is found by way of another. The copies have no labels, so the pixels alone decide.
"""

import argparse
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from yolo_lite.workflow.common.copies.matching import match_copies
from yolo_lite.workflow.common.data.layout import find_source
from yolo_lite.workflow.common.data.problems import Problems

Change = Callable[[Image.Image, random.Random], Image.Image]


def flip(image: Image.Image, rng: random.Random) -> Image.Image:
    return image.transpose(rng.choice(list(Image.Transpose)))


def recolour(image: Image.Image, rng: random.Random) -> Image.Image:
    hsv = np.array(image.convert("HSV"))
    hsv[..., 0] += np.uint8(rng.randrange(256))
    image = Image.fromarray(hsv, "HSV").convert("RGB")
    for enhancer in (ImageEnhance.Color, ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(rng.uniform(0.7, 1.3))
    return image


def noise(image: Image.Image, rng: random.Random) -> Image.Image:
    pixels, generator = np.array(image, dtype=float), np.random.default_rng(rng.randrange(2**32))
    if rng.random() < 0.5:
        pixels += generator.normal(0, rng.uniform(3, 15), pixels.shape)
    else:
        hit = generator.random(pixels.shape[:2]) < rng.uniform(0.002, 0.03)
        pixels[hit] = generator.choice([0, 255], (hit.sum(), 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def resize(image: Image.Image, rng: random.Random) -> Image.Image:
    return image.resize([round(side * rng.uniform(0.5, 1.5)) for side in image.size])


def rotate(image: Image.Image, rng: random.Random) -> Image.Image:
    return image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)


def crop(image: Image.Image, rng: random.Random) -> Image.Image:
    cut = rng.uniform(0, 0.2)
    x, y = rng.uniform(0, cut), rng.uniform(0, cut)
    corners = np.array([x, y, x + 1 - cut, y + 1 - cut]) * (image.size * 2)
    return image.resize(image.size, box=tuple(corners))


def new_object(share: float) -> Change:
    """No copy, but a fixed camera's next photo: the same scene, with fresh noise and a blot `share` of its width."""

    def change(image: Image.Image, rng: random.Random) -> Image.Image:
        x, y = (rng.uniform(0.1, 0.9 - share) * side for side in image.size)
        grey = image.convert("L").getpixel((int(x + share * image.width / 2), int(y + share * image.height / 2)))
        grey += 80 if grey < 128 else -80
        ImageDraw.Draw(image).ellipse([x, y, x + share * image.width, y + share * image.height], fill=(grey,) * 3)
        grain = np.random.default_rng(rng.randrange(2**32)).normal(0, 2, (image.height, image.width, 1))
        return Image.fromarray((np.array(image) + grain).clip(0, 255).astype(np.uint8))

    return change


def chain(*changes: Change) -> Change:
    def change(image: Image.Image, rng: random.Random) -> Image.Image:
        for step in changes:
            image = step(image, rng)
        return image

    return change


# Each kind's change, and the range of JPEG qualities that it is saved with.
KINDS: dict[str, tuple[Change, tuple[int, int]]] = {
    "flipped or turned": (flip, (75, 95)),
    "recoloured": (recolour, (75, 95)),
    "grey": (lambda image, rng: image.convert("L"), (75, 95)),
    "recompressed": (chain(), (20, 60)),
    "flipped, recoloured and recompressed": (chain(flip, recolour), (30, 75)),
    "resized": (resize, (75, 95)),
    "noisy": (noise, (75, 95)),
    "blurred": (lambda image, rng: image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.5))), (75, 95)),
    "rotated up to 15 degrees": (rotate, (75, 95)),
    "cropped by up to 20%": (crop, (75, 95)),
    "rotated, recoloured and noisy": (chain(rotate, recolour, noise), (75, 95)),
    "no copy: a new object, 10% wide": (new_object(0.1), (75, 95)),
    "no copy: a new object, 3% wide": (new_object(0.03), (75, 95)),
}


def plant(originals: list[Path], kind: str, folder: Path, rng: random.Random) -> list[Path]:
    change, qualities = KINDS[kind]
    copies = [folder / f"{number}.jpg" for number in range(len(originals))]
    for original, copy in zip(originals, copies):
        with Image.open(original) as image:
            change(image.convert("RGB"), rng).save(copy, quality=rng.randint(*qualities))
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--each", type=int, default=100, help="most copies of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", default="test", help="whose photos are copied")
    options = parser.parse_args()
    source, rng = find_source(options.data, Problems()), random.Random(options.seed)
    splits = source.splits
    held_out = [*splits["test"], *splits["val"]]

    for path, first in match_copies([splits["test"], splits["val"], splits["train"]]).items():
        if path.parent != first.parent:
            print("flagged as it is:", *(file.relative_to(source.root) for file in (path, first)))
    for kind in KINDS:
        originals = rng.sample(splits[options.split], min(options.each, len(splits[options.split])))
        with tempfile.TemporaryDirectory() as folder:
            copies = plant(originals, kind, Path(folder), rng)
            photo = match_copies([held_out, splits["train"] + copies])
        found = sum(photo[copy] == photo[original] for original, copy in zip(originals, copies))
        print(f"{kind:40} flagged {found:4} of {len(copies)}", flush=True)


if __name__ == "__main__":
    main()
