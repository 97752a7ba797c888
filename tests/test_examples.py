"""The examples run as written, from any folder, and show what they say."""

import runpy
from pathlib import Path
from unittest import mock

import pytest

from yolo_lite.models import MODELS


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example and gives the lines that it printed."""

    def run_example(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        assert not any(tmp_path.iterdir())
        return capsys.readouterr().out.splitlines()

    return run_example


def last_number(line):
    return float(line.split()[-1])


def test_a_loss_trains_someone_elses_network(run):
    first, *_, last = run("loss_in_your_loop.py")
    assert last_number(first) < 0.7 and last_number(last) > 0.85


def test_a_folded_repconv_computes_the_same(run):
    assert last_number(run("fold_repconv.py")[-1]) < 1e-4


def test_a_resnet_moves_towards_its_teacher(run):
    first, *_, last = run("distil_resnets.py")
    assert last_number(last) < 0.8 * last_number(first)


def test_an_fcos_moves_towards_its_teacher(run):
    first, *_, last = run("distil_fcos.py")
    assert last_number(last) < 0.9 * last_number(first)


def test_a_new_block_is_trained_saved_and_loaded(run):
    with mock.patch.dict(MODELS):
        last = run("new_block.py")[-1]
    assert last.startswith("Loaded 'gated' for normal, shifted") and last_number(last) > 0
