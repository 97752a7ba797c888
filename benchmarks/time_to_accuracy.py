"""Test accuracy against training time, ours and Ultralytics' YOLOv8n, on the same data and cores.

    python benchmarks/time_to_accuracy.py steel steel-defects --out DIR --coco yolov8n-coco.safetensors

The first word is one of `PLANS`, and the second a YOLO dataset's folder with a test split. --coco is the state dict of
Ultralytics' COCO-trained YOLOv8n. Each time is that of a whole process. Started again, it runs only what is missing.
"""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Literal

import tyro
from judge import Judge
from PIL import Image
from sides import CORES, Timed, describe, peer_start, train_ours, train_peer

from yolo_lite import load_dataset

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
TEACHER = "{out}/yolov8n-{seed}/best.safetensors"
COCO_TEACHER = "{out}/init-{seed}/best.safetensors"
UNLABELLED = "distill --size 192 --epochs 160 --recipe lite --unlabelled {out}/unlabelled"
FIVE_MINUTES = 2 * 5 / 60 / CORES  # of two cores, in hours

# A row is the peer's options, or our command. {out} is DIR, and {coco} the COCO weights, converted.
# Each {seed} of a student has a teacher of its own, so that the spread includes the teacher's.
PLANS: dict[str, dict[str, Any]] = {
    "steel": {
        "peer": {"epochs": 30},
        "peer-coco": {"epochs": 30, "coco": True},
        "yolov8n": "train --size 192 --epochs 30",
        "lite-short": "train --size 192 --epochs 11 --model lite --validations 2",
        "lite": "train --size 192 --epochs 60 --model lite",
        "lite-distilled": f"distill --size 192 --epochs 60 --recipe lite --teacher {TEACHER}",
        "init-short": "train --size 192 --epochs 12 --init {coco} --validations 3",
        "init": "train --size 192 --epochs 30 --init {coco}",
        "lite-distilled-coco": f"distill --size 192 --epochs 60 --recipe lite --teacher {COCO_TEACHER}",
        "backbone": f"train --size 192 --epochs 20 --backbone {BACKBONE}",
    },
    "rail": {
        "peer": {"epochs": 100},
        "peer-coco": {"epochs": 40, "coco": True},
        "yolov8n": "train --size 192 --epochs 100",
        "yolov8n-416": "train --size 416 --epochs 20",
        "lite-short": "train --size 192 --epochs 65 --model lite --validations 2",
        "lite": "train --size 192 --epochs 200 --model lite",
        "lite-distilled": f"distill --size 192 --epochs 200 --recipe lite --teacher {TEACHER}",
        "init-short": "train --size 192 --epochs 15 --init {coco} --validations 3",
        "init": "train --size 192 --epochs 40 --init {coco}",
        "lite-distilled-coco": f"distill --size 192 --epochs 200 --recipe lite --teacher {COCO_TEACHER}",
        "backbone": f"train --size 192 --epochs 40 --backbone {BACKBONE}",
    },
    "few": {
        "peer-coco": {"epochs": 100, "coco": True},
        "lite": "train --size 192 --epochs 200 --model lite",
        "backbone": f"train --size 192 --epochs 80 --backbone {BACKBONE}",
        "lite-unlabelled": f"{UNLABELLED} --teacher {{out}}/backbone-{{seed}}/best.safetensors",
        "init": "train --size 192 --epochs 40 --init {coco}",
        "lite-unlabelled-coco": f"{UNLABELLED} --teacher {COCO_TEACHER}",
    },
    "bolts": {
        "peer-coco": {"epochs": 100, "coco": True, "time": FIVE_MINUTES},
        "peer-sliced": {"epochs": 100, "coco": True, "time": FIVE_MINUTES, "sliced": True},
        "lite": "train --model lite",
        "yolov8n": "train",
    },
}
PLANS["crowded"] = PLANS["steel"]  # unchanged, since nothing is tuned on it


def keep_few(data: Path, unlabelled: Path, count: int = 100) -> None:
    """Leave `count` training images, and move the others out, without their labels."""
    images = sorted((data / "train/images").iterdir())
    unlabelled.mkdir()
    for image in set(images) - set(random.Random(0).sample(images, count)):
        image.rename(unlabelled / image.name)
        (data / "train/labels" / f"{image.stem}.txt").unlink()


def write_slices(data: Path, out: Path, side: int) -> Path:
    """The dataset in slices that overlap by a fifth, with each box of which a fifth shows."""
    from sahi.slicing import get_slice_bboxes

    for split in ("train", "val"):
        dataset = load_dataset(data, split)
        for kind in ("images", "labels"):
            (out / split / kind).mkdir(parents=True)
        for sample in dataset.samples:
            photo, areas = Image.open(sample.path), (sample.boxes[:, 2:] - sample.boxes[:, :2]).prod(dim=1)
            for x, y, *_ in get_slice_bboxes(*sample.shape, side, side, False, 0.2, 0.2):
                low, high = ((sample.boxes - sample.boxes.new_tensor([x, y, x, y])) / side).clamp(0, 1).chunk(2, dim=1)
                shown = (high - low).prod(dim=1) * side**2 > areas / 5
                rows = zip(
                    sample.labels[shown].tolist(), ((low + high) / 2)[shown].tolist(), (high - low)[shown].tolist()
                )
                name = f"{sample.path.stem}-{x}-{y}"
                photo.crop((x, y, x + side, y + side)).save(out / split / f"images/{name}.jpg", quality=95)
                text = "".join(f"{label} {cx} {cy} {w} {h}\n" for label, (cx, cy), (w, h) in rows)
                (out / split / f"labels/{name}.txt").write_text(text)
    (out / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames: {dataset.classes}\n")
    return out


def converted(coco: Path, out: Path) -> Path:
    if not out.exists():
        script = Path(__file__).parents[1] / "examples/from_ultralytics.py"
        subprocess.run([sys.executable, script, coco, "--out", out], check=True)
    return out


def run_row(row: Any, seed: int, out: Path, size: int, coco: Path | None) -> Timed:
    """Train into the folder `out`, beside which lies the copy of the data."""
    data = out.parent / "data"
    if coco is None and "coco" in str(row):
        raise SystemExit(f"{out.name} needs --coco")
    if isinstance(row, str):
        start = converted(coco, out.parent / "coco.safetensors") if "{coco}" in row else None
        words = [word.format(out=out.parent, coco=start, seed=seed) for word in row.split()]
        return train_ours(data, out, *words, "--seed", seed, "--device", "cpu")
    options = dict(row)
    if options.pop("coco", False):
        options["start"] = str(peer_start(coco, out.with_suffix(".pt")))
    if options.pop("sliced", False):
        data = write_slices(data, out.with_name(f"{out.name}-slices"), size)
    return train_peer(data, out, size=size, device="cpu", seed=seed, **options)


def main(
    plan: Literal["steel", "rail", "few", "crowded", "bolts"],
    data: Path,
    /,
    out: Path,
    coco: Path | None = None,
    rows: tuple[str, ...] = (),
    seeds: int = 3,
) -> None:
    """The --rows, by default all, run with each of --seeds."""
    out, size = out.resolve(), 640 if plan == "bolts" else 192
    if not (out / "data").exists():
        shutil.copytree(data, out / "data", copy_function=shutil.copyfile)
        if plan == "few":
            keep_few(out / "data", out / "unlabelled")
    judge = Judge(out / "data", size, "cpu")
    print(describe("cpu"), "| row | runs | seconds | mAP@50 | mAP@50-95 |", "|---|---|---|---|---|", sep="\n")
    for name in rows or PLANS[plan]:
        row, results = PLANS[plan][name], []
        for seed in range(seeds):
            folder = out / f"{name}-{seed}"
            record = folder.with_suffix(".json")
            result = (
                json.loads(record.read_text()) if record.exists() else asdict(run_row(row, seed, folder, size, coco))
            )
            record.write_text(json.dumps(result, default=str))
            if "scores" not in result:
                score = judge.ours if isinstance(row, str) else judge.sliced if "sliced" in row else judge.peer
                result["scores"] = score(Path(result["weights"]))
                record.write_text(json.dumps(result, default=str))
            results.append([result["seconds"], *(100 * value for value in result["scores"])])
        cells = [f"{fmean(x):.1f}" + (f" ± {stdev(x):.1f}" if len(x) > 1 else "") for x in zip(*results)]
        print(f"| {name} | {len(results)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
