"""Prediction on large photos: against Ultralytics with SAHI, as the pixels grow, and a very long strip's memory.

    python benchmarks/large_photos.py OURS.safetensors PEER.pt DATA

The peer was trained on slices of DATA, as `time_to_accuracy.py bolts` leaves it. Both sides start from the files.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tyro
from PIL import Image
from sides import describe, run, sliced_peer

from yolo_lite import Detector, load_dataset
from yolo_lite.workflow.common.costs import time_in_turns


def main(ours: Path, peer: Path, data: Path, /) -> None:
    paths, detector = load_dataset(data, "test").paths, Detector.load(ours, "cpu")
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in paths]

    def strip(megapixels: int) -> np.ndarray:
        count = round(megapixels * 3e6 / photos[0].size)
        return np.hstack([photos[index % len(photos)] for index in range(count)])

    with tempfile.TemporaryDirectory() as folder:  # first, since a child's peak memory starts at its parent's
        Image.fromarray(strip(100)).save(file := Path(folder, "strip.png"), compress_level=1)
        out = Path(folder, "found")
        seconds, peak = run([sys.executable, "-m", "yolo_lite", "predict", ours, file, "--out", out], out)
        print(describe("cpu"), f"\npredict on a 100-megapixel strip: {seconds:.1f} s, {peak:.0f} MB")

    sliced = sliced_peer(peer, 640, conf=0.25)
    calls = {"ours": lambda: [detector([path]) for path in paths], "peer": lambda: [sliced(path) for path in paths]}
    calls |= {f"{n} megapixels": partial(detector, [strip(n)]) for n in (10, 100)}
    median = {name: statistics.median(times) for name, times in time_in_turns(calls, rounds=2, repeats=1).items()}
    mine, theirs = (1000 * median[side] / len(paths) for side in ("ours", "peer"))
    print(f"a photo: ours {mine:.0f} ms, the peer with SAHI {theirs:.0f} ms, ratio {theirs / mine:.1f}")
    print(f"ten times the pixels take {median['100 megapixels'] / median['10 megapixels']:.1f} times as long")


if __name__ == "__main__":
    tyro.cli(main)
