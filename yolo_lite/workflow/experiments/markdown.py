"""A table's measurements beside the paper's, as Markdown and CSV."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from yolo_lite.workflow.common.costs import parameter_count
from yolo_lite.workflow.common.files import write_csv, write_whole
from yolo_lite.workflow.common.verdicts import RULE, judge, pooled_spread
from yolo_lite.workflow.common.weights import load_weights
from yolo_lite.workflow.inference.detector import Detector, load_model

from .costs import frame_rates, gflops
from .jobs import Runs
from .tables import Claim, Experiment, Row, Table

SCORES = {"precision": "P", "recall": "R", "map50": "mAP@50", "map50_95": "mAP@50-95"}
COLUMNS = {**SCORES, "gflops": "GFLOPs", "fps": "FPS"}

Measured = Mapping[str, Mapping[str, list[float]]]  # experiment's name -> metric -> one value for each repeat


def measure(runs: Runs, experiments: Sequence[Experiment]) -> Measured:
    """Scores in percent for each seed, and each graph's costs."""
    graph = {e.name: load_weights(runs.weights(runs.jobs(e)[0]), "detector")[1].model for e in experiments}
    weights = {graph[e.name]: runs.weights(runs.jobs(e)[0]) for e in experiments}
    detectors = {name: Detector.load(path, runs.config.device) for name, path in weights.items()}
    rates = frame_rates(detectors, runs.held_out(runs.seeds[0])[0][0])
    costs: dict[str, dict[str, list[float]]] = {}
    for name in detectors:
        model, _ = load_model(weights[name])
        costs[name] = {"parameters": [parameter_count(model)], "gflops": [gflops(model)], "fps": rates[name]}
    return {
        e.name: {key: [100 * runs.scores(job)[key] for job in runs.jobs(e)] for key in SCORES} | costs[graph[e.name]]
        for e in experiments
    }


def write_table(out: Path, number: int, table: Table, measured: Measured, method: str) -> str:
    """Write tableN.md and tableN.csv. Returns the Markdown."""
    header = ["", "runs", *COLUMNS.values(), "parameters"]
    scores = markdown(header, (cells(row, measured[row.experiment.name]) for row in table.rows))
    claims = markdown(
        ["claim", "claimed gain", "measured gain", "verdict"], (verdict(c, table, measured) for c in table.claims)
    )
    text = f"## Table {number}. {table.title}\n\n{method}\n\n{scores}\n\n{claims}\n\n{RULE}\n"
    write_whole(out / f"table{number}.md", text.encode())
    write_csv(out / f"table{number}.csv", (record(row, measured[row.experiment.name]) for row in table.rows))
    return text


def cells(row: Row, values: Mapping[str, list[float]]) -> list[str]:
    def cell(key: str) -> str:
        spread = f" ± {stdev(values[key]):.1f}" if key in SCORES and len(values[key]) > 1 else ""
        printed = getattr(row.printed, key, None)
        return f"{fmean(values[key]):.1f}{spread}" + (f" ({printed})" if printed else "")

    return [row.label, str(len(values["map50"])), *map(cell, COLUMNS), f"{values['parameters'][0]:,}"]


def record(row: Row, values: Mapping[str, list[float]]) -> dict[str, Any]:
    fields = {"row": row.label, "runs": len(values["map50"]), "parameters": values["parameters"][0]}
    for key in COLUMNS:
        fields[key] = round(fmean(values[key]), 3)
        fields[f"{key}_sd"] = round(stdev(values[key]), 3) if len(values[key]) > 1 else None
        fields[f"{key}_paper"] = getattr(row.printed, key, None)
    return fields


def verdict(claim: Claim, table: Table, measured: Measured) -> list[str]:
    rows = {row.label: row for row in table.rows}
    pair = rows[claim.better], rows[claim.worse]
    better, worse = (measured[row.experiment.name][claim.metric] for row in pair)
    printed = [getattr(row.printed, claim.metric, None) for row in pair]
    # Frames a second depend on the machine, so a gain in speed is in per cent of the slower row's.
    unit, scale = ("%", 100 / fmean(worse)) if claim.metric == "fps" else ("", 1)
    claimed = claim.gain
    if claimed is None and (high := printed[0]) and (low := printed[1]):
        claimed = 100 * (high / low - 1) if unit else high - low
    repeats = {tuple(values[claim.metric]) for values in measured.values()}  # a set, as rows share their graph's speed
    gain, margin, word = judge(better, worse, (claimed or 0) / scale, pooled_spread(repeats))
    found = f"{scale * gain:+.1f}{unit}" + ("" if margin is None else f" ± {scale * margin:.1f}")
    title = f"{claim.better} over {claim.worse}, in {COLUMNS[claim.metric]}"
    return [title, "none" if claimed is None else f"{claimed:+.1f}{unit}", found, word]


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
