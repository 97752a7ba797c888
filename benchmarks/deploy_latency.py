"""From a decoded image to boxes at batch 1, in turns with Ultralytics' nano models, and what each route costs in mAP.

    python benchmarks/deploy_latency.py LITE.safetensors YOLOV8N.safetensors DATA

Both models were trained on DATA. The first one's size counts for all rows. The peer's YOLOv8n gets the second one's
weights. Its YOLO26n has random ones, since it needs no suppression. This needs the `bench` and `openvino` extras.
"""

import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import deploy_peer
import numpy as np
import openvino  # noqa: F401  # before yolo-lite imports it without the converter that the peer needs
import torch
import tyro
import ultralytics

from yolo_lite import Detector, load_dataset, load_model, save_weights
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.inference.export import export

TURNS, IMAGES = 7, 30
Runner = Callable[[list[np.ndarray]], list]


def our_detectors(lite: Path, yolov8n: Path, data: Path, folder: Path) -> dict[str, Detector]:
    export(lite, folder / "int8.onnx", int8=data)
    size, (model, card) = load_model(lite)[1].size, load_model(yolov8n)
    save_weights(folder / "yolov8n.safetensors", model, replace(card, size=size))
    export(folder / "yolov8n.safetensors", folder / "yolov8n.onnx", int8=data)
    return {
        "yolov8n, safetensors": Detector.load(folder / "yolov8n.safetensors", "cpu"),
        "yolov8n, int8 in OpenVINO": Detector.load(folder / "yolov8n.onnx", "openvino"),
        "lite, safetensors in float32": Detector.load(lite, "cpu", torch.float32),
        "lite, safetensors": Detector.load(lite, "cpu"),
        "lite, int8 in ONNX Runtime": Detector.load(folder / "int8.onnx"),
        "lite, int8 in OpenVINO": Detector.load(folder / "int8.onnx", "openvino"),
    }


def peer_runners(yolov8n: Path, data: Path, size: int, folder: Path) -> dict[str, Runner]:
    copy = shutil.copytree(data, folder / "data", copy_function=shutil.copyfile)  # the peer writes into datasets
    newest = ultralytics.YOLO("yolo26n.yaml")
    newest.ckpt = {}
    newest.save(folder / "newest.pt")
    files = {}
    for name, weights in {
        "YOLOv8n": deploy_peer.write_peer_weights(yolov8n, folder),
        "YOLO26n": folder / "newest.pt",
    }.items():
        files[f"peer {name}, predict"] = weights
        for route, options in {"float": {}, "int8": {"quantize": 8, "data": copy / "data.yaml"}}.items():
            files[f"peer {name}, {route} in OpenVINO"] = ultralytics.YOLO(weights).export(
                format="openvino", imgsz=size, **options
            )
    options = {"imgsz": size, "device": "cpu", "verbose": False}
    return {name: partial(ultralytics.YOLO(file, task="detect").predict, **options) for name, file in files.items()}


def medians(runners: dict[str, Runner], images: list[np.ndarray]) -> dict[str, list[float]]:
    """Each runner's median milliseconds an image, in each turn."""
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(TURNS):
        for name, run in runners.items():
            time.sleep(0.2)  # the last runner's threads spin for a while
            times = []
            for image in images:
                start = time.perf_counter()
                run([image])
                times.append(1000 * (time.perf_counter() - start))
            turns[name].append(statistics.median(times))
    return turns


def main(lite: Path, yolov8n: Path, data: Path, /, out: Path | None = None) -> None:
    """--out also writes the figures as JSON."""
    test = load_dataset(data, "test")
    with tempfile.TemporaryDirectory() as folder:
        ours = our_detectors(lite, yolov8n, data, Path(folder))
        size = ours["lite, safetensors"].size
        images = [test[i][0].permute(1, 2, 0).numpy() for i in range(0, len(test), max(1, len(test) // IMAGES))]
        turns = medians(peer_runners(yolov8n, data, size, Path(folder)) | ours, images)

    print(f"torch {torch.__version__}, ultralytics {ultralytics.__version__}, {size} px")
    print(f"threads: ours {torch.get_num_threads()}, the peer's {ultralytics.utils.torch_utils.NUM_THREADS}")
    ms = {name: statistics.median(times) for name, times in turns.items()}
    predict, best = (
        min(t for name, t in ms.items() if name.startswith("peer") and word in name) for word in ("predict", "")
    )
    print("| | ms (range of turns) | x peer's predict | x peer's fastest | test mAP@50-95 |\n|---|---|---|---|---|")
    scores = {name: round(100 * evaluate(ours[name], test).map50_95, 2) for name in ours}
    if out:
        out.write_text(json.dumps({name: {"ms": ms[name], "map50_95": scores.get(name)} for name in ms}, indent=2))
    for name, times in turns.items():
        spread = f"{ms[name]:.2f} ({min(times):.2f} to {max(times):.2f})"
        print(f"| {name} | {spread} | {predict / ms[name]:.2f} | {best / ms[name]:.2f} | {scores.get(name, '')} |")


if __name__ == "__main__":
    tyro.cli(main)
