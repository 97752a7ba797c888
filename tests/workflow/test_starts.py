"""What a run starts from besides labels: earlier weights, a pretrained backbone, a teacher and unlabelled photos."""

import json
import logging
import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

from tests.workflow.dataset_files import texture
from tests.workflow.detectors import lively_model
from tests.workflow.tiny import config, tiny, trainer, write_squares
from yolo_lite import DetectionLoss, Detector, ModelCard, Targets, build_model, load_model, save_weights, train
from yolo_lite.__main__ import main
from yolo_lite.workflow.common import packing
from yolo_lite.workflow.common.data.splits import training_splits
from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.learning import memory
from yolo_lite.workflow.graphs import build_graph, find_pretrained
from yolo_lite.workflow.training import run, unlabelled
from yolo_lite.workflow.training.augment import augment
from yolo_lite.workflow.training.batches import Sampler
from yolo_lite.workflow.training.photos import Photos

CARD = ModelCard("detector", "tiny", ["red", "blue"], 64)
SMALL = ["--size", "64", "--batch", "4", "--epochs", "1", "--device", "cpu"]


def settings(folder):
    return json.loads((folder / "config.json").read_text())


def test_weights_record_their_graphs_arguments_and_init_keeps_graph_and_scale_at_a_lower_rate(
    squares, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "draw_run", lambda *_: None)
    train(squares, tmp_path / "one", config(model="lite", widths=(8, 8, 16, 24), activation="hardswish", size=96))
    train(squares, tmp_path / "two", config(init=tmp_path / "one/best.safetensors", size=None, epochs=1))
    model, card = load_model(tmp_path / "two/best.safetensors")
    assert (card.model, card.size, card.arguments) == (
        "lite",
        96,
        {"widths": [8, 8, 16, 24], "activation": "hardswish"},
    )
    assert isinstance(model.backbone.stem.act, torch.nn.Hardswish) and model.backbone.stem.conv.out_channels == 8
    assert [settings(tmp_path / name)["lr"] for name in ("one", "two")] == [0.01, 0.001]


@pytest.mark.parametrize("name", ["lite", "yolov8n"])
def test_a_teacher_on_packed_kernels_teaches_what_its_plain_layers_do(squares, tmp_path, monkeypatch, name):
    save_weights(path := tmp_path / "t.safetensors", lively_model(name), replace(CARD, model=name))

    def terms():
        taught = trainer(squares, model="lite", teacher=path, unlabelled=("adds the soft term",))
        return taught.objective(next(taught.batches(0)))

    packed = terms()
    monkeypatch.setattr(packing, "can_pack", lambda: False)
    assert packed.count_nonzero() == 6
    assert_close(packed, terms(), rtol=0.05, atol=0)


@pytest.mark.parametrize(
    ("names", "flip", "expected"), [("[a, b]", None, 0.5), ("[a_L, a_R]", None, 0), ("[左, 右]", 0.3, 0.3)]
)
def test_classes_that_a_mirror_would_swap_are_not_flipped_unless_asked(squares, names, flip, expected):
    (squares / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames: {names}\n", encoding="utf-8")
    assert trainer(squares, model="lite", flip=flip).config.flip == expected


def test_a_batch_that_cannot_fit_is_refused_before_it_is_tried(squares, monkeypatch):
    monkeypatch.setattr(memory, "memory_bytes", lambda: 8e9)
    trainer(squares, model="lite", batch=1000)
    with pytest.raises(ValueError, match="GB of memory"):
        trainer(squares, model="lite", batch=50_000)


def test_nothing_is_taught_as_background_in_an_unknown_region_but_its_labelled_objects_are_taught():
    predictions = tiny(2)(torch.rand(2, 3, 64, 64))
    predictions.class_logits.retain_grad()

    def in_second_image(box):
        return Targets(torch.tensor([box]), torch.tensor([0]), torch.tensor([1]), torch.tensor([True]))

    DetectionLoss()(
        predictions, in_second_image([0.0, 0, 14, 14]), (64, 64), in_second_image([0.0, 0, 32, 64])
    ).sum().backward()
    taught, (x, y) = predictions.class_logits.grad.any(dim=-1), predictions.centres.T
    assert taught[0].all() and torch.equal(taught[1], (x > 32) | ((x < 14) & (y < 14)))


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "pool").mkdir()
    for seed in range(6):
        texture(seed, (64, 64)).save(tmp_path / f"pool/{seed}.png")
    return tmp_path / "pool"


def test_photos_without_labels_are_wholly_unknown_and_copies_of_held_out_ones_stay_out(squares, pool, tmp_path):
    Image.open(squares / "val/images/1.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(pool / "copy.png")
    splits = training_splits(squares, 0)
    with unlabelled.unlabelled_samples([str(pool), str(squares / "train")], splits, CARD, tmp_path) as samples:
        assert [sample.path.name for sample in samples] == [f"{seed}.png" for seed in range(6)]
        sampler = Sampler(Photos(splits.train.samples, CARD, tmp_path, samples))
    [places], [draws] = sampler.plan(14, False, np.random.default_rng(0))
    _, targets, unknown = augment(sampler.batch(places, draws, torch.device("cpu")), config(zoom=0, shift=0))
    without = np.flatnonzero(places[:, 0, 0, 0] >= 8).tolist()
    assert unknown.images[unknown.valid].tolist() == without and set(targets.images[targets.valid].tolist()).isdisjoint(
        without
    )
    assert_close(unknown.boxes[unknown.valid], torch.tensor([[0.0, 0, 64, 64]] * 6))


def test_a_long_video_is_thinned_evenly_and_leaves_no_file(squares, tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    with av.open(tmp_path / "pass.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 25, width=64, height=64)
        for seed in range(50):
            video.mux(stream.encode(av.VideoFrame.from_image(texture(seed, (64, 64)))))
        video.mux(stream.encode())
    monkeypatch.setattr(unlabelled, "MAX_IMAGES", 8)
    (folder := tmp_path / "run").mkdir()
    with unlabelled.unlabelled_samples(
        [str(tmp_path / "pass.mp4")], training_splits(squares, 0), CARD, folder
    ) as samples:
        assert [int(sample.path.stem) for sample in samples] == list(range(0, 50, 8))
        assert len(list(folder.glob("*/*"))) == 7
    assert list(folder.iterdir()) == []


def test_the_lite_recipe_gives_init_to_the_teacher_and_unlabelled_photos_to_the_student(
    quick, squares, pool, tmp_path, caplog
):
    save_weights(
        start := tmp_path / "start.safetensors", build_model("yolov8n", 1), ModelCard("detector", "yolov8n", ["x"], 64)
    )
    flags = ["--recipe", "lite", "--init", str(start), "--unlabelled", str(pool), *SMALL]
    with caplog.at_level(logging.INFO, "yolo_lite"):
        main(["distill", str(squares), "--out", str(tmp_path / "run"), *flags])
    teacher, student = (settings(tmp_path / "run" / stage) for stage in ("teacher", "student"))
    assert (teacher["model"], bool(teacher["init"]), teacher["unlabelled"]) == ("yolov8n", True, [])
    assert (student["model"], student["init"]) == ("lite", None) and "6 of 6 images train" in caplog.text


def test_unlabelled_photos_need_a_teacher(squares, pool, tmp_path):
    with pytest.raises(ValueError, match="needs a --teacher"):
        train(squares, tmp_path / "run", config(unlabelled=(str(pool),)))


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_a_pretrained_backbone_starts_from_its_folder_and_its_weights_load_without_it(
    tmp_path, monkeypatch, architecture
):
    timm = pytest.importorskip("timm")
    monkeypatch.setattr(run, "draw_run", lambda *_: None)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went to the network"))
    source = timm.create_model(architecture)
    timm.models.save_for_hf(source, tmp_path / "folder", safe_serialization=True)
    train(
        write_squares(tmp_path / "data"),
        tmp_path / "run",
        config(model="lite", backbone=str(tmp_path / "folder"), lr=0, epochs=1),
    )
    shutil.rmtree(tmp_path / "folder")
    model, _ = load_model(tmp_path / "run/best.safetensors")
    first = next(p for p in source.parameters() if p.ndim == 4)
    assert_close(next(p for p in model.backbone.pretrained.parameters() if p.ndim == 4), first)
    assert len(Detector.load(tmp_path / "run/best.safetensors")([texture(0, (64, 40))], conf=0)[0]["boxes"])


@pytest.mark.parametrize("architecture", ["test_resnet", "mobilenetv3_small_050"])  # timm is strict about the first
@pytest.mark.parametrize("fault", ["saved inside a wrapper", "cut short"])
def test_a_folder_whose_tensors_do_not_load_is_refused(tmp_path, caplog, architecture, fault):
    timm = pytest.importorskip("timm")
    source, file = timm.create_model(architecture), tmp_path / "model.safetensors"
    timm.models.save_for_hf(source, tmp_path, safe_serialization=True)
    build_graph("lite", 2, *find_pretrained(str(tmp_path)))
    assert not caplog.text  # such as of the classifier's tensors, which a backbone has no use for
    if fault == "cut short":
        file.write_bytes(file.read_bytes()[:-100])
    else:
        save_file(source.state_dict(prefix="encoder."), file)
    with pytest.raises(UserError, match=f"model.safetensors does not hold the tensors of {architecture}"):
        build_graph("lite", 2, *find_pretrained(str(tmp_path)))


def test_a_weights_file_cannot_name_a_backbone_to_download(tmp_path):
    pytest.importorskip("timm")
    model = build_model("lite", 2)
    model.arguments = {"backbone": "hf-hub:timm/resnet18.a1_in1k"}
    save_weights(tmp_path / "w.safetensors", model, ModelCard("detector", "lite", ["a", "b"], 64))
    with pytest.raises(ValueError, match="no architecture"):
        load_model(tmp_path / "w.safetensors")
