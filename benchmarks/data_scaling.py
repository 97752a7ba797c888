"""How the time of `load_dataset`, `training_splits` and `check` grows with a dataset ten times the size.

    python benchmarks/data_scaling.py DATA FOLDER [--repeats 3]

DATA is a YOLO dataset with `SPLIT/images` and `SPLIT/labels`. The larger one is written to FOLDER, unless it is there
from an earlier run. It holds each image once as it is and nine times rolled by a random offset: plain copies would be
recognised by their bytes, and make the search look cheaper than it is. Times are the best of the repeats, in one
process, so without the time of importing torch.
"""

import argparse
import contextlib
import io
import logging
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image, ImageChops

from yolo_lite import load_dataset
from yolo_lite.workflow.check import check
from yolo_lite.workflow.common.data.splits import training_splits


def write_tenfold(data: Path, folder: Path) -> None:
    rng = random.Random(0)
    shutil.copytree(data, folder, copy_function=shutil.copyfile)
    for file in sorted(folder.glob("*/images/*.jpg")):
        labels = file.parent.parent / "labels" / f"{file.stem}.txt"
        with Image.open(file) as image:
            for number in range(1, 10):
                rolled = ImageChops.offset(image, rng.randrange(image.width), rng.randrange(image.height))
                rolled.save(file.with_stem(f"{file.stem}-{number}"), qtables=image.quantization)
                shutil.copyfile(labels, labels.with_stem(f"{file.stem}-{number}"))


def quiet_check(data: Path) -> None:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        check(data, Path(out))


def seconds(job: Callable[[Path], object], data: Path) -> float:
    start = time.perf_counter()
    job(data)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if not options.folder.exists():
        write_tenfold(options.data, options.folder)

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    jobs = {
        "load_dataset": load_dataset,
        "training_splits": lambda data: training_splits(data, 0),
        "check": quiet_check,
    }
    for name, job in jobs.items():
        times = [(seconds(job, options.data), seconds(job, options.folder)) for _ in range(options.repeats)]
        once, tenfold = map(min, zip(*times))
        print(f"{name:16} {once:6.2f} s {tenfold:6.2f} s   {tenfold / once:.1f} times", flush=True)


if __name__ == "__main__":
    main()
