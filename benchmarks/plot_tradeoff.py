"""The README's plot of accuracy against milliseconds.

    python benchmarks/plot_tradeoff.py DIR LATENCY.json --out docs/images/tradeoff.png

DIR is what `time_to_accuracy.py steel` left, and LATENCY.json what `deploy_latency.py --out` wrote for its distilled
`lite`, so both axes are for one size.
"""

import json
from pathlib import Path
from statistics import fmean

import tyro

from yolo_lite import figure


def main(runs: Path, latency: Path, /, out: Path) -> None:
    routes = json.loads(latency.read_text())

    def accuracy(pattern: str) -> float:
        return 100 * fmean(json.loads(file.read_text())["scores"][1] for file in runs.glob(f"{pattern}.json"))

    peer = min(route["ms"] for name, route in routes.items() if name.startswith("peer YOLOv8n"))
    plain, ours = (routes[name]["ms"] for name in ("peer YOLOv8n, predict", "yolov8n, safetensors"))
    points = [
        ("Ultralytics from COCO,\nfastest route", peer, accuracy("peer-coco-?"), "grey"),
        ("its predict", plain, accuracy("peer-coco-?"), "grey"),
        ("Ultralytics from scratch", peer, accuracy("peer-?"), "grey"),
        ("yolov8n", ours, accuracy("yolov8n-?"), "tab:blue"),
        ("yolov8n from COCO", ours, accuracy("init-short-?"), "tab:blue"),
        ("distilled lite", *routes["lite, safetensors"].values(), "tab:red"),
        ("in int8", *routes["lite, int8 in OpenVINO"].values(), "tab:red"),
    ]
    with figure(out, 7.5, 3.6) as drawn:
        axes = drawn.subplots()
        for index, (name, ms, score, colour) in enumerate(points):
            axes.plot(ms, score, "o", color=colour)
            side = {"xytext": (0, 7), "va": "bottom"} if index in (2, 4, 5) else {"xytext": (0, -7), "va": "top"}
            axes.annotate(name, (ms, score), textcoords="offset points", ha="center", color=colour, fontsize=9, **side)
        axes.margins(0.1, 0.15)
        axes.set(xlabel="ms from image to boxes, at 192 px on two cores", ylabel="test mAP@50-95 on steel-defects")
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)


if __name__ == "__main__":
    tyro.cli(main)
