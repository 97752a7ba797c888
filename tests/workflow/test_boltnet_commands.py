"""The `boltnet` command and `Classifier`, from training to deployment."""

import csv
import json
import runpy
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from boltnet import Classifier, TrainConfig, train
from boltnet.__main__ import main
from boltnet.workflow import demo, training
from boltnet.workflow.architectures import NETWORKS
from boltnet.workflow.config import RECIPES
from tests.workflow.bolt_images import write_boxes, write_classes
from yolo_lite.workflow.common.images import read_image
from yolo_lite.workflow.common.learning.run_folder import Run

QUICK = TrainConfig(epochs=3, size=32, batch=4)


def boltnet(*arguments):
    main([str(argument) for argument in arguments])


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as raised:
        boltnet(*arguments)
    assert raised.value.code == 1
    return capsys.readouterr().err


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data"), {"train": 5, "val": 2, "test": 3})


@pytest.fixture(scope="module")
def weights(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    boltnet("train", data, "--out", out, "--epochs", 12, "--size", 32, "--batch", 4, "--device", "cpu")
    return out / "best.safetensors"


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than these tiny trainings do."""
    monkeypatch.setattr(training, "plot_curves", lambda *arguments: None)
    monkeypatch.setattr(training, "plot_confusion", lambda *arguments: None)


def test_a_run_holds_its_evidence(weights):
    run = weights.parent
    names = "best.safetensors last.safetensors config.json metrics.csv result.json split.json curves.png confusion.png"
    assert {path.name for path in run.glob("[!.]*")} == set(names.split())
    result, history = json.loads((run / "result.json").read_bytes()), rows(run / "metrics.csv")
    assert [int(row["epoch"]) for row in history] == list(range(1, 13))
    assert result["best_epoch"] == int(min(history, key=lambda row: float(row["val_loss"]))["epoch"])
    assert result["test"]["confusion"] == [[3, 0], [0, 3]]


def test_eval_repeats_the_runs_report(weights, data, capsys):
    boltnet("eval", weights, data, "--split", "val", "--json")
    result = json.loads((weights.parent / "result.json").read_bytes())
    assert json.loads(capsys.readouterr().out) == {"split": "val", **result["val"]}
    boltnet("eval", weights, data / "test")
    assert "test accuracy 100.00% (6 of 6), 95% interval 61.0% to 100.0%" in capsys.readouterr().out


def test_eval_matches_classes_by_name(weights, tmp_path, capsys):
    boltnet("eval", weights, write_boxes(tmp_path, 7), "--json")  # here `present` is class 0
    assert json.loads(capsys.readouterr().out)["confusion"] == [[7, 0], [0, 7]]
    (tmp_path / "classes.txt").write_text("present\nloose\n")
    assert "does not have the classes ['loose']" in refusal(capsys, "eval", weights, tmp_path)


def test_eval_names_its_wrong_crops_and_passes_over_training_images(weights, data, tmp_path, capsys):
    photos = shutil.copytree(data / "test", tmp_path / "test")
    (photos / "present/1.png").rename(photos / "missing/bright.png")
    Image.open(data / "train/present/0.png").save(photos / "present/renamed.bmp")
    boltnet("eval", weights, photos)
    text = capsys.readouterr().out
    assert "Scored 6 images. Wrong crops: 1\n  missing/bright.png [0, 0, 48, 48]: missing, taken for present" in text


def test_outputs_that_are_not_finite_are_refused(weights, data):
    classifier = Classifier.load(weights, "cpu")
    classifier.network.normalise.deviation.zero_()
    with pytest.raises(ValueError, match="not finite"):
        classifier([data / "test/present/0.png"])


def test_predict_takes_each_page_and_leaves_whole_files_when_stopped(weights, data, tmp_path, monkeypatch):
    first, *rest = (Image.open(data / f"test/{name}/0.png") for name in ("present", "missing", "present"))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    save, calls = Image.Image.save, []

    def stopped(image, file, *more, **options):
        calls.append(save(image, file, *more, **options))
        if len(calls) == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Image.Image, "save", stopped)
    with pytest.raises(SystemExit, match="143"):
        boltnet("predict", weights, tmp_path / "stack.tif", "--out", tmp_path / "out", "--explain")
    table = rows(tmp_path / "out/predictions.csv")
    assert [(row["frame"], row["label"]) for row in table] == [("0", "present"), ("1", "missing")]
    assert [path.name for path in (tmp_path / "out/explained").iterdir()] == ["stack.tif.000000.jpg"]


def test_a_network_of_ones_own_is_named_with_import(data, tmp_path, capsys, no_plots):
    (mine := tmp_path / "mine.py").write_text(
        "from torch import nn\nfrom boltnet.workflow.architectures import NETWORKS, Network\n"
        "NETWORKS['mine'] = Network(lambda classes: nn.Sequential(nn.Conv2d(3, classes, 32), nn.Flatten()), size=32)"
    )
    with mock.patch.dict(NETWORKS):
        boltnet("train", data, "--out", tmp_path / "run", "--model", "mine", "--epochs", 2, "--import", mine)
    assert "--import" in refusal(capsys, "eval", tmp_path / "run/best.safetensors", data)
    with mock.patch.dict(NETWORKS):
        boltnet("eval", tmp_path / "run/best.safetensors", data, "--import", mine)
    assert "Scored 6 images" in capsys.readouterr().out


def test_every_kind_of_image_gives_the_same_scores(weights, data):
    classifier, path = Classifier.load(weights, "cpu"), data / "test/present/0.png"
    found = classifier([path, Image.open(path), np.array(Image.open(path)), read_image(path), read_image(path) / 255])
    assert [classifier.classes[one["label"]] for one in found] == ["present"] * 5
    for one in found:
        torch.testing.assert_close(one["scores"], found[0]["scores"])
    assert classifier([]) == []
    with pytest.raises(ValueError, match="list of images"):
        classifier(read_image(path))


def test_predict_explains_and_carries_on_past_a_bad_file(weights, data, tmp_path, capsys):
    photos = shutil.copytree(data / "test", tmp_path / "photos")
    Image.open(photos / "present/0.png").resize((90, 45)).save(photos / "=wide.png")
    (photos / "broken.jpg").write_text("not a picture")
    assert "1 of 8 files" in refusal(capsys, "predict", weights, photos, "--out", tmp_path / "out", "--explain")
    table = rows(tmp_path / "out/predictions.csv")
    expected = {f"{name}/{index}.png": name for name in ("missing", "present") for index in range(3)}
    assert {row["file"]: row["label"] for row in table} == expected | {"'=wide.png": "present"}
    assert all(row["score"] == row[f"p({row['label']})"] for row in table)
    assert Image.open(tmp_path / "out/explained/=wide.png.jpg").size == (384, 192)
    assert len(list((tmp_path / "out/explained").rglob("*.jpg"))) == 7
    assert "not empty" in refusal(capsys, "predict", weights, photos, "--out", tmp_path / "out")


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-5), (True, 0.05)])
def test_the_exported_model_agrees(weights, data, tmp_path, capsys, int8, tolerance):
    exported = tmp_path / "model.onnx"
    boltnet("export", weights, "--out", exported, *["--int8", data] * int8)
    assert (exported.stat().st_size < weights.stat().st_size / 2) == int8
    images = sorted(data.glob("test/*/*"))
    theirs, ours = ([one["scores"] for one in Classifier.load(file, "cpu")(images)] for file in (exported, weights))
    torch.testing.assert_close(theirs, ours, atol=tolerance, rtol=0)
    boltnet("eval", exported, data)
    boltnet("predict", exported, images[0], "--out", tmp_path / "out")
    assert "(6 of 6)" in capsys.readouterr().out and rows(tmp_path / "out/predictions.csv")[0]["label"] == "missing"
    assert "needs gradients" in refusal(capsys, "predict", exported, data, "--out", tmp_path / "more", "--explain")


@pytest.mark.parametrize("config", [QUICK, replace(RECIPES["paper"], model="lite", size=32, epochs=3)])
def test_resuming_gives_the_same_bytes(data, tmp_path, monkeypatch, no_plots, config):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    train(data, whole, config, device="cpu")
    end_epoch, calls = Run.end_epoch, []

    def interrupted(run, row, *more, **options):  # once before each epoch's checkpoint is written, and once after
        calls.append(row)
        if len(calls) % 2 == 0:
            end_epoch(run, row, *more, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "end_epoch", interrupted)
    for _ in range(6):
        with pytest.raises(KeyboardInterrupt):
            train(data, cut, config, resume=True, device="cpu")
    with pytest.raises(ValueError, match="seed was 0 and is now 1"):
        train(data, cut, replace(config, seed=1), resume=True)
    train(data, cut, config, resume=True, device="cpu")
    for name in ("best.safetensors", "last.safetensors", "result.json"):
        assert (cut / name).read_bytes() == (whole / name).read_bytes()
    assert [row["epoch"] for row in rows(cut / "metrics.csv")] == ["1", "2", "3"]


def test_runs_and_datasets_are_never_overwritten(weights, data, tmp_path, capsys):
    assert "finished run" in refusal(capsys, "train", data, "--out", weights.parent)
    assert "inside the dataset" in refusal(capsys, "train", data, "--out", data / "run")
    changed = shutil.copytree(data, tmp_path / "changed")
    (changed / "train/present/0.png").unlink()
    assert "data was '20 photos" in refusal(capsys, "train", changed, "--out", weights.parent, "--resume")


def test_a_non_finite_loss_stops_the_run_and_spares_the_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "rate_share", lambda step, steps, *_: 1 if step < steps / 3 else 1e30)
    with pytest.raises(FloatingPointError, match=r"became (nan|inf) in epoch 2"):
        train(data, tmp_path, QUICK, device="cpu")
    for name in ("best", "last"):
        [found] = Classifier.load(tmp_path / f"{name}.safetensors")([data / "val/present/0.png"])
        assert found["scores"].isfinite().all()


def test_training_stops_after_patience_epochs_without_a_better_loss(data, tmp_path, monkeypatch, no_plots):
    monkeypatch.setattr(Classifier, "logits", lambda self, frames: torch.zeros(len(frames), 2))
    result = train(data, tmp_path, replace(QUICK, epochs=50, patience=2), device="cpu")
    assert (result["best_epoch"], result["epochs"]) == (1, 3)


def test_the_papers_recipe_runs_on_a_dataset_smaller_than_its_batch(data, tmp_path, no_plots):
    before = torch.get_rng_state()
    boltnet("train", data, "--out", tmp_path, "--recipe", "paper", "--epochs", 1)
    config = json.loads((tmp_path / "config.json").read_bytes())
    expected = {"model": "paper", "size": 224, "batch": 256, "optimiser": "sgd", "lr": 0.02, "patience": 20}
    assert expected.items() <= config.items()
    centres = [np.array(Image.open(path))[3:-3, 3:-3] / 255 for path in data.glob("train/*/*")]
    mean = Classifier.load(tmp_path / "best.safetensors", "cpu").network.normalise.mean
    assert np.allclose(mean, np.mean(centres, axis=(0, 1, 2)), atol=0.003)
    assert torch.equal(torch.get_rng_state(), before)


def test_compare_trains_a_baseline_and_reuses_finished_runs(data, tmp_path, monkeypatch, capsys, no_plots):
    for model in ("lite", "mobilenet_v2"):
        monkeypatch.setitem(NETWORKS, model, NETWORKS[model]._replace(size=32))
    monkeypatch.delitem(NETWORKS, "inception_v3")  # slow to count
    command = "compare", data, "--out", tmp_path, "--seeds", 1, "--epochs", 1, "--models", "lite"
    boltnet(*command, "mobilenet_v2")
    table = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if line.startswith("|")}
    accuracy = json.loads((tmp_path / "mobilenet_v2-seed0/result.json").read_bytes())["test"]["accuracy"]
    assert f"{accuracy:.1%}" in table["mobilenet_v2"] and "92%" in table["mobilenet_v2"]
    multiply_adds = 222**2 * 5 * 27 + 109**2 * 11 * 45 + 32_076 * 100 + 100 * 50 + 50 * 2
    assert all(cell in table["paper"] for cell in ("not run", "96.43%", "3,213,530", f" {multiply_adds / 1e6:.1f} "))

    monkeypatch.setattr(training, "fill_run", lambda *arguments: pytest.fail("a finished run was trained again"))
    for model in ("alexnet", "vit_b_16", "resnet18", "mobilenet_v2"):
        monkeypatch.delitem(NETWORKS, model)
    boltnet(*command)
    assert (tmp_path / "lite.md").read_text() == capsys.readouterr().out


def test_demo(tmp_path, monkeypatch, capsys, no_plots):
    monkeypatch.setattr(demo, "SCENES", {"train": 4, "val": 4, "test": 4})
    boltnet("demo", "--out", tmp_path, "--epochs", 1)
    assert "synthetic" in capsys.readouterr().out and Image.open(tmp_path / "grad_cam.jpg").width > 600
    assert len(rows(tmp_path / "predictions/predictions.csv")) == len(list(tmp_path.glob("data/test/*/*")))


def test_the_grad_cam_example_finds_the_bolt(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "heat.png")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "boltnet_grad_cam.py"), run_name="__main__")
    distance = float(capsys.readouterr().out.split()[-2])
    assert distance < 12 and (tmp_path / "heat.png").exists()
