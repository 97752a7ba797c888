"""A classifier's scores by class name, as they are saved and printed."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from boltnet.metrics import score_labels, wilson_interval

MEASURES = ("precision", "recall", "f1")


def make_report(labels: Tensor, predicted: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """The scores of true and predicted class indices (N,), ready for JSON."""
    scores = score_labels(labels, predicted, len(classes))
    right, total = int(scores.confusion.trace()), len(labels)
    return {
        "accuracy": scores.accuracy,
        "interval": wilson_interval(right, total),
        "right": right,
        "total": total,
        "classes": {
            name: {**dict(zip(MEASURES, row)), "support": count}
            for name, row, count in zip(classes, scores.by_class.tolist(), scores.confusion.sum(dim=1).tolist())
        },
        "macro": dict(zip(MEASURES, scores.macro.tolist())),
        "weighted": dict(zip(MEASURES, scores.weighted.tolist())),
        "confusion": scores.confusion.tolist(),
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
