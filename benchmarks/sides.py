"""Train either side in a process of its own, on the same cores, and time it from outside.

Ultralytics is a black box here. Run as a script, this file is the process that trains it.
"""

import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORES = os.process_cpu_count()
# Set before the peer is imported, or it gives its child processes one thread.
ENVIRONMENT = {"OMP_NUM_THREADS": str(CORES), "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
ENVIRONMENT["CI"] = "true"  # or its OpenVINO export sends usage reports


@dataclass(frozen=True)
class Timed:
    seconds: float  # of the whole process: start-up, validation, saving and plots included
    peak_mb: float  # the resident memory of its largest process
    epoch_seconds: list[float]  # training alone
    weights: Path


def train_ours(data: Path, out: Path, *words: object) -> Timed:
    """`words` are `train` or `distill`, and its flags."""
    seconds, peak = run([sys.executable, "-m", "yolo_lite", words[0], data, "--out", out, *words[1:]], out)
    folder = out / "student" if words[0] == "distill" else out
    with (folder / "metrics.csv").open() as file:
        epochs = [float(row["seconds"]) for row in csv.DictReader(file)]
    return Timed(seconds, peak, epochs, folder / "best.safetensors")


def train_peer(data: Path, out: Path, epochs: int, size: int, device: str, **options: Any) -> Timed:
    """`data` must be a copy, since the peer writes into datasets. The option `start` names its first weights."""
    where = {"data": str(data.resolve() / "data.yaml"), "project": str(out.resolve().parent), "name": out.name}
    options = {**where, "epochs": epochs, "imgsz": size, "batch": 16, "device": device, **options}
    seconds, peak = run([sys.executable, __file__, json.dumps(options)], out)
    return Timed(seconds, peak, json.loads((out / "epochs.json").read_text()), out / "weights" / "best.pt")


def run(command: list[Any], out: Path) -> tuple[float, float]:
    """Wall seconds and peak megabytes of a command, whose output goes to OUT.log."""
    log = out.with_name(f"{out.name}.log")
    with log.open("x") as file:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=os.environ | ENVIRONMENT)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"a training failed; see {log}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def load_peer(weights: str | Path) -> Any:
    os.environ.update(ENVIRONMENT)
    import ultralytics.utils.torch_utils

    ultralytics.utils.torch_utils.NUM_THREADS = CORES  # by default it leaves one core idle
    return ultralytics.YOLO(weights)


def sliced_peer(weights: Path, size: int, conf: float) -> Callable[[Any], list]:
    """The peer under SAHI, in slices of `size` with SAHI's overlap and merging: an image -> its objects."""
    model = load_peer(weights)
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    wrapped = AutoDetectionModel.from_pretrained("ultralytics", model=model, confidence_threshold=conf, device="cpu")
    options = {"slice_height": size, "slice_width": size, "verbose": 0}
    return lambda image: get_sliced_prediction(str(image), wrapped, **options).object_prediction_list


def peer_start(tensors: Path, out: Path) -> Path:
    """A YOLOv8n's state dict, under the peer's tensor names, as a file that the peer can start from."""
    from safetensors.torch import load_file

    peer = load_peer("yolov8n.yaml")
    peer.model.load_state_dict(load_file(tensors))
    peer.ckpt = {}
    peer.save(out)
    return out


def describe(device: str) -> str:
    """The hardware, the versions and both sides' thread counts."""
    from importlib.metadata import version

    import torch

    from yolo_lite.workflow.common.hardware import fast_dtype

    where = torch.device(device)
    chip = torch.cuda.get_device_name(where) if where.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    versions = f"torch {torch.__version__}, ultralytics {version('ultralytics')}"
    return f"{chip}, {fast_dtype(where)}; {versions}; {CORES} threads for each side"


def peer_process(options: dict[str, Any]) -> None:
    start = options.pop("start", None)
    model = load_peer(start or "yolov8n.yaml")
    import torch

    stamps: list[float] = []

    def stamp(_trainer: Any) -> None:
        if options["device"] != "cpu":
            torch.cuda.synchronize()
        elif torch.get_num_threads() != CORES:
            raise SystemExit(f"the peer trains on {torch.get_num_threads()} threads, not {CORES}")
        stamps.append(time.perf_counter())

    model.add_callback("on_train_epoch_start", stamp)
    model.add_callback("on_train_epoch_end", stamp)  # before its validation
    model.train(pretrained=start is not None, **options)
    seconds = [end - start for start, end in zip(stamps[::2], stamps[1::2])]
    Path(options["project"], options["name"], "epochs.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    peer_process(json.loads(sys.argv[1]))
