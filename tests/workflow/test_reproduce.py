"""The tables: which runs they make, what they report, and how a claim is judged."""

import csv
import json
import logging
from statistics import fmean, stdev

import pytest

from yolo_lite import TrainConfig, build_model
from yolo_lite.__main__ import main
from yolo_lite.workflow.common.verdicts import judge, pooled_spread
from yolo_lite.workflow.experiments.costs import gflops
from yolo_lite.workflow.experiments.jobs import Runs
from yolo_lite.workflow.experiments.tables import TABLES


def test_shared_runs_train_once_and_the_tables_hold_their_scores(quick, squares, tmp_path, caplog, capsys):
    out = tmp_path / "out"
    command = ["reproduce", str(squares), "--out", str(out), "--size", "64", "--epochs", "1", "--seeds", "2"]
    with caplog.at_level(logging.INFO):
        main([*command, "--table", "8"])
        first = {file: file.stat().st_mtime_ns for file in out.glob("runs/*/best.safetensors")}
        main([*command, "--table", "5", "8"])
    assert "6 runs, of which 0 are done" in caplog.text and "10 runs, of which 6 are done" in caplog.text
    assert len(first) == 6 and all(file.stat().st_mtime_ns == then for file, then in first.items())

    scores = [100 * json.loads(file.read_text())["map50"] for file in out.glob("runs/student-cwd+-*/held_out.json")]
    with (out / "table5.csv").open() as file:
        row = list(csv.DictReader(file))[-1]
    assert (float(row["map50"]), float(row["map50_sd"])) == pytest.approx((fmean(scores), stdev(scores)), abs=1e-3)
    assert row["map50_paper"] == "96.3"
    assert "| CWD+ over CWD, in mAP@50-95 | +1.1 |" in (out / "table5.md").read_text()
    assert (out / "activations.png").exists()

    with pytest.raises(SystemExit):
        main([*command, "--table", "8", "--lr", "0.1"])
    assert "lr was 0.005" in capsys.readouterr().err


def test_figures_12_and_13_come_with_tables_1_and_6(quick, squares, tmp_path, monkeypatch):
    for number in (1, 6):
        monkeypatch.setitem(TABLES, number, TABLES[3]._replace(rows=TABLES[3].rows[:1], claims=[]))
    main(
        [
            "reproduce",
            str(squares),
            "--out",
            str(tmp_path / "out"),
            *["--size", "64", "--epochs", "1", "--seeds", "1", "--table", "1", "6"],
        ]
    )
    assert {file.name for file in (tmp_path / "out").glob("*.png")} == {"figure12.png", "figure13.png"}


@pytest.mark.parametrize("test", ["train", "val"])
def test_a_test_split_that_is_another_split_is_not_scored_as_one(squares, tmp_path, test):
    with (squares / "data.yaml").open("a") as file:
        file.write(f"test: {test}/images\n")
    assert Runs(squares, tmp_path / "out", TrainConfig(), seeds=1).test is None


def test_every_row_can_be_trained_and_every_claim_names_two_rows():
    settings = {}
    for table in TABLES.values():
        for row in table.rows:
            e = row.experiment
            config = TrainConfig(**e.changes), e.length, e.teacher and e.teacher.name
            assert settings.setdefault(e.name, config) == config  # one folder, one meaning
        assert {label for claim in table.claims for label in claim[:2]} <= {row.label for row in table.rows}


@pytest.mark.parametrize(("model", "wanted"), [("yolov8n", 8.09), ("yolov8n-t", 10.96), ("yolov8n-s", 7.30)])
def test_folded_gflops(model, wanted):
    assert 100 * gflops(build_model(model, 4), size=64) == pytest.approx(wanted, abs=0.015)


@pytest.mark.parametrize(
    ("gain", "claimed", "word"),
    [(1.6, 2.5, "holds"), (1.1, 2.5, "holds, but by less"), (0.9, 1.5, "cannot be told"), (0.4, 1.5, "does not hold")],
)
def test_a_verdict_compares_the_gains_range_with_zero_and_with_the_claim(gain, claimed, word):
    assert judge([gain, gain], [0, 0], claimed, spread=0.5) == (gain, 1.0, word)


def test_the_spread_is_pooled_within_rows_and_unknown_without_repeats():
    assert pooled_spread([[1, 2, 3], [10, 13, 16], [99]]) == pytest.approx(5**0.5)
    assert pooled_spread([[1, 2, 3], [5]]) is None
    assert judge([9], [0], claimed=1, spread=None).word == "cannot be told"
