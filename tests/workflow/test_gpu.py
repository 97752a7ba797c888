"""What only a GPU runs, against the CPU and against the plain step. Skipped without one."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import boltnet
from tests.workflow.bolt_images import write_classes
from tests.workflow.detectors import card, lively_model
from tests.workflow.tiny import config, trainer, write_squares
from yolo_lite import Detector, load_dataset, save_weights, train
from yolo_lite.workflow.common.learning.run_folder import Run
from yolo_lite.workflow.inference.evaluate import evaluate
from yolo_lite.workflow.training import run, scale

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda"


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(run, "draw_run", lambda *_: None)


@pytest.fixture
def data(tmp_path):
    return write_squares(tmp_path / "data", train=32, val=8)


@pytest.fixture
def taught(tmp_path):
    path = tmp_path / "teacher.safetensors"
    save_weights(path, lively_model("lite"), replace(card("lite"), classes=["red", "blue"]))
    return {"teacher": path, "method": "cwd+soft"}


def learn(data, out, resume=False, **changes):
    """The validation mAP@50 of a run on the GPU, as the CPU scores its weights."""
    train(data, out, config(**{"model": "lite", "epochs": 30, "device": DEVICE, **changes}), resume)
    return evaluate(Detector.load(out / "best.safetensors", "cpu"), load_dataset(data, "val")).map50


@pytest.mark.parametrize("model", ["lite", "yolov8n"])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_a_batch_has_the_loss_that_it_has_on_the_cpu(squares, taught, model, mosaic):
    def terms(device):
        made = trainer(squares, model=model, mosaic=mosaic, device=device, **taught)
        made.objective.half_precision = False
        return made.objective(next(made.batches(0))).cpu()

    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # or the CPU's teacher is packed in bfloat16
        assert_close(terms(DEVICE), terms("cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("box_loss", ["ciou", "wiou"])
def test_replayed_steps_train_as_plain_ones_do(data, taught, monkeypatch, box_loss):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    replayed, plain = (trainer(data, model="lite", box_loss=box_loss, device=DEVICE, **taught) for _ in range(2))
    plain.step = plain.step.step
    for epoch in range(2):  # mosaics, then single images
        assert replayed.train_epoch(epoch) == pytest.approx(plain.train_epoch(epoch), rel=0.02)
    assert len(replayed.step.graphs) == 2


def test_images_that_do_not_fit_on_the_device_give_the_same_batches(squares, monkeypatch):
    kept = trainer(squares, device=DEVICE)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 0))
    uploaded = trainer(squares, device=DEVICE)
    assert kept.sampler.photos.pixels.is_cuda and uploaded.sampler.photos.pixels.is_cpu
    assert_close(list(kept.batches(0)), list(uploaded.batches(0)))


def test_a_teacher_and_then_a_student_with_unlabelled_photos_learn(data, tmp_path):
    assert learn(data, tmp_path / "teacher", model="yolov8n") > 0.9
    more = write_squares(tmp_path / "more", train=16, val=0, shape=(48, 64)) / "train/images"
    teacher = tmp_path / "teacher/best.safetensors"
    assert learn(data, tmp_path / "student", teacher=teacher, method="soft", unlabelled=(str(more),)) > 0.9


def test_windows_learn(tmp_path, monkeypatch):
    monkeypatch.setattr(scale, "WINDOWS", (64, 64))
    assert learn(write_squares(tmp_path / "data", train=32, val=8, shape=(64, 1024)), tmp_path / "run", size=None) > 0.8


def test_a_backbone_of_timms_learns(data, tmp_path):
    timm, folder = pytest.importorskip("timm"), tmp_path / "backbone"
    timm.models.save_for_hf(timm.create_model("mobilenetv4_conv_small_050"), folder, safe_serialization=True)
    assert learn(data, tmp_path / "run", backbone=str(folder), epochs=60) > 0.8


@pytest.mark.parametrize(("before", "after"), [(DEVICE, DEVICE), ("cpu", DEVICE), (DEVICE, "cpu")])
def test_a_run_resumes_on_either_device(data, tmp_path, monkeypatch, before, after):
    def end_epoch(self, row, *others, real=Run.end_epoch):
        real(self, row, *others)
        if row["epoch"] == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "end_epoch", end_epoch)
    with pytest.raises(KeyboardInterrupt):
        learn(data, tmp_path / "run", device=before)
    assert learn(data, tmp_path / "run", resume=True, device=after) > 0.9


@pytest.mark.parametrize("name", ["lite", "yolov8n", "yolov8n-s"])
def test_a_detector_answers_as_on_the_cpu(name):
    images, model = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8), lively_model(name)
    gpu, cpu = (Detector(model, card(name), d, torch.float32).network(images.to(d), 0) for d in (DEVICE, "cpu"))
    assert_close(gpu, cpu, rtol=1e-3, atol=1e-2, check_device=False)


def test_boltnet_learns(tmp_path):
    data = write_classes(tmp_path / "data", {"train": 8, "val": 2, "test": 3})
    boltnet.train(data, tmp_path / "run", boltnet.TrainConfig(epochs=12, size=32, batch=4), device=DEVICE)
    photos = sorted((data / "test").glob("*/*.png"))
    classifier = boltnet.Classifier.load(tmp_path / "run/best.safetensors", DEVICE)
    assert [classifier.classes[found["label"]] for found in classifier(photos)] == [p.parent.name for p in photos]
