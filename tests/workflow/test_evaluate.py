"""`yolo-lite eval`, with a detector that finds painted rectangles and labels that disagree with it in known ways."""

import csv
import json
import os
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

from tests.workflow.dataset_files import save, write
from tests.workflow.detectors import CLASSES, exact_detector, paint
from yolo_lite.__main__ import main
from yolo_lite.workflow.common.data.samples import Sample
from yolo_lite.workflow.evaluation import page
from yolo_lite.workflow.evaluation.suspects import find_suspects
from yolo_lite.workflow.inference.detector import Detector

A, B, C, D = ((16 * i + 2, 10, 16 * i + 12, 30) for i in range(4))
# File -> (what is painted, and so found; what is labelled). Class 0 scores 0.905, and class 1 0.605.
PHOTOS = {
    "all_four": ([(0, *A), (0, *C), (1, *D)], [(1, *A), (0, *B), (1, 50, 10, 60, 16)]),
    "clean": ([(0, *A), (1, *B)], [(0, *A), (1, *B)]),
    "empty": ([], []),
    "extra": ([(0, *A), (1, *B)], [(0, *A)]),
}


def write_split(split, photos, classes=CLASSES):
    for name, (painted, labelled) in photos.items():
        save(paint(64, 64, painted), Path(f"set/images/{split}/{name}.png"))
        rows = [(c, (x1 + x2) / 128, (y1 + y2) / 128, (x2 - x1) / 64, (y2 - y1) / 64) for c, x1, y1, x2, y2 in labelled]
        write(Path(f"set/labels/{split}/{name}.txt"), "".join(" ".join(map(str, row)) + "\n" for row in rows))
    splits = {folder.name: f"images/{folder.name}" for folder in Path("set/images").iterdir()}
    write(Path("set/data.yaml"), json.dumps({**splits, "names": classes}))


@pytest.fixture(autouse=True)
def loads(tmp_path, monkeypatch):
    """The options of each call of `Detector.load`."""
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **options: calls.append(options) or exact_detector())
    return calls


@pytest.fixture
def run(capsys):
    def run(*flags):
        main(["eval", "weights", "set", *flags])
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in flags else printed

    return run


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [list(row.values()) for row in csv.DictReader(file)]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, tag, attribute):
        return [attributes[attribute] for name, attributes in self.tags if name == tag]


def test_mistakes_are_sorted_into_four_kinds_with_the_worst_photo_first(run):
    write_split("val", PHOTOS)
    run("--out", "out")
    assert read_rows("out/photos.csv") == [  # objects, mistakes, missed, false alarm, wrong class, loose box, right
        ["images/val/all_four.png", *"3411110"],
        ["images/val/extra.png", *"1101001"],
        ["images/val/clean.png", *"2000002"],
        ["images/val/empty.png", *"0000000"],
    ]
    assert [row[:5] for row in read_rows("out/suspects.csv")] == [
        ["images/val/all_four.png", "missing", "normal", "0.905", "2.0"],
        ["images/val/all_four.png", "", "normal", "0.905", "34.0"],
        ["images/val/extra.png", "", "missing", "0.605", "18.0"],
    ]
    shown = Page("out/mistakes.html")
    assert [text for text in shown.texts if text.endswith(".png")][:2] == [
        f"images/val/{n}.png" for n in ("all_four", "extra")
    ]
    marks = list(zip(shown.values("g", "class"), shown.values("rect", "x")))
    assert sorted(marks[:3]) == [("loose_box", "78.12%"), ("missed", "28.12%"), ("wrong_class", "3.12%")]  # the truth
    assert sorted(marks[3:6]) == [("false_alarm", "53.12%"), ("loose_box", "78.12%"), ("wrong_class", "3.12%")]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such file names")
def test_the_page_needs_no_other_file_and_keeps_names_as_text(run, monkeypatch, tmp_path):
    classes, name = ["<i>$title", "=1+缺"], '<u>"&amp;'
    monkeypatch.setattr(Detector, "load", lambda *_, **__: exact_detector(classes=classes))
    write_split("val", {name: PHOTOS["all_four"], os.fsdecode(b"\xff"): PHOTOS["extra"]}, classes)
    run("--out", "out")
    shown = Page("out/mistakes.html")
    assert {f"images/val/{name}.png", "images/val/\\udcff.png", *classes} <= set(shown.texts)
    assert {"i", "u", "script"}.isdisjoint(tag for tag, _ in shown.tags) and str(tmp_path) not in "".join(shown.texts)
    links = [value for _, attributes in shown.tags for key, value in attributes.items() if key in ("href", "src")]
    assert links and all(link.startswith(("#", "data:image/jpeg")) for link in links)
    assert read_rows("out/suspects.csv")[0][1] == "'=1+缺"


def test_the_page_is_bounded_and_says_so_while_the_tables_are_whole(run, monkeypatch):
    for limit in ("MAX_PHOTOS", "MAX_SUSPECTS", "MAX_MARKS"):
        monkeypatch.setattr(page, limit, 1)
    write_split("val", PHOTOS)
    run("--out", "out")
    shown = Page("out/mistakes.html")
    assert (len(shown.values("image", "id")), len(shown.values("rect", "x"))) == (2, 3)
    assert "Photos with a mistake, worst first: 2 of 4 (1 shown)" in shown.texts
    assert (len(read_rows("out/photos.csv")), len(read_rows("out/suspects.csv"))) == (4, 3)


def test_a_label_is_not_suspected_for_what_the_model_only_repeats_or_half_believes():
    def suspected(*rows):
        crowd = torch.tensor([[200.0, 0, 300, 100]]), torch.tensor([0])
        sample = Sample(Path("a.png"), (100, 400), torch.tensor([[0.0, 0, 50, 50]]), torch.tensor([0]), *crowd)
        values = torch.tensor(rows)
        found = {"boxes": values[:, :4], "labels": values[:, 4].long(), "scores": values[:, 5]}
        return [(suspect.labelled, suspect.seen) for suspect in find_suspects([sample], [found])]

    assert suspected((0, 0, 50, 50, 1, 0.6), (0, 0, 50, 45, 1, 0.5), (0, 0, 50, 50, 0, 0.2)) == [(0, 1)]
    assert suspected((0, 0, 50, 50, 0, 0.7), (0, 0, 50, 50, 1, 0.65)) == []
    assert suspected((0, 0, 10, 10, 0, 0.9), (0, 0, 150, 100, 0, 0.9), (210, 0, 220, 10, 0, 0.9)) == []
    assert suspected((60, 0, 90, 30, 0, 0.9), (60, 0, 90, 20, 1, 0.8), (100, 0, 130, 30, 0, 0.2)) == [(None, 0)]


def test_conf_sets_the_operating_point_of_all_classes_or_of_one_and_leaves_map_alone(run):
    write_split("val", PHOTOS)
    usual, strict, mixed = (
        run("--json"),
        run("--json", "--conf", "0.7"),
        run("--json", "--conf", "0.95", "missing=0.605"),
    )
    assert [result["confidence"] for result in (usual, strict, mixed)] == [
        0.25,
        0.7,
        {"normal": 0.95, "missing": 0.605},
    ]
    assert usual["map50_95"] == strict["map50_95"] == mixed["map50_95"] > 0
    for result, alarms, recalls in [(usual, [2, 2], [2, 1]), (strict, [2, 0], [2, 0]), (mixed, [0, 2], [0, 1])]:
        rows = result["per_class"].values()
        assert [4 * row["false_alarms_per_photo"] for row in rows] == alarms
        assert [3 * row["recall"] for row in rows] == recalls and 4 * result["false_alarms_per_photo"] == sum(alarms)
        for row in [result, *rows]:
            assert all(
                row[f"{key}_interval"][0] <= row[key] < row[f"{key}_interval"][1] for key in ("precision", "recall")
            )
    assert "Images scored: 4 (val split)." in run()


def test_recall_is_promised_from_validation_data_and_scored_on_the_split_asked_for(run, loads):
    write_split("val", {f"{n}": 2 * ([(0, *A)] + (n < 2) * [(1, *B)],) for n in range(6)})
    write_split("test", PHOTOS)
    flags = ["--split", "test", "--recall", "0.6", "--conf", "0.7", "--iou", "0.4", "--view", "same"]
    result = run(*flags, "--json")
    normal, missing = result["per_class"].values()
    assert (result["images"], normal["threshold"], normal["recall"]) == (4, 0.905, 2 / 3)
    assert (missing["threshold"], missing["confidence"], missing["objects_needed"]) == (None, 0.7, 6)  # 0.6^6 < 0.05
    assert loads == [{"iou": 0.4, "iou_across": None, "view": "same"}]

    printed = run(*flags)
    assert "missing: no promise. There are too few objects (2): it would take about 6." in printed
    words = shlex.split(printed.rpartition("predict: ")[2])
    assert words == result["predict_flags"] == ["--conf", "0.7", "normal=0.905", "--iou", "0.4", "--view", "same"]
    assert run("--split", "test", "--json", *words)["recall"] == result["recall"]
    assert run("--recall", "0.6", "--tile-size", "96").endswith(" --tile-size 96\n") and loads[-1]["view"] == 96


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--recall", "1"], "below 1"),
        (["--recall", "nan"], "below 1"),
        (["--view", "same", "--tile-size", "64"], "contradicts"),
        (["--conf", "25"], "from 0 to 1"),
        (["--conf", "rusty=0.5"], "rusty"),
        (["--out", "set/out"], "inside the dataset"),
        (["--out", "."], "not empty"),
    ],
)
def test_a_mistaken_flag_is_named_and_nothing_is_written(run, capsys, flags, cause):
    write_split("val", PHOTOS)
    before = sorted(Path().rglob("*"))
    with pytest.raises(SystemExit):
        run(*flags)
    assert cause in capsys.readouterr().err and sorted(Path().rglob("*")) == before


def test_classes_are_matched_by_name_and_one_that_the_model_lacks_is_refused(run, capsys):
    photos = {"a": ([(0, *A)], [(1, *A), (1, *B)])}
    write_split("val", photos, ["missing", "normal"])
    result = run("--json")
    half = pytest.approx(51 / 101)  # one of two boxes is found: precision is 1 at 51 of the 101 recall points
    assert [result[key] for key in ("map50", "map50_95", "precision", "recall")] == [half, half, 1, 0.5]
    assert result["per_class"]["missing"]["map50"] is None and result["per_class"]["normal"]["instances"] == 2
    assert re.search(r"normal +2 +1.000 +0.500 +0.505 +0.505\nmissing +0 +0.000 +- +- +-", run())
    write_split("val", photos, ["normal", "rusty"])
    with pytest.raises(SystemExit):
        run()
    assert "rusty" in capsys.readouterr().err
