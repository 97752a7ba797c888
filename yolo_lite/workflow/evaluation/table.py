"""What `eval --json` prints, as text."""

from collections.abc import Sequence
from typing import Any

COLUMNS = {"precision": "precision", "recall": "recall", "map50": "mAP@50", "map50_95": "mAP@50-95"}


def table(result: dict[str, Any]) -> str:
    """The scores and then the operating point, each with a row for each class and one for all."""
    scores = [["class", "boxes", *COLUMNS.values()]]
    point = [["class", "conf", "precision", "recall", "false alarms per photo"]]
    for name, row in [*result["per_class"].items(), ("all", result)]:
        scores.append(
            [name, str(row["instances"]), *("-" if row[key] is None else f"{row[key]:.3f}" for key in COLUMNS)]
        )
        conf = "-" if isinstance(row["confidence"], dict) else f"{row['confidence']:g}"
        alarms = f"{row['false_alarms_per_photo']:.3f} ({span(row['false_alarms_interval'])})"
        point.append([name, conf, span(row["precision_interval"]), span(row["recall_interval"]), alarms])
    return "\n\n".join(
        [
            f"Images scored: {result['images']:,} ({result['split']} split).",
            aligned(scores),
            "Precision and recall count scores from conf up, at IoU 0.5. Their 95% intervals:",
            aligned(point),
        ]
    )


def span(interval: Sequence[float]) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def aligned(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    return "\n".join("   ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
