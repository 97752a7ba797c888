"""A synthetic dataset that no setting was chosen on: about 33 fasteners of 12 pixels in each image of 192.

python benchmarks/write_crowded.py DIR
"""

from itertools import product
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from yolo_lite import CLASSES, draw_scene

SIZE, SCENE = 192, 64
COUNTS = {"train": 320, "val": 32, "test": 64}


def main(out: Path, /) -> None:
    rng = np.random.default_rng(0)
    for split, count in COUNTS.items():
        for kind in ("images", "labels"):
            (out / split / kind).mkdir(parents=True)
        for index in range(count):
            sheet, rows = Image.new("RGB", (SIZE, SIZE)), []
            for corner in product(range(0, SIZE, SCENE), repeat=2):
                scene, boxes, labels = draw_scene(rng, SCENE)
                sheet.paste(scene, corner)
                low, high = (boxes[:, :2] + corner) / SIZE, (boxes[:, 2:] + corner) / SIZE
                rows.extend(np.column_stack([labels, (low + high) / 2, high - low]))
            sheet.save(out / split / f"images/{split}-{index}.png")
            np.savetxt(out / split / f"labels/{split}-{index}.txt", rows, "%d" + 4 * " %.6f")
    (out / "data.yaml").write_text("".join(f"{split}: {split}/images\n" for split in COUNTS) + f"names: {CLASSES}\n")


if __name__ == "__main__":
    tyro.cli(main)
