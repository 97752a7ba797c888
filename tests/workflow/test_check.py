"""`yolo-lite check` reports everything at once, and touches nothing."""

import re
import tempfile

import pytest
from PIL import Image, ImageDraw, ImageOps

from tests.workflow.dataset_files import save, snapshot, texture, write, write_photos, write_plain
from yolo_lite.__main__ import COMMANDS
from yolo_lite.workflow.check import check
from yolo_lite.workflow.common.cli import call


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_plain(tmp_path / "set")


def test_counts_and_sizes(data, capsys):
    call("yolo-lite check", COMMANDS["check"], [str(data), "--size", "80"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"train val", "images 3 1", "without boxes 1 0", "boxes 3 1", "normal 1 1", "missing 2 0"} <= set(lines)
    assert {"normal 20 x 20 32 x 16 32 x 16", "Image sizes: 40 x 20 (4)"} <= set(lines)
    assert "warning: classes without a box in val (missing): 1" in lines


def test_every_problem_is_listed_in_one_pass(data, capsys):
    write(data / "train/labels/a.txt", "".join(f"{label} 0.5 0.5 0.1 0.1\n" for label in range(9)))
    write(data / "train/labels/c.txt", "0 0.5 0.5 0 0\n0 0.5 0.5 0.002 0.5")  # long, but thin
    write(data / "valid/labels/d.txt", "0 20 10 5 5")
    write(data / "valid/images/e.jpg", "no picture")
    file = save(texture(0), data / "train/images/b.jpg")
    write(file, file.read_bytes()[:-200])
    with pytest.raises(SystemExit) as stop:
        check(data, size=416)
    report = capsys.readouterr().out
    assert stop.value.code == 1 and "Errors: 10." in report
    expected = [f"a.txt, line {line}:" for line in range(3, 10)]
    for text in [*expected, "d.txt, line 1:", "e.jpg: damaged", "b.jpg: cannot read", "without area", "under 4 pixels"]:
        assert text in report


def test_a_dataset_that_cannot_be_found_is_an_error(tmp_path, capsys):
    with pytest.raises(SystemExit):
        check(tmp_path)
    assert "no images found" in capsys.readouterr().out


def test_photos_in_two_splits_are_named(tmp_path, capsys):
    train = {"a.jpg": texture(0), "b.jpg": texture(1), "c.jpg": ImageOps.flip(texture(2))}
    val, test = {"d.jpg": texture(2), "e.jpg": texture(3)}, {"f.jpg": ImageOps.grayscale(texture(3))}
    check(write_photos(tmp_path / "set", train=train, val=val, test=test), tmp_path / "out")
    report = capsys.readouterr().out
    assert "Photos in more than one split: 2" in report
    assert "train/images/c.jpg (train)  =  val/images/d.jpg (val)" in report
    assert "val/images/e.jpg (val)  =  test/images/f.jpg (test)" in report
    assert "leaves out: 1" in report


def test_copies_whose_labels_disagree_are_named_and_long_groups_cut_short(tmp_path, capsys):
    train = {f"a{n}.jpg": texture(0) for n in range(9)} | {"b.jpg": texture(1), "rare.jpg": ImageOps.mirror(texture(1))}
    root = write_photos(tmp_path / "set", train=train, val={"c.jpg": texture(2)}, test={"d.jpg": texture(0)})
    write(root / "test/labels/d.txt", "0 0.2 0.2 0.3 0.3")
    check(root, tmp_path / "out")
    report = capsys.readouterr().out
    assert "train/images/a2.jpg and 6 more (train)\n    =  test/images/d.jpg (test)" in report
    assert "labels that disagree: 2" in report
    assert "train/images/b.jpg (1 normal)  =  train/images/rare.jpg (1 missing)" in report
    assert "test/images/d.jpg (1 normal, in other places)" in report


def test_the_size_is_by_default_the_one_that_training_chooses(tmp_path, capsys):
    root = write_photos(tmp_path / "set", train={"a.jpg": texture(0, (640, 640))})
    write(root / "train/labels/a.txt", "0 0.5 0.5 0.01 0.01")
    check(root, tmp_path / "out")
    assert "box sizes at 640" in capsys.readouterr().out


def test_the_sheet_names_each_file(data, monkeypatch):
    (data / "train/images/c.jpg").rename(data / f"train/images/start{'-' * 200}end.jpg")
    written = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda self, place, text, *more, **options: written.append(text))
    check(data)
    assert {"train/images/a.jpg", "valid/images/d.jpg"} <= set(written)
    assert any(re.fullmatch(r"start-+…-+end\.jpg", text) for text in written)


def test_the_sheet_overwrites_nothing_and_stays_out_of_the_dataset(data, tmp_path, monkeypatch, capsys):
    before, mine = snapshot(data), write(tmp_path / "samples.jpg", "mine")
    check(data)
    assert mine.read_text() == "mine"
    with Image.open(tmp_path / "samples-2.jpg") as sheet:
        assert sheet.width // sheet.height == 4  # a cell for each image

    with pytest.raises(ValueError, match="inside the dataset"):
        check(data, data / "report")
    monkeypatch.chdir(data)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    check(data)
    assert re.search(r"Labelled samples: .*yolo-lite-.*samples\.jpg", capsys.readouterr().out)
    assert snapshot(data) == before
