"""From a decoded image to boxes at batch 1, in turns with Ultralytics YOLOv8n, and what each precision costs in mAP.

    python benchmarks/deploy_latency.py STUDENT.safetensors YOLOV8N.safetensors DATA

Both models were trained on DATA at one size. The peer gets the second one's weights. It needs the
`bench` and `openvino` extras.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import deploy_peer
import numpy as np
import torch
import ultralytics

from yolo_lite import Detector, load_dataset
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.inference.export import export

TURNS, IMAGES = 7, 30
Runner = Callable[[list[np.ndarray]], list]


def our_detectors(student: Path, yolov8n: Path, data: Path, folder: Path) -> dict[str, Detector]:
    export(student, folder / "float.onnx")
    export(student, folder / "int8.onnx", int8=data)
    return {
        "student, safetensors": Detector.load(student, "cpu"),
        "student, safetensors in float32": Detector.load(student, "cpu", torch.float32),
        "student, float ONNX": Detector.load(folder / "float.onnx"),
        "student, int8 ONNX": Detector.load(folder / "int8.onnx"),
        "student, int8 ONNX in OpenVINO": Detector.load(folder / "int8.onnx", "openvino"),
        "yolov8n, safetensors": Detector.load(yolov8n, "cpu"),
    }


def peer_runners(yolov8n: Path, data: Path, size: int, folder: Path) -> dict[str, Runner]:
    weights = deploy_peer.write_peer_weights(yolov8n, folder)
    copy = shutil.copytree(data, folder / "data")  # the peer writes into datasets
    files = {"peer, predict": weights}
    for name, options in {"float": {}, "int8": {"quantize": 8, "data": copy / "data.yaml"}}.items():
        exported = ultralytics.YOLO(weights).export(format="onnx", imgsz=size, **options)
        files[f"peer, {name} ONNX"] = Path(exported).rename(folder / f"peer-{name}.onnx")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("student", "yolov8n", "data"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    test = load_dataset(args.data, "test")
    with tempfile.TemporaryDirectory() as folder:
        ours = our_detectors(args.student, args.yolov8n, args.data, Path(folder))
        size = ours["student, safetensors"].size
        images = [test[i][0].permute(1, 2, 0).numpy() for i in range(0, len(test), max(1, len(test) // IMAGES))]
        turns = medians(peer_runners(args.yolov8n, args.data, size, Path(folder)) | ours, images)

    print(f"torch {torch.__version__}, ultralytics {ultralytics.__version__}, {size} px")
    print(f"threads: ours {torch.get_num_threads()}, the peer's {ultralytics.utils.torch_utils.NUM_THREADS}")
    ms = {name: statistics.median(times) for name, times in turns.items()}
    best = min(ms["peer, predict"], ms["peer, float ONNX"])
    print(
        "| | ms (range of turns) | x peer's predict | x peer's faster float | test mAP@50-95 |\n|---|---|---|---|---|"
    )
    for name, times in turns.items():
        score = f"{100 * evaluate(ours[name], test).map50_95:.2f}" if name in ours else ""
        spread = f"{ms[name]:.1f} ({min(times):.1f} to {max(times):.1f})"
        print(f"| {name} | {spread} | {ms['peer, predict'] / ms[name]:.2f} | {best / ms[name]:.2f} | {score} |")


if __name__ == "__main__":
    main()
