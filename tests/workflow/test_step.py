"""The one training step: fixed shapes, no reads from the device, and the same in one process or two."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from tests.workflow.tiny import tiny, trainer
from yolo_lite import load_dataset
from yolo_lite.criterion import box_loss_names
from yolo_lite.workflow.common import packing
from yolo_lite.workflow.common.weights import ModelCard, load_weights, save_weights
from yolo_lite.workflow.training.config import RECIPES

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def teacher(tmp_path):
    save_weights(path := tmp_path / "teacher.safetensors", tiny(2), ModelCard("detector", "tiny", ["red", "blue"], 64))
    return path


@pytest.mark.parametrize("box_loss", box_loss_names())
def test_the_loss_and_its_gradients_need_no_value_from_the_device(squares, teacher, monkeypatch, box_loss):
    monkeypatch.setattr(packing, "can_pack", lambda: False)  # as on a GPU
    made = trainer(squares, box_loss=box_loss, teacher=teacher, method="cwd+soft", noise=0.1)
    objective = made.objective.to("meta")  # tensors there have shapes but no values, so a read would raise
    objective.half_precision = False
    batch = next(made.batches(0))
    batch = tree_map(lambda x: x.to("meta"), batch._replace(unknown=batch.targets))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # which knows no such device
        objective(batch).sum().backward()
    assert all(weight.grad is not None for weight in objective.parameters() if weight.requires_grad)


@pytest.mark.parametrize("box_loss", ["ciou", "wiou"])
@pytest.mark.parametrize("background", [False, True])
def test_leaving_out_the_unseen_boxes_on_a_cpu_changes_no_loss(squares, box_loss, background):
    short, padded = (trainer(squares, box_loss=box_loss) for _ in range(2))
    padded.objective.config = replace(padded.config, compile=True)
    batch = next(short.batches(0))
    batch.targets.valid.logical_and_(torch.tensor(not background))
    assert_close(terms := short.objective(batch), padded.objective(batch))
    terms.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in short.objective.parameters())


def test_the_forward_pass_compiles_whole_and_once_for_each_set_of_shapes(squares, teacher):
    made, graphs = trainer(squares, teacher=teacher, box_loss="wiou", compile=True), []
    made.objective.compile(fullgraph=True, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    assert math.isfinite(made.train_epoch(0)["cwd"])  # two mosaics with different boxes
    assert len(graphs) == 1


@pytest.mark.parametrize(("method", "used"), [("cwd", {"cwd"}), ("cwd+", {"cwd", "l2"}), ("soft", {"soft"})])
def test_a_method_adds_its_own_terms_and_leaves_the_teacher_alone(squares, teacher, method, used):
    made = trainer(squares, teacher=teacher, method=method)
    before = tree_map(torch.clone, dict(made.objective.network.teacher.state_dict()))
    assert {term for term, value in made.train_epoch(0).items() if value > 0} == {"box", "class", "dfl", *used}
    assert_close(dict(made.objective.network.teacher.state_dict()), before, atol=0, rtol=0)


def test_the_schedules_warm_up_and_then_fall_to_zero(squares):
    rates = [trainer(squares, epochs=6, lr=1.0).learning_rate(step) for step in range(12)]
    assert rates == pytest.approx([1 / 2, 1, 1, 1, 1, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])
    cosine = trainer(squares, epochs=6, lr=1.0, schedule="cosine")
    assert [cosine.learning_rate(step) for step in (2, 7, 12)] == pytest.approx([1, 0.5, 0])


@pytest.mark.parametrize("norm_images", [0, 96])
def test_settled_norms_are_those_of_the_plain_training_images(squares, norm_images):
    made = trainer(squares, norm_images=norm_images)
    made.settle_norms()
    first = made.ema.model.backbone.stem[0]
    mean = first.conv(torch.stack([image for image, _ in load_dataset(squares)]) / 255).mean(dim=(0, 2, 3))
    assert_close(first.norm.running_mean, mean if norm_images else 0 * mean, atol=0.005, rtol=0)


def test_the_papers_recipe_has_the_papers_numbers():
    c = RECIPES["paper"]
    assert (c.size, c.epochs, c.batch, c.lr, c.momentum, c.weight_decay) == (416, 200, 16, 1e-4, 0.937, 5e-4)
    assert (c.warmup_epochs, c.schedule, c.optimiser, c.mosaic, c.bias_boost) == (3, "cosine", "adamw", 1, 1)


def test_boxes_start_at_about_the_datasets_sizes(squares):
    def first_side(box_start):
        boxes = trainer(squares, box_start=box_start).ema.model(torch.zeros(1, 3, 64, 64)).boxes()
        return (boxes[0, 0, 2] - boxes[0, 0, 0]).item()

    assert first_side("uniform") == pytest.approx(120, abs=1)
    assert 14 < first_side("data") < 50  # the squares are 14 to 24 wide, and every bin keeps a little


def test_two_processes_train_the_weights_that_one_does(squares, teacher, tmp_path):
    from tests.workflow.two_ranks import train

    flags = [str(squares), "--teacher", str(teacher), "--out"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "tests.workflow.two_ranks"]
    command = [*torchrun, *flags, tmp_path / "two"]
    two = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert two.returncode == 0, two.stderr
    train([*flags, str(tmp_path / "one")])

    assert two.stdout.count("best.safetensors") == 1  # one rank speaks
    tables = [(tmp_path / run / "metrics.csv").read_text().splitlines() for run in ("one", "two")]
    losses = [[float(cell) for row in table[1:] for cell in row.split(",")[2:8]] for table in tables]
    assert len(losses[0]) == 12 and losses[1] == pytest.approx(losses[0], rel=1e-3)
    one, two = (load_weights(tmp_path / run / "last.safetensors", "detector")[0] for run in ("one", "two"))
    assert_close(two, one, atol=1e-3, rtol=0)
