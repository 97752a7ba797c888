"""Counting objects in a moving camera's video: `predict`'s findings beside ByteTrack's tracks and the count in stills.

    python benchmarks/count_objects.py WEIGHTS [DATA] [--split test] [--steps 2 5 10 20 30]

The pass runs along DATA's held-out photos, laid side by side, or without DATA along new synthetic track. It stops for
30 frames, and goes back three frames' lengths. Each frame gets its own noise, and the video is compressed. The stills
are the photos themselves, or the track cut into scenes. ByteTrack is Ultralytics' (it needs `lap`), with its default
settings, and gets the very detections that `predict` wrote. A track's class is voted by its scores.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import av
import deploy_peer
import numpy as np
import torch
from PIL import Image

from yolo_lite import Detector, load_dataset
from yolo_lite.workflow.common.data.synthetic import camera_path, draw_track
from yolo_lite.workflow.inference.predict import predict
from yolo_lite.workflow.inspection.journal import Entry
from yolo_lite.workflow.inspection.motion import Camera


def stills_and_axis(data: Path | None, split: str) -> tuple[list[np.ndarray], int]:
    if data is None:
        track, _, _ = draw_track(np.random.default_rng(["val", "test"].index(split)), 256, 25)
        return np.split(np.asarray(track), 25), 0
    photos = [Image.open(sample.path).convert("RGB") for sample in load_dataset(data, split).samples]
    return [np.asarray(photo.resize(photos[0].size)) for photo in photos], 1


def write_pass(stills: list[np.ndarray], axis: int, step: float, file: Path) -> int:
    strip, (height, width, _), side = np.concatenate(stills, axis), stills[0].shape, stills[0].shape[axis]
    path = camera_path(strip.shape[axis] - side, step * side, stop=30, back=3 * side)
    noises = np.random.default_rng(0).normal(0, 2, (37, height, width, 1)).round().astype(np.int16)
    with av.open(file, "w") as video:
        stream = video.add_stream("libx264", 30, {"preset": "ultrafast"}, width=width, height=height)
        for number, place in enumerate(path):
            pixels = (strip[:, place : place + side] if axis else strip[place : place + side]) + noises[number % 37]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8), "rgb24")))
        video.mux(stream.encode())
    return len(path)


def bytetrack(detections: list[dict], frames: int, classes: list[str], shape: tuple[int, ...]) -> Counter[str]:
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers import BYTETracker
    from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

    tracker = BYTETracker(IterableSimpleNamespace(**YAML.load(ROOT / "cfg/trackers/bytetrack.yaml")))
    by_frame, votes = defaultdict(list), defaultdict(Counter)
    for row in detections:
        by_frame[row["frame"]].append([*row["box"], row["score"], classes.index(row["label"])])
    for frame in range(frames):
        for *_, track, score, label, _ in tracker.update(Boxes(np.array(by_frame[frame]).reshape(-1, 6), shape[:2])):
            votes[track][classes[int(label)]] += score
    return Counter(tally.most_common(1)[0][0] for tally in votes.values())


def timed_predict(weights: Path, video: Path, out: Path) -> float:
    """Returns the share of its CPU time, without start-up, that went into the camera's motion and into following."""
    spent = []

    def timed(function: Callable) -> Callable:
        def call(*arguments: Any) -> Any:
            start, result = time.thread_time(), function(*arguments)
            spent.append(time.thread_time() - start)
            return result

        return call

    with (
        mock.patch.object(Camera, "move", timed(Camera.move)),
        mock.patch.object(Entry, "follow", timed(Entry.follow)),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        start = time.process_time()
        predict(weights, [str(video)], out=out)
        return sum(spent) / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--steps", type=float, nargs="+", default=[2, 5, 10, 20, 30], help="in per cent of a frame")
    args = parser.parse_args()
    torch.set_num_threads(1)  # idle threads spin, which would add to the CPU time that following is a share of
    stills, axis = stills_and_axis(args.data, args.split)
    detector = Detector.load(args.weights)
    classes = detector.classes
    expected = Counter(classes[label] for found in detector(stills) for label in found["labels"].tolist())

    def cell(counts: Counter[str]) -> str:
        return " / ".join(str(counts[name]) for name in classes)

    print(f"Ultralytics {deploy_peer.ultralytics.__version__}. In stills: {cell(expected)} ({' / '.join(classes)})")
    print("| step | findings | within 2% or one | ByteTrack | following's share of the time |\n|---|---|---|---|---|")
    for step in args.steps:
        with tempfile.TemporaryDirectory() as temporary:
            video, out = Path(temporary, "pass.mp4"), Path(temporary, "out")
            frames = write_pass(stills, axis, step / 100, video)
            share = timed_predict(args.weights, video, out)
            findings, detections = (json.loads((out / f"{n}.json").read_bytes()) for n in ("findings", "detections"))
        ours = Counter(row["label"] for row in findings)
        within = all(abs(ours[name] - expected[name]) <= max(1, 0.02 * expected[name]) for name in classes)
        theirs = bytetrack(detections, frames, classes, stills[0].shape)
        print(f"| {step:g}% | {cell(ours)} | {'yes' if within else 'no'} | {cell(theirs)} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
