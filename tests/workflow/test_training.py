"""Training from the outside: what a run learns and leaves, and what it refuses."""

import csv
import json
import logging
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.workflow.tiny import config, trainer, write_squares
from yolo_lite import Detector, build_model, load_dataset, train
from yolo_lite.__main__ import main
from yolo_lite.workflow.common.weights import ModelCard, load_weights, save_weights
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.training.start import take_weights
from yolo_lite.workflow.training.teacher import load_teacher

SMALL = ["--size", "64", "--batch", "4", "--epochs", "1", "--device", "cpu"]


def history(run):
    with (run / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_detector_learns_and_eval_gives_the_runs_own_score(quick, tmp_path):
    data = write_squares(tmp_path / "data", train=32, val=8)
    result = train(data, tmp_path / "run", config(epochs=20, lr=0.01))
    scores = evaluate(Detector.load(tmp_path / "run/best.safetensors", "cpu"), load_dataset(data, "val"))
    assert scores.map50 > 0.9
    assert (scores.map50, scores.map50_95) == pytest.approx((result["map50"], result["map50_95"]), abs=1e-6)
    assert [row["epoch"] for row in history(tmp_path / "run") if row["map50"]] == ["10", "20"]


WATCHED = """
import sys
seen, watched = [], ("socket.connect", "socket.getaddrinfo", "socket.sendto", "pickle.find_class")
sys.addaudithook(lambda event, args: event in watched and seen.append((event, args)))
from yolo_lite.__main__ import main
main(["demo", "--scenes", "6", "--epochs", "1", "--device", "cpu"])
main(["eval", "runs/demo/student/best.safetensors", "runs/demo/data"])
main(["predict", "runs/demo/student/best.safetensors", "runs/demo/data", "--out", "found"])
print("seen:", seen)
"""


def test_the_demo_eval_and_predict_leave_their_files_and_neither_connect_nor_unpickle(tmp_path):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}){WATCHED}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("seen: []\n"), done.stdout + done.stderr
    assert "synthetic" in done.stdout and (tmp_path / "runs/demo/demo.jpg").exists()
    pictures = {"curves.png", "pr_curve.png", "confusion_matrix.png", "batch.jpg", "detections.jpg"}
    files = {"best.safetensors", "last.safetensors", "metrics.csv", "config.json", "split.json", "result.json"}
    for stage, model in {"teacher": "yolov8n-t", "student": "yolov8n-s"}.items():
        run = tmp_path / "runs/demo" / stage
        assert {file.name for file in run.glob("[!.]*")} == files | pictures
        tensors, card = load_weights(run / "best.safetensors", "detector")
        assert (card.model, tensors.keys()) == (model, build_model(model, 4).state_dict().keys())  # no adapters
    settings = json.loads((run / "config.json").read_text())
    assert (settings["box_loss"], settings["method"]) == ("eiou+", "cwd+")


def test_off_a_terminal_a_run_logs_a_line_an_epoch_and_records_its_validation_loss(
    quick, squares, tmp_path, caplog, capsys
):
    with caplog.at_level(logging.INFO, "yolo_lite"):
        train(squares, tmp_path / "run", config(epochs=3))
    assert [line.split(",")[0] for line in caplog.messages] == [f"yolov8n: epoch {n}/3" for n in (1, 2, 3)]
    assert capsys.readouterr().err == "" and float(history(tmp_path / "run")[-1]["val_box"]) > 0


def test_a_recipe_gives_defaults_and_a_flag_overrides_them(quick, squares, tmp_path):
    main(["train", str(squares), "--out", str(tmp_path / "run"), "--recipe", "paper", *SMALL])
    settings = json.loads((tmp_path / "run/config.json").read_text())
    assert (settings["lr"], settings["optimiser"], settings["epochs"]) == (1e-4, "adamw", 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "yolov9"], "yolov9"),
        (["--box-loss", "giou"], "giou"),
        (["--size", "100"], "multiple of 32"),
        (["--epochs", "0"], "epochs"),
        (["--lr", "nan"], "lr"),
        (["--device", "gpu"], "gpu"),
        (["--teacher", "absent.safetensors"], "absent.safetensors"),
        (["--init", "absent.safetensors"], "absent.safetensors"),
        (["--tau", "2"], "needs a --teacher"),
        (["--epoch-count", "3"], "--epoch-count"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_folder_free(quick, squares, tmp_path, capsys, flags, cause):
    command = ["train", str(squares), "--out", str(tmp_path / "run"), *SMALL]
    with pytest.raises(SystemExit) as stop:
        main([*command, *flags])
    assert stop.value.code and cause in capsys.readouterr().err
    assert list((tmp_path / "run").glob("[!.]*")) == []


def test_a_split_made_by_seed_is_the_one_that_eval_and_a_student_use(quick, tmp_path, capsys):
    def scored(folder):
        capsys.readouterr()
        main(["eval", str(weights), str(folder), "--json"])
        return json.loads(capsys.readouterr().out)["images"]

    data, weights = write_squares(tmp_path / "data", train=10, val=5), tmp_path / "run/best.safetensors"
    other = (data / "val").rename(tmp_path / "other")
    (data / "data.yaml").write_text("train: train/images\nnames: [red, blue]\n")
    (other / "classes.txt").write_text("red\nblue\n")
    train(data, weights.parent, config(epochs=1))
    assert (scored(data), scored(other)) == (2, 5)
    (data / json.loads((tmp_path / "run/split.json").read_text())["val"][0]).unlink()
    assert scored(data) == 1  # a new split would fill the gap with a training image
    train(data, tmp_path / "student", config(teacher=weights, seed=1))
    first, second = (json.loads((tmp_path / run / "split.json").read_text()) for run in ("run", "student"))
    assert second["val"] and set(second["val"]).isdisjoint(first["train"])


def test_copies_of_validation_photos_train_only_if_asked_for(quick, squares, tmp_path):
    (squares / "train/images/0.png").write_bytes((squares / "val/images/0.png").read_bytes())
    for keep, count in {False: 7, True: 8}.items():
        train(squares, tmp_path / str(keep), config(epochs=1, keep_copies=keep))
        assert len(json.loads((tmp_path / str(keep) / "split.json").read_text())["train"]) == count


def test_a_run_inside_its_dataset_is_refused(squares):
    with pytest.raises(ValueError, match="inside the dataset"):
        train(squares, squares / "run", config())
    assert not (squares / "run").exists()


@pytest.mark.parametrize(("student", "teacher"), [("yolov3-tiny", "lite"), ("lite", "yolov3-tiny")])
def test_detectors_with_other_levels_teach_each_other(squares, tmp_path, student, teacher):
    saved(tmp_path / "w.safetensors", teacher, ["red", "blue"])
    made = trainer(squares, model=student, teacher=tmp_path / "w.safetensors", method="cwd+soft", optimiser="adamw")
    *_, cwd, _, soft = made.objective(next(made.batches(0))).tolist()
    assert len(made.objective.network.adapters) == 2 and 0 < cwd < math.inf and 0 < soft < math.inf


@pytest.mark.parametrize("box_loss", ["ciou", "eiou+", "eiou+raw", "wiou"])
@pytest.mark.parametrize("batch", [1, 16])
def test_awkward_data_trains_with_finite_losses(quick, tmp_path, box_loss, batch):
    """Batches without objects, one-pixel and one-pixel-high boxes, a class with no examples, too few images."""
    data = write_squares(tmp_path / "data", train=4, val=2, names=("red", "blue", "unseen"))
    for index, row in enumerate(["", "", "0 0.3 0.3 0.0156 0.0156", "1 0.5 0.5 1 0.0156"]):
        (data / f"train/labels/{index}.txt").write_text(row)
    train(data, tmp_path / "run", config(box_loss=box_loss, batch=batch, validations=1))
    assert all(math.isfinite(float(row[term])) for row in history(tmp_path / "run") for term in ("box", "class", "dfl"))


def saved(path, model, classes):
    network = build_model(model, len(classes))
    save_weights(path, network, ModelCard("detector", model, classes, 64))
    return network.state_dict()


def test_init_takes_matching_blocks_and_the_outputs_of_classes_by_name(tmp_path):
    source = saved(tmp_path / "w.safetensors", "yolov8n", ["a", "b", "c"])
    model = build_model("yolov8n-s", 2)
    fresh = {name: value.clone() for name, value in model.state_dict().items()}
    said = take_weights(model, ["new", "b"], tmp_path / "w.safetensors")
    state, output = model.state_dict(), "head.classes.1.2.weight"
    assert "15 of 18 blocks" in said and "1 of 2 classes" in said and "backbone.stage4" in said
    assert_close(state["neck.out3.merge.conv.weight"], source["neck.out3.merge.conv.weight"])
    assert_close(state["backbone.stage4.merge.conv.weight"], fresh["backbone.stage4.merge.conv.weight"])
    assert_close(state[output], torch.stack([fresh[output][0], source[output][1]]))


def test_training_starts_from_init_and_says_so(quick, squares, tmp_path, caplog):
    source = saved(tmp_path / "w.safetensors", "tiny", ["x"])
    with caplog.at_level(logging.INFO, "yolo_lite"):
        train(squares, tmp_path / "run", config(init=tmp_path / "w.safetensors", lr=0, seed=5))
    tensors, _ = load_weights(tmp_path / "run/last.safetensors", "detector")
    assert_close(tensors["backbone.stage3.conv.weight"], source["backbone.stage3.conv.weight"])
    assert "0 of 2 classes" in caplog.text


def test_a_teachers_classes_are_matched_by_name(quick, tmp_path):
    source = saved(tmp_path / "w.safetensors", "tiny", ["a", "b", "c"])["head.classes.0.2.weight"]
    teacher = load_teacher(tmp_path / "w.safetensors", ["c", "a", "b"])
    assert_close(teacher.state_dict()["head.classes.0.2.weight"], source[[2, 0, 1]])
    with pytest.raises(ValueError, match="has the classes"):
        load_teacher(tmp_path / "w.safetensors", ["a", "b", "d"])
