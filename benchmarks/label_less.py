"""Whether labelling the top of `predict --labels`' ranking teaches more than labelling photos at random.

    python benchmarks/label_less.py DATA --out FOLDER [--seeds 3] [--epochs 30]

For each seed, a first model trains on 100 of DATA's training photos and ranks the others. Then 100 more photos get
their true labels, either the ranking's first or a random choice, and training goes on from the first model. DATA must
be in YOLO's form, with train, val and test. Finished runs in FOLDER are kept, so the script can be stopped and rerun.
"""

import argparse
import csv
import random
import statistics
from pathlib import Path

import yaml

from yolo_lite import Detector, TrainConfig, load_dataset, train
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.inference.predict import predict

ROUND = 100


def trained(photos: list[Path], data: Path, out: Path, config: TrainConfig) -> Path:
    """Weights from these training photos, with DATA's validation photos."""
    val = load_dataset(data, "val")
    splits = {"train": list(map(str, photos)), "val": [str(sample.path) for sample in val.samples]}
    out.mkdir(parents=True, exist_ok=True)
    (out / "data.yaml").write_text(yaml.safe_dump(splits | {"names": val.classes}))
    train(out / "data.yaml", out.with_name(f"{out.name}-run"), config, resume=True)
    return out.with_name(f"{out.name}-run") / "best.safetensors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=30, help="of the second round; the first has twice as many")
    args = parser.parse_args()
    photos = {sample.path.name: sample.path for sample in load_dataset(args.data).samples}
    test, scores = load_dataset(args.data, "test"), {"first": [], "ranked": [], "random": []}
    for seed in range(args.seeds):
        folder, common = args.out / f"seed{seed}", {"model": "lite", "size": 192, "seed": seed, "validations": 1}
        shuffled = random.Random(seed).sample(list(photos.values()), len(photos))
        known, pool = shuffled[:ROUND], shuffled[ROUND:]
        weights = {"first": trained(known, args.data, folder / "first", TrainConfig(epochs=2 * args.epochs, **common))}
        predict(
            weights["first"], list(map(str, pool)), out=folder / "found", labels=True, no_pictures=True, resume=True
        )
        with (folder / "found/ranking.csv").open(encoding="utf-8-sig", newline="") as file:
            ranking = [photos[Path(row["file"]).name] for row in csv.DictReader(file)]
        for name, order in {"ranked": ranking, "random": pool}.items():
            config = TrainConfig(epochs=args.epochs, init=weights["first"], **common)
            weights[name] = trained(known + order[:ROUND], args.data, folder / name, config)
        for name, file in weights.items():
            scores[name].append(100 * evaluate(Detector.load(file), test).map50_95)
        print(f"seed {seed}:", *(f"{name} {values[-1]:.1f}" for name, values in scores.items()), flush=True)
    print("| labels | test mAP@50-95 | each seed |\n|---|---|---|")
    for name, values in scores.items():
        print(f"| {name} | {statistics.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)} |")


if __name__ == "__main__":
    main()
