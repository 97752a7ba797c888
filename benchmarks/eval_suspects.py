"""Whether the suspect labels that `eval --out` lists first are the wrong ones.

    python benchmarks/eval_suspects.py WEIGHTS DATA [--split val] [--trials 100]

Each trial spoils a twentieth of the split's labels in memory, and looks at as many suspects as it spoiled labels. A
place in that list which stays empty, and a label that was wrong before, count against it. By chance, one label in
twenty is spoiled. The same is given for photos, of which more are spoiled where they have several labels.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from yolo_lite import Detector, load_dataset
from yolo_lite.metrics import overlaps
from yolo_lite.workflow.common.data.samples import Dataset, Sample
from yolo_lite.workflow.evaluation.suspects import Suspect, find_suspects
from yolo_lite.workflow.inference.evaluate import detect_all

SHARE = 0.05
Spoiled = list[tuple[Path, list[float]]]  # each spoiled label's photo and box


def spoil(dataset: Dataset, deleted: float, rng: np.random.Generator) -> tuple[list[Sample], Spoiled]:
    """`deleted` is the chance that a spoiled label is deleted. Otherwise it is given another class."""
    samples, classes, spoiled = list(dataset.samples), len(dataset.classes), []
    labels = [(photo, row) for photo, sample in enumerate(samples) for row in range(len(sample.labels))]
    for photo, row in sorted(rng.choice(labels, round(SHARE * len(labels)), replace=False).tolist(), reverse=True):
        sample = samples[photo]
        spoiled.append((sample.path, sample.boxes[row].tolist()))
        chosen = torch.arange(len(sample.labels)) == row
        if rng.random() < deleted:
            samples[photo] = replace(sample, boxes=sample.boxes[~chosen], labels=sample.labels[~chosen])
        else:
            samples[photo] = replace(sample, labels=(sample.labels + chosen * int(rng.integers(1, classes))) % classes)
    return samples, spoiled


def label_rate(suspects: list[Suspect], spoiled: Spoiled) -> float:
    """The share of the spoiled labels that one of the first suspects lies on, with an IoU of 0.5."""
    first = suspects[: len(spoiled)]
    pairs = overlaps(torch.tensor([s.box for s in first]), torch.tensor([box for _, box in spoiled]), 0.5)
    hits = {i: j for i, j, _ in reversed(pairs) if first[i].sample.path == spoiled[j][0]}  # one for each suspect
    return len(set(hits.values())) / len(spoiled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("data")
    parser.add_argument("--split", default="val")
    parser.add_argument("--trials", type=int, default=100)
    args = parser.parse_args()
    detector = Detector.load(args.weights)
    dataset = load_dataset(args.data, args.split).with_classes(detector.classes)
    detections = list(detect_all(detector, dataset, True))
    labels = sum(len(sample.labels) for sample in dataset.samples)
    print(
        f"{len(dataset)} photos, {labels} labels, {len(find_suspects(dataset.samples, detections))} suspects unspoiled"
    )

    for name, deleted in {"swapped or deleted": 0.5, "swapped": 0, "deleted": 1}.items():
        rng, rows = np.random.default_rng(0), []
        for _ in range(args.trials):
            samples, spoiled = spoil(dataset, deleted, rng)
            suspects, photos = find_suspects(samples, detections), {path for path, _ in spoiled}
            first = list(dict.fromkeys(suspect.sample.path for suspect in suspects))[: len(photos)]
            rates = label_rate(suspects, spoiled), len(photos.intersection(first)) / len(photos)
            rows.append([rates, (len(spoiled) / labels, len(photos) / len(dataset))])
        for unit, (rate, chance) in zip(("labels", "photos"), np.array(rows).T):
            times = rate / chance
            print(
                f"{name}, {unit}: {rate.mean():.0%} of the first, {times.mean():.1f} +- {times.std():.1f} times chance,"
                f" 5 times or more in {(times >= 5).sum()} of {args.trials} trials"
            )


if __name__ == "__main__":
    main()
