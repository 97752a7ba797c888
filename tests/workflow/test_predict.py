"""`predict` and `eval` as users run them."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys
import weakref

import av
import numpy as np
import pytest
from PIL import Image

from tests.workflow.dataset_files import save, texture, write
from tests.workflow.detectors import CLASSES, exact_detector, paint, rows
from yolo_lite import Detector, load_dataset
from yolo_lite.__main__ import main
from yolo_lite.workflow.common import sources
from yolo_lite.workflow.inference import report

TWO = [(0, 4, 8, 20, 24), (1, 32, 8, 64, 32)]


@pytest.fixture(autouse=True)
def detector(monkeypatch, tmp_path):
    """Any weights' name loads the exact detector. test_export.py runs these commands on real files."""
    detector = exact_detector(classes=list(CLASSES))
    monkeypatch.setattr(Detector, "load", lambda *_: detector)
    monkeypatch.chdir(tmp_path)
    return detector


def predict(*arguments, out="out"):
    main(["predict", "weights", *arguments, "--out", out])
    return read_detections(out)


def read_detections(out="out"):
    with open(f"{out}/detections.json", encoding="utf-8") as file:
        return json.load(file)


def refusal(capsys, *argv):
    with pytest.raises(SystemExit, match=r"^1$"):
        main(argv)
    return capsys.readouterr().err


def write_video(path, pictures, rotation=0):
    with av.open(path, "w") as video:
        stream = video.add_stream("png", 4, width=pictures[0].width, height=pictures[0].height, pix_fmt="rgb24")
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            video.mux(stream.encode(av.VideoFrame.from_image(picture)))
        video.mux(stream.encode())


def test_equal_names_in_different_folders_each_get_their_results(tmp_path):
    save(paint(64, 32, TWO), tmp_path / "in/up/a.png")
    save(paint(128, 64, TWO[:1]), tmp_path / "in/down/a.png")
    save(paint(64, 64, []), tmp_path / "in/down/a.png.jpg")
    write(tmp_path / "in/notes.txt", "not an image")
    assert predict("in") == [
        {"file": "down/a.png", "label": "normal", "score": pytest.approx(0.905), "box": [4, 8, 20, 24]},
        {"file": "up/a.png", "label": "normal", "score": pytest.approx(0.905), "box": [4, 8, 20, 24]},
        {"file": "up/a.png", "label": "missing", "score": pytest.approx(0.605), "box": [32, 8, 64, 32]},
    ]
    pictures = [np.asarray(Image.open(path)) for path in (tmp_path / "out/pictures").rglob("*.jpg")]
    assert sorted((picture.shape[:2], picture[..., 2].max() > 60) for picture in pictures) == [
        ((32, 64), True),  # the photos have next to no blue, and the drawn boxes do
        ((64, 64), False),
        ((64, 128), True),
    ]


@pytest.mark.parametrize(
    ("patterns", "files"),
    [
        (["in/a[1].png"], ["a[1].png"]),
        (["in/*.png"], ["a[1].png", "b.png"]),
        (["in/**"], ["a[1].png", "b.png", "deep/c.png"]),
        (["in/b.png", "in/deep", "in/b.png"], ["b.png", "deep/c.png"]),
    ],
)
def test_files_folders_and_globs(tmp_path, patterns, files):
    for name in ("a[1].png", "b.png", "deep/c.png"):
        save(paint(64, 32, TWO[:1]), tmp_path / "in" / name)
    assert [row["file"] for row in predict(*patterns)] == files


def test_without_pyav_a_video_among_the_photos_costs_only_itself(tmp_path, capsys, caplog, monkeypatch):
    write_video(tmp_path / "a.mov", [paint(64, 32, TWO)])
    save(paint(64, 32, TWO), tmp_path / "b.png")
    write(tmp_path / "data.yaml", "train: elsewhere/images")  # does not make this folder a dataset
    monkeypatch.setitem(sys.modules, "av", None)
    assert "1 of 2 files" in refusal(capsys, "predict", "weights", "a.mov", "b.png", "--out", "out")
    assert "[video]" in caplog.text and [row["file"] for row in read_detections()] == ["b.png", "b.png"]


def test_unreadable_files_are_named_and_cost_no_other_result(tmp_path, capsys, caplog):
    write(tmp_path / "in/a.jpg", save(texture(0), tmp_path / "whole.jpg").read_bytes()[:900])
    write(tmp_path / "in/b.mp4", "no video")
    save(paint(64, 32, TWO), tmp_path / "in/c.png")
    assert "2 of 3 files could not be read" in refusal(capsys, "predict", "weights", "in", "--out", "out")
    assert "a.jpg" in caplog.text and "b.mp4" in caplog.text
    assert [row["file"] for row in read_detections()] == ["c.png", "c.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("set/images --out used", "nothing is overwritten"),
        ("set/images --out set/images/out", "inside the source"),
        ("set/images/a.png --out set/out", "inside the dataset"),
        ("nowhere/*.png --out out", "no file or folder nowhere"),
        ("used --out out", "no image or video in used"),
        ("set/images --out out --conf 50", "from 0 to 1"),
        ("set/images --out out --tile-size 0", "at least 32"),
        ("set/images --out out --labels", "would share one YOLO label file"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, capsys, arguments, message):
    for name in ("a.png", "a.jpg"):
        save(texture(0), tmp_path / "set/images" / name)
    write(tmp_path / "set/data.yaml", "")
    write(tmp_path / "used/mine.txt", "")
    before = set(tmp_path.rglob("*"))
    assert message in refusal(capsys, "predict", "weights", *arguments.split())
    assert set(tmp_path.rglob("*")) == before


def test_labels_load_as_a_dataset(tmp_path):
    save(paint(64, 32, TWO), tmp_path / "photos/a.png")
    predict("photos", "--labels", "--no-pictures")
    assert not (tmp_path / "out/pictures").exists()
    shutil.copytree("photos", "out/images")
    dataset = load_dataset("out")
    assert dataset.classes == CLASSES and np.allclose(rows(dataset[0][1]), TWO, atol=1e-3)


def test_tiles(tmp_path):
    objects = [(0, x, 4, x + 10, 12) for x in range(0, 900, 45)]
    save(paint(900, 20, objects), tmp_path / "strip.png")
    assert sorted((0, *row["box"]) for row in predict("strip.png", "--tile")) == objects


@pytest.mark.parametrize("rotation", [0, 90, -90])
def test_a_video_is_searched_upright_with_each_frames_time(tmp_path, rotation):
    upright = [paint(64, 32, TWO[:1] * (number == 3)) for number in range(5)]
    write_video("run.mov", [picture.rotate(-rotation, expand=True) for picture in upright], rotation)
    [row] = predict("run.mov", "--labels")
    assert (row["file"], row["frame"], row["time"], row["box"]) == ("run.mov", 3, 0.75, [4, 8, 20, 24])
    written = {path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/*/run.mov/*")}
    assert written == {"pictures/run.mov/000003.jpg", "images/run.mov/000003.jpg", "labels/run.mov/000003.txt"}


def test_a_video_that_is_cut_short_keeps_its_first_frames_and_is_reported(tmp_path, capsys, caplog):
    noise = Image.effect_noise((64, 24), 20).point(lambda level: level // 2)
    picture = paint(64, 64, TWO[:1])
    picture.paste(noise, (0, 40))
    write_video("whole.avi", [picture] * 20)
    write(tmp_path / "cut.avi", (tmp_path / "whole.avi").read_bytes()[:30_000])
    refusal(capsys, "predict", "weights", "cut.avi", "--out", "out")
    assert "cut.avi" in caplog.text and 0 < len(read_detections()) < 20


def test_only_a_few_images_are_in_memory_at_a_time(tmp_path, monkeypatch, detector):
    for number in range(60):
        save(paint(64, 32, TWO), tmp_path / f"in/{number}.png")
    alive, counts, read = weakref.WeakValueDictionary(), [], sources.read_image

    def counting(path):
        alive[path] = image = read(path)
        counts.append(len(alive))
        return image

    monkeypatch.setattr(sources, "read_image", counting)
    detector.batch = 2
    assert len(predict("in")) == 120 and max(counts) < 25


def test_ctrl_c_leaves_whole_files(tmp_path, detector):
    def interrupt(batch):
        raise KeyboardInterrupt

    save(texture(0), tmp_path / "a.png")
    detector.network = interrupt
    with pytest.raises(SystemExit, match="130"):
        predict("a.png")
    assert read_detections() == [] and b'"finished": false' in (tmp_path / "out/report.html").read_bytes()


def test_names_stay_text_in_the_csv(tmp_path, detector):
    detector.classes[0] = '=1+1,"é"'
    save(paint(64, 32, TWO[:1]), tmp_path / "@轨.png")
    predict("@轨.png")
    with open("out/detections.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1] == ["'@轨.png", '\'=1+1,"é"', "0.9050", "4.0", "8.0", "20.0", "24.0", "", ""]


# Works the page's controls, and leaves what was on show after each step as the page's only text.
INSPECTOR = """<script>addEventListener("load", async () => {
  const all = selector => [...document.querySelectorAll(selector)], seen = [];
  for (const [id, value] of [["label", ""], ["label", "1"], ["label", ""], ["confidence", "70"]]) {
    document.getElementById(id).value = value;
    document.getElementById(id).dispatchEvent(new Event("input", {bubbles: true}));
    await Promise.all(all("img").map(image => image.complete || new Promise(done => image.onload = done)));
    seen.push({
      counts: all("tbody tr").map(row => [...row.cells].map(cell => cell.innerText)),
      captions: all("figcaption").map(caption => caption.innerText.split("\\n").slice(0, -1)),
      crops: all("img").map(image => image.naturalWidth > 0),
      status: document.getElementById("status").innerText,
    });
  }
  document.body.textContent = JSON.stringify(seen);
})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_in_a_browser(tmp_path, monkeypatch, detector):
    odd = detector.classes[1] = "</script><b>loose</b> & /*DATA*/"
    monkeypatch.setattr(report, "MAX_CROPS", 4)
    save(paint(64, 32, TWO), tmp_path / "in/&amp;é.png")
    write_video("in/run.mov", [paint(64, 32, TWO[:1] * (number > 2)) for number in range(6)])
    predict("in")
    page = write(tmp_path / "page.html", (tmp_path / "out/report.html").read_bytes() + INSPECTOR.encode())

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --virtual-time-budget=5000 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [shutil.which("chromium"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, check=True).stdout
    everything, one_class, _, sure = json.loads(html.unescape(re.search("<body>(.*)</body>", dom)[1]))

    normal = [["normal 90%", "&amp;é.png"], ["normal 90%", "run.mov", "00:00:00.750, frame 3"]]
    assert everything["counts"] == [["normal", "4", "4"], [odd, "1", "1"]]
    assert everything["captions"] == [*normal, [f"{odd} 60%", "&amp;é.png"]] and everything["crops"] == [True] * 3
    assert everything["status"].startswith("Findings: 5. The 3 surest are on this page")
    assert one_class["captions"] == [[f"{odd} 60%", "&amp;é.png"]] and one_class["status"] == "Findings: 1."
    assert sure["captions"] == normal and sure["counts"] == [["normal", "4", "4"], [odd, "0", "1"]]


def write_dataset(root, names, label_rows):
    write(root / "data.yaml", f"train: images/train\nval: images/val\nnames: {names}\n")
    for split, picture in [("train", texture(0)), ("val", paint(64, 32, TWO))]:
        save(picture, root / f"images/{split}/a.png")
        write(root / f"labels/{split}/a.txt", label_rows)


def test_eval_matches_classes_by_name(tmp_path, capsys):
    write_dataset(tmp_path / "set", ["missing", "normal"], "1 0.1875 0.5 0.25 0.5\n1 0.9 0.1 0.1 0.1\n")
    main(["eval", "weights", "set", "--json"])
    result = json.loads(capsys.readouterr().out)
    half = pytest.approx(51 / 101)  # one of two boxes is found: precision is 1 at 51 of the 101 recall points
    assert [result[key] for key in ("map50", "map50_95", "precision", "recall")] == [half, half, 1, 0.5]
    assert result["per_class"]["missing"]["map50"] is None and result["per_class"]["normal"]["instances"] == 2
    main(["eval", "weights", "set"])
    assert re.search(r"normal +2 +1.000 +0.500 +0.505 +0.505\nmissing +0 +0.000 +- +- +-", capsys.readouterr().out)


def test_eval_refuses_classes_that_the_model_lacks(tmp_path, capsys):
    write_dataset(tmp_path / "set", ["normal", "rusty"], "1 0.5 0.5 0.2 0.2\n")
    assert "rusty" in refusal(capsys, "eval", "weights", "set")
