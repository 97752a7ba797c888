"""How training's time for each image, and its memory beyond the decoded images, grow with ten times the images.

python benchmarks/train_scaling.py DATA --out DIR
"""

from pathlib import Path

import tyro
from data_scaling import write_tenfold
from sides import train_ours

from yolo_lite import load_dataset


def main(data: Path, /, out: Path, size: int = 192) -> None:
    """DATA is a YOLO dataset of square images. Each run is one epoch of mosaics."""
    write_tenfold(data, out / "data")
    print("| images | ms an image, in steps | in the whole command | peak MB | of which decoded images | beyond them |")
    print("|---|---|---|---|---|---|")
    for folder in (data, out / "data"):
        train, val = (len(load_dataset(folder, split)) for split in ("train", "val"))
        timed = train_ours(
            folder, out / f"run-{train}", "train", "--epochs", 1, "--size", size, "--device", "cpu", "--mosaic", 1
        )
        store = (train + val) * size * size * 3 / 2**20
        times = f"{1000 * timed.epoch_seconds[0] / train:.1f} | {1000 * timed.seconds / train:.1f}"
        print(f"| {train:,} | {times} | {timed.peak_mb:.0f} | {store:.0f} | {timed.peak_mb - store:.0f} |")


if __name__ == "__main__":
    tyro.cli(main)
