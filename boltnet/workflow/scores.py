"""Accuracy with its interval, the per-class report (the paper's Eq. 15 to 18), and how both are printed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Z = 1.959964  # 95% of a normal distribution lies within this many deviations of its mean
MEASURES = ("precision", "recall", "f1")


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """Wilson's (1927) 95% interval for an accuracy. Unlike p +- z sqrt(p (1 - p) / n), it has a width at 100%."""
    centre = (right + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(right * (total - right) / total + Z**2 / 4) / (total + Z**2)
    return max(centre - half, 0), min(centre + half, 1)  # rounding may overshoot


def make_report(labels: Tensor, predicted: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Scores from 0 to 1 for true and predicted class indices (N,). The confusion matrix has a row per true class.

    A score with nothing to divide by is 0. Averages leave out classes that neither occur nor are predicted.
    """
    n = len(classes)
    confusion = torch.bincount(labels * n + predicted, minlength=n * n).view(n, n)
    hits, support, claimed = confusion.diag().double(), confusion.sum(dim=1), confusion.sum(dim=0)
    # Eq. 16 to 18, (3, classes)
    table = torch.stack([hits / claimed, hits / support, 2 * hits / (claimed + support)]).nan_to_num()
    right, total = int(hits.sum()), len(labels)
    return {
        "accuracy": right / total,  # Eq. 15
        "interval": wilson_interval(right, total),
        "right": right,
        "total": total,
        "classes": {
            name: {**dict(zip(MEASURES, row)), "support": count}
            for name, row, count in zip(classes, table.T.tolist(), support.tolist())
        },
        "macro": dict(zip(MEASURES, table[:, support + claimed > 0].mean(dim=1).tolist())),
        "weighted": dict(zip(MEASURES, ((table * support).sum(dim=1) / total).tolist())),
        "confusion": confusion.tolist(),
    }


def describe(report: Mapping[str, Any], split: str) -> str:
    """A report as text, laid out like the paper's Table 6, with the confusion matrix below."""
    (low, high), total = report["interval"], report["total"]
    averages = [(f"{kind} average", {**report[kind], "support": total}) for kind in ("macro", "weighted")]
    rows = [*report["classes"].items(), *averages]
    width = max(len(name) for name, _ in rows)
    accuracy = f"{report['accuracy']:.2%} ({report['right']} of {total})"
    lines = [f"{split} accuracy {accuracy}, 95% interval {low:.1%} to {high:.1%}"]
    lines += ["", f"{'':{width}}" + "".join(f"{title:>11}" for title in (*MEASURES, "support"))]
    lines += [
        f"{name:{width}}" + "".join(f"{row[measure]:11.3f}" for measure in MEASURES) + f"{row['support']:11}"
        for name, row in rows
    ]
    lines += ["", "Confusion matrix: a row for each true class, and predictions across in the same order"]
    lines += [
        f"{name:{width}}" + "".join(f"{count:7}" for count in counts)
        for name, counts in zip(report["classes"], report["confusion"])
    ]
    return "\n".join(lines)
