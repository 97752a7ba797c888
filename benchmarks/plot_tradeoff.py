"""The README's plot of accuracy against milliseconds.

    python benchmarks/plot_tradeoff.py LATENCY.json --out docs/images/tradeoff.png

The scores are read from the steel-defects column of docs/speed.md, so the two cannot differ. LATENCY.json is what
`deploy_latency.py --out` wrote for models of that data and size. An int8 point is moved by what int8 changed there.
"""

import json
import re
from pathlib import Path

import tyro

from yolo_lite import figure

TABLE = Path(__file__).parents[1] / "docs/speed.md"


def score(row: str) -> float:
    """The first number of the row whose name fits this pattern. Of the peer's releases, the better one counts."""
    return max(map(float, re.findall(rf"^\| {row} \| ([\d.]+)", TABLE.read_text("utf-8"), re.MULTILINE)))


def main(latency: Path, /, out: Path) -> None:
    routes = json.loads(latency.read_text())

    def ours(model: str, route: str, row: str) -> tuple[float, float]:
        plain, chosen = routes[f"{model}, safetensors"], routes[f"{model}, {route}"]
        return chosen["ms"], score(row) + chosen["map50_95"] - plain["map50_95"]

    fastest = min(route["ms"] for name, route in routes.items() if name.startswith("peer YOLOv8n"))
    coco, scratch = score(r"Ultralytics 8\S+ from COCO"), score(r"Ultralytics 8\S+ from scratch")
    init, distilled = "`yolov8n --init` from COCO, a short run", "`lite`, distilled from the `yolov8n` row"
    points = [
        ("Ultralytics from COCO,\nfastest route", fastest, coco, "grey"),
        ("its predict", routes["peer YOLOv8n, predict"]["ms"], coco, "grey"),
        ("Ultralytics from scratch", fastest, scratch, "grey"),
        ("yolov8n", *ours("yolov8n", "safetensors", "`yolov8n`"), "tab:blue"),
        ("yolov8n from COCO", *ours("yolov8n", "safetensors", init), "tab:blue"),
        ("yolov8n from COCO, int8", *ours("yolov8n", "int8 in OpenVINO", init), "tab:blue"),
        ("distilled lite", *ours("lite", "safetensors", distilled), "tab:red"),
        ("lite, int8", *ours("lite", "int8 in OpenVINO", distilled), "tab:red"),
    ]
    with figure(out, 7.5, 3.6) as drawn:
        axes = drawn.subplots()
        for name, ms, accuracy, colour in points:
            axes.plot(ms, accuracy, "o", color=colour)
            below = {"xytext": (0, -7), "textcoords": "offset points", "ha": "center", "va": "top"}
            axes.annotate(name, (ms, accuracy), color=colour, fontsize=9, **below)
        axes.margins(0.1, 0.15)
        axes.set(
            xlabel="ms from image to boxes, at 192 px on two Zen 3 cores", ylabel="test mAP@50-95 on steel-defects"
        )
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)


if __name__ == "__main__":
    tyro.cli(main)
