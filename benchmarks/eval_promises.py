"""How often a threshold from `eval --recall` keeps its promise on fresh synthetic photos.

    python benchmarks/eval_promises.py WEIGHTS [--photos 4000] [--size 256] [--trials 400]

WEIGHTS were trained on synthetic track of that size. New scenes are drawn and searched once, as they are and again
with one in ten blurred, which makes a photo's objects fail together. Each trial takes some as validation photos and
measures recall on all the others. Those are a sample too, so their noise counts against the promise. For comparison,
"plain" is the threshold at which the validation photos just reach the recall.
"""

import argparse
from itertools import product

import numpy as np
import torch
from PIL import ImageFilter

from yolo_lite import Detector
from yolo_lite.workflow.common.data.synthetic import CLASSES, draw_scene
from yolo_lite.workflow.evaluation.promises import object_scores, promise
from yolo_lite.workflow.inference.evaluate import EVAL_CONF


def search(detector: Detector, photos: int, size: int) -> dict[str, np.ndarray]:
    """A row of (photo, class, score) for each object."""
    rng, rows = np.random.default_rng(2024), {"sharp": [], "a tenth blurred": []}
    for photo in range(photos):
        image, boxes, labels = draw_scene(rng, size)
        truth = {
            "boxes": torch.tensor(boxes),
            "labels": torch.tensor([detector.classes.index(CLASSES[c]) for c in labels]),
        }
        blurred = [image.filter(ImageFilter.GaussianBlur(rng.uniform(0, size / 80)))] if rng.random() < 0.1 else []
        found = detector([image, *blurred], EVAL_CONF)
        for own, result in zip(rows.values(), (found[0], found[-1])):
            own += [(photo, label, score) for label, score in zip(labels, object_scores(result, truth))]
    return {name: np.array(own) for name, own in rows.items()}


def trial(rows: np.ndarray, validation: np.ndarray, recall: float) -> list[tuple[float, float]]:
    """For each class with a promise, the recall on the other photos at its threshold and at the plain one."""
    photos, labels, scores = rows.T
    chosen, recalls = np.isin(photos, validation), []
    for label in range(len(CLASSES)):
        own, fresh = (labels == label) & chosen, scores[(labels == label) & ~chosen]
        if (threshold := promise(photos[own], scores[own], recall).threshold) is not None:
            plain = np.quantile(scores[own], 1 - recall, method="lower")
            recalls.append((np.mean(fresh >= np.float32(threshold)), np.mean(fresh >= plain)))
    return recalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("--photos", type=int, default=4000)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--trials", type=int, default=400)
    args = parser.parse_args()
    searched = search(Detector.load(args.weights), args.photos, args.size)
    for (name, rows), (recall, count) in product(searched.items(), [(0.9, 200), (0.95, 400), (0.98, 1000)]):
        rng = np.random.default_rng(0)
        trials = (trial(rows, rng.choice(args.photos, count, replace=False), recall) for _ in range(args.trials))
        ours, plain = np.array([pair for pairs in trials for pair in pairs]).reshape(-1, 2).T
        line = f"{name}, recall {recall}, {count} photos: {len(ours)} promises of {args.trials * len(CLASSES)} asked"
        if len(ours):
            line += f", {np.mean(ours >= recall):.1%} kept (plain {np.mean(plain >= recall):.1%})"
            line += f", mean recall {ours.mean():.3f}"
        print(line)


if __name__ == "__main__":
    main()
