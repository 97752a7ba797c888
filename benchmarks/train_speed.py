"""Images a second and peak memory in training, ours and Ultralytics' in turn, both with their defaults.

    python benchmarks/train_speed.py DATA --out DIR [--sizes 192 416] [--device cuda]

DATA is a YOLO dataset's folder. Each side's first epoch is its warm-up, and is not counted.
"""

import shutil
from pathlib import Path

import tyro
from sides import Timed, describe, train_ours, train_peer

from yolo_lite import load_dataset


def main(
    data: Path,
    /,
    out: Path,
    sizes: tuple[int, ...] = (192, 416),
    epochs: int = 3,
    device: str = "cpu",
    compiled: bool = False,
) -> None:
    """With --compiled, our side also runs with --compile."""
    copy = shutil.copytree(data, out / "data", copy_function=shutil.copyfile)
    images = len(load_dataset(data))
    print(describe(device))
    print("| size | side | images/s | ratio | peak MB |\n|---|---|---|---|---|")

    def speed(timed: Timed) -> float:
        return images * (epochs - 1) / sum(timed.epoch_seconds[1:])

    for size in sizes:
        # Mosaics throughout, on both sides: they are the slower part of a run.
        runs = {"Ultralytics": train_peer(copy, out / f"peer-{size}", epochs, size, device, close_mosaic=0)}
        flags = ["train", "--epochs", epochs, "--size", size, "--device", device, "--mosaic", 1]
        ours = {"yolov8n": [], "lite": ["--model", "lite"]} | ({"compiled": ["--compile"]} if compiled else {})
        runs |= {name: train_ours(data, out / f"{name}-{size}", *flags, *more) for name, more in ours.items()}
        for side, timed in runs.items():
            ratio = speed(timed) / speed(runs["Ultralytics"])
            print(f"| {size} | {side} | {speed(timed):.0f} | {ratio:.2f} | {timed.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
