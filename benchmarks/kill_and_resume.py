"""Kill a training at random moments, resume it each time, and compare it with one that was left alone.

python benchmarks/kill_and_resume.py --out DIR
"""

import csv
import random
import subprocess
import sys
import time
from pathlib import Path

import tyro

from yolo_lite.workflow.common.data.synthetic import write_dataset

COMMANDS = {
    "distill": "yolo_lite distill --size 64 --epochs 16 --box-loss wiou --noise 0.03 --device cpu",
    "boltnet": "boltnet train --epochs 100 --device cpu",
}


def seconds(command: list[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main(out: Path, kills: int = 20, seed: int = 0) -> None:
    """Both `yolo-lite distill` and `boltnet train`, on a small synthetic dataset."""
    write_dataset(out / "data", train=48, val=8, test=8, size=128)
    rng = random.Random(seed)
    for name, flags in COMMANDS.items():
        command: list[str | Path] = [sys.executable, "-m", *flags.split(), out / "data", "--resume", "--out"]
        alone, killed = out / f"{name}-alone", out / f"{name}-killed"
        whole = seconds([*command, alone])
        idle = seconds([*command, alone])  # of a finished run: start-up alone
        landed = 0
        while landed < kills:
            try:  # on a time-out, `run` sends SIGKILL
                subprocess.run(
                    [*command, killed], capture_output=True, timeout=idle * 0.7 + rng.uniform(0, 2.4 * whole / kills)
                )
                break
            except subprocess.TimeoutExpired:
                landed += 1
        reached = sum(len(file.read_text().splitlines()) - 1 for file in killed.rglob("metrics.csv"))
        seconds([*command, killed])

        files = [file.relative_to(alone) for file in alone.rglob("*.safetensors")]
        same = sum((alone / file).read_bytes() == (killed / file).read_bytes() for file in files)
        mine, theirs = (epochs(folder) for folder in (killed, alone))
        print(f"{name}: {landed} kills over the first {reached} of {len(theirs)} epochs; ", end="")
        print(f"{same} of {len(files)} weights files identical; {len(mine)} rows of metrics")
        if same < len(files) or mine != theirs:
            raise SystemExit("the runs differ")
        if landed < kills:
            raise SystemExit("the run ended before the last kill; try another --seed")


def epochs(folder: Path) -> list[str]:
    tables = (file.read_text().splitlines() for file in sorted(folder.rglob("metrics.csv")))
    return [row["epoch"] for table in tables for row in csv.DictReader(table)]


if __name__ == "__main__":
    tyro.cli(main)
