"""`predict` as users run it."""

import csv
import json
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

from tests.workflow.dataset_files import save, texture, write
from tests.workflow.detectors import CLASSES, card, lively_model, paint, rows
from tests.workflow.passes import TWO, exact_weights, predict, read, refusal, write_video
from yolo_lite import Detector, load_dataset, save_weights
from yolo_lite.__main__ import main
from yolo_lite.workflow.common import sources, threads
from yolo_lite.workflow.common.threads import map_ahead
from yolo_lite.workflow.inspection import labelling

__all__ = ["exact_weights"]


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


def test_predict_does_not_wait_for_slow_imports_that_it_has_no_use_for(tmp_path):
    save_weights(tmp_path / "w.safetensors", lively_model("lite"), card("lite"))
    save(paint(64, 32, TWO), tmp_path / "a.png")
    script = "import sys; from yolo_lite.__main__ import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", "w.safetensors", "a.png", "--out", "found", "--device", "cpu"]
    loaded = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert loaded & {"torch", "sympy", "torch._dynamo", "matplotlib", "torchvision", "av"} == {"torch"}


def test_batches_side_by_side_give_the_plain_results_in_order_and_leave_torchs_threads_alone(monkeypatch):
    monkeypatch.setattr(threads, "WORKERS", 2)
    photos, before = [texture(seed, (64 + seed, 96)) for seed in range(40)], torch.get_num_threads()
    detector, used = Detector(lively_model("lite"), card("lite"), "cpu", torch.float32), set()
    detector.network = lambda *batch, run=detector.network: used.add(torch.get_num_threads()) or run(*batch)
    detector.batch_pixels, detector.side_by_side = 1, True
    torch.set_num_threads(2)
    try:
        found = detector(photos, 0.001)
        with ThreadPoolExecutor() as later:
            assert used == {1} and torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(before)
    detector.side_by_side = False
    best = [[each["scores"][0] for each in result] for result in (found, detector(photos, 0.001))]
    torch.testing.assert_close(*best)
    assert len(set(map(float, best[0]))) == 40


def test_without_pyav_a_video_among_the_photos_costs_only_itself(tmp_path, capsys, caplog, monkeypatch):
    write_video(tmp_path / "a.mov", [paint(64, 32, TWO)])
    save(paint(64, 32, TWO), tmp_path / "b.png")
    write(tmp_path / "data.yaml", "train: elsewhere/images")  # does not make this folder a dataset
    monkeypatch.setitem(sys.modules, "av", None)
    assert "1 of 2 files" in refusal(capsys, "a.mov", "b.png", "--out", "out")
    assert "[video]" in caplog.text and [row["file"] for row in read()] == ["b.png", "b.png"]


def test_unreadable_files_are_named_and_cost_no_other_result(tmp_path, capsys, caplog):
    write(tmp_path / "in/a.jpg", save(texture(0), tmp_path / "whole.jpg").read_bytes()[:900])
    write(tmp_path / "in/b.mp4", "no video")
    save(paint(64, 32, TWO), tmp_path / "in/c.png")
    assert "2 of 3 files could not be read" in refusal(capsys, "in", "--out", "out")
    assert "a.jpg" in caplog.text and "b.mp4" in caplog.text
    assert [row["file"] for row in read()] == ["c.png", "c.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("set/images --out used", "nothing is overwritten"),
        ("set/images --out set/images/out", "inside the source"),
        ("set/images/a.png --out set/out", "inside the dataset"),
        ("nowhere/*.png --out out", "no file or folder nowhere"),
        ("used --out out", "no image or video in used"),
        ("set/images --out out --conf 50", "from 0 to 1"),
        ("set/images --out out --conf rusty=0.5", "threshold for 'rusty'"),
        ("--out out", "at least one source"),
        ("set/images --out out --tile --view same", "contradicts"),
        ("set/images --out used --resume", "nothing is overwritten"),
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
    assert message in refusal(capsys, *arguments.split())
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "words",
    [
        "--conf 0.7 model.safetensors a.png --out out",
        "--conf 0.7 model.safetensors --out out a.png",
        "--out out model.safetensors --conf 0.7 a.png",
        "--out out --conf 0.95 normal=0.9 model.safetensors a.png",
        "model.safetensors a.png --conf missing=0.61 --out out",
    ],
)
def test_thresholds_stand_anywhere_among_the_paths(tmp_path, words):
    save(paint(64, 32, TWO), tmp_path / "a.png")
    main(["predict", *words.split()])
    assert [row["label"] for row in read()] == ["normal"]


@pytest.mark.parametrize(("flags", "expected"), [("", (0.7, 1)), ("--iou 0.1 --iou-across 0.2", (0.1, 0.2))])
def test_flags_override_the_suppression_of_the_weights(tmp_path, exact_weights, flags, expected):
    save(paint(64, 32, TWO), tmp_path / "a.png")
    predict("a.png", *flags.split())
    assert (exact_weights.loaded.card.iou, exact_weights.loaded.card.iou_across) == expected


def test_each_detection_in_a_photo_is_a_finding(tmp_path):
    save(paint(64, 32, TWO), tmp_path / "in/a.png")
    save(paint(64, 32, TWO), tmp_path / "in/b.png")
    save(paint(64, 32, []), tmp_path / "in/nothing-here.png")
    assert predict("in") == read("findings") and len(read()) == 4
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "nothing-here.png" in page and str(tmp_path) not in page


@pytest.mark.parametrize(("flags", "findings"), [([], 3), (["--sequence"], 1)])
def test_a_tiffs_pages_are_a_sequence_only_on_request(flags, findings):
    page = paint(64, 32, TWO[:1])
    page.save("stack.tif", save_all=True, append_images=[page, page])
    assert [(row["frame"], "time" in row) for row in predict("stack.tif", *flags)] == [(n, False) for n in range(3)]
    assert len(read("findings")) == findings


def test_labels_make_a_dataset_of_the_clean_photos(tmp_path):
    photo = save(paint(64, 32, TWO), tmp_path / "photos/images/a.png")
    save(paint(64, 32, []), tmp_path / "photos/b.png")
    predict("photos", "--labels", "--coco")
    dataset = load_dataset("out")
    assert dataset.classes == CLASSES and np.allclose(rows(dataset[0][1]), TWO, atol=1e-3)
    assert [sample.path.relative_to(tmp_path / "out/images") for sample in dataset.samples] == [
        Path("images/a.png"),
        Path("b.png"),
    ]
    assert dataset.samples[0].path.read_bytes() == photo.read_bytes()


def test_the_ranking_sees_below_the_threshold_and_lists_photos_without_a_detection(tmp_path):
    for name, objects in {"sure": TWO[:1], "unsure": TWO[1:], "void": []}.items():
        save(paint(64, 32, objects), tmp_path / f"in/{name}.png")
    assert len(predict("in", "--labels", "--no-pictures", "--conf", "0.7")) == 1
    assert not (tmp_path / "out/pictures").exists() and (tmp_path / "out/labels/unsure.txt").read_text() == ""
    with open("out/ranking.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["unsure.png", "void.png", "sure.png"]


def test_no_class_fills_the_top_of_the_ranking():
    lessons = [("a", 0, 9.0), ("b", 0, 8.0), ("c", 0, 7.0), ("d", 1, 1.0), ("e", 1, 2.0)]
    assert "".join(name for name, _, _ in labelling.ranked(lessons)) == "aebdc"


def test_coco_results_take_the_ids_of_an_annotation_file(tmp_path, capsys):
    save(paint(64, 32, TWO), tmp_path / "in/a.png")
    images = [{"id": 3, "file_name": "b.png"}, {"id": 7, "file_name": "val/a.png"}]
    categories = [{"id": 0, "name": "all"}, {"id": 1, "name": "missing"}, {"id": 2, "name": "normal"}]
    write(tmp_path / "true.json", json.dumps({"info": {}, "images": images, "categories": categories}))
    predict("in", "--coco-ids", "true.json")
    results = COCO("true.json").loadRes("out/coco.json").anns.values()
    assert [(row["image_id"], row["category_id"], row["bbox"]) for row in results] == [
        (7, 2, [4, 8, 16, 16]),
        (7, 1, [32, 8, 32, 24]),
    ]
    save(paint(64, 32, TWO), tmp_path / "in/c.png")
    assert "0 images that could be c.png" in refusal(capsys, "in", "--coco-ids", "true.json", "--out", "other")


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
    assert written == {"images/run.mov/000003.jpg", "labels/run.mov/000003.txt"}
    with av.open("out/pictures/run.mov.mp4") as video:
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in video.decode()]
    # The frames have next to no blue, and a drawn box does.
    assert [(time, pixels.shape, pixels[..., 2].max() > 40) for time, pixels in frames] == [
        (number / 4, (32, 64, 3), number == 3) for number in range(5)
    ]


def test_a_large_video_of_odd_size_is_drawn_smaller():
    write_video("run.mov", [paint(1001, 999, [])] * 2)
    predict("run.mov", "--view", "same")
    with av.open("out/pictures/run.mov.mp4") as video:
        assert [(frame.width, frame.height) for frame in video.decode()] == [(502, 500)] * 2


def test_a_video_that_is_cut_short_keeps_its_first_frames_and_is_reported(tmp_path, capsys, caplog):
    noise = Image.effect_noise((64, 24), 20).point(lambda level: level // 2)
    picture = paint(64, 64, TWO[:1])
    picture.paste(noise, (0, 40))
    write_video("whole.avi", [picture] * 20)
    write(tmp_path / "cut.avi", (tmp_path / "whole.avi").read_bytes()[:30_000])
    refusal(capsys, "cut.avi", "--out", "out")
    assert "cut.avi" in caplog.text and 0 < len(read()) < 20


def test_only_a_few_images_are_in_memory_at_a_time(tmp_path, monkeypatch, exact_weights):
    for number in range(60):
        save(paint(64, 32, TWO), tmp_path / f"in/{number}.png")
    alive, counts, read_image = weakref.WeakValueDictionary(), [], sources.read_image

    def counting(path):
        alive[path] = image = read_image(path)
        counts.append(len(alive))
        return image

    monkeypatch.setattr(sources, "read_image", counting)
    exact_weights.batch_pixels = 2 * 64 * 32
    monkeypatch.setattr(threads, "CHUNK_PIXELS", 64 * 32)
    assert len(predict("in")) == 120 and max(counts) < 25


def test_names_stay_text_in_the_csv(tmp_path, exact_weights):
    exact_weights.classes[0] = '=1+1,"é"'
    save(paint(64, 32, TWO[:1]), tmp_path / "@轨.png")
    predict("@轨.png")
    with open("out/detections.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1] == ["'@轨.png", '\'=1+1,"é"', "0.9050", "4.0", "8.0", "20.0", "24.0", "", ""]


def test_nothing_is_read_past_a_large_item_until_it_is_done():
    taken = []
    items = (taken.append(number) or number for number in range(8))
    pixels = {**dict.fromkeys(range(8), threads.CHUNK_PIXELS), 3: threads.LARGE + 1}.get
    seen = {result: len(taken) for result in map_ahead(abs, items, workers=2, pixels=pixels)}
    assert list(seen) == list(range(8)) and seen[0] == 3 and seen[3] == 4


@pytest.mark.parametrize(("pixels", "chunk"), [(0, threads.CHUNK_ITEMS), (threads.CHUNK_PIXELS // 4, 4)])
def test_small_items_go_together_in_order_and_only_so_far_ahead(pixels, chunk):
    taken = []
    items = (taken.append(number) or number for number in range(101))
    seen = {result: len(taken) for result in map_ahead(abs, items, workers=2, pixels=lambda _: pixels)}
    assert list(seen) == list(range(101)) and max(count - result for result, count in seen.items()) == 3 * chunk
