"""No run is lost: not to a kill, a full disk, a second process, a repeated command or a diverging loss."""

import errno
import os
from itertools import count

import pytest
import torch

from tests.workflow.tiny import config
from yolo_lite import train
from yolo_lite.__main__ import main
from yolo_lite.workflow.common.learning.run_folder import lock_folder
from yolo_lite.workflow.training import trainer

pytestmark = pytest.mark.usefixtures("quick")

FLAGS = "--size 64 --batch 4 --epochs 2 --device cpu --box-loss wiou --noise 0.05"


def contents(run):
    return {file.name: file.read_bytes() for file in run.glob("[!.]*")}


def fail_on(patch, owner, name, call, error):
    """Make the function raise `error` the `call`-th time, counted from 1."""
    real, calls = getattr(owner, name), count(1)

    def failing(*args, **kwargs):
        if next(calls) == call:
            raise error
        return real(*args, **kwargs)

    patch.setattr(owner, name, failing)


def without_seconds(table):
    return [row.split(b",")[:1] + row.split(b",")[2:] for row in table.splitlines()]


def test_distilling_stopped_at_one_write_after_another_ends_bit_for_bit_as_if_left_alone(squares, tmp_path, capsys):
    def distill(out, *more):
        main(["distill", str(squares), "--out", str(tmp_path / out), *FLAGS.split(), *more])

    distill("alone")
    for write in [1, 2, 3, 4, 5, 6, 7, 7, 3, 5, 6, 7]:  # both stages, before and after their checkpoints
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="130"):
            fail_on(patch, os, "fsync", write, KeyboardInterrupt())
            distill("stopped", "--resume")
    assert "--resume" in capsys.readouterr().err
    assert (tmp_path / "stopped/student/checkpoint.safetensors").exists()
    with pytest.raises(SystemExit):
        distill("stopped")
    assert "add --resume" in capsys.readouterr().err  # although the teacher is finished
    distill("stopped", "--resume")

    for stage in ("teacher", "student"):
        alone, stopped = contents(tmp_path / "alone" / stage), contents(tmp_path / "stopped" / stage)
        assert alone.keys() == stopped.keys()
        assert all(alone[name] == stopped[name] for name in ("best.safetensors", "last.safetensors", "result.json"))
        assert without_seconds(alone["metrics.csv"]) == without_seconds(stopped["metrics.csv"])


@pytest.fixture
def unfinished(squares, tmp_path):
    """A run stopped in its second epoch."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_on(patch, trainer, "training_step", 3, KeyboardInterrupt())
        train(squares, tmp_path / "run", config())
    return tmp_path / "run"


def test_a_full_disk_leaves_the_last_checkpoint_and_no_litter(squares, unfinished, monkeypatch):
    before = contents(unfinished)
    fail_on(monkeypatch, os, "fsync", 3, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError, match=r"safetensors: No space left"):
        train(squares, unfinished, config(), resume=True)
    assert contents(unfinished) == before and not list(unfinished.glob("*.partial"))


def test_a_diverged_run_stops_with_its_cause_and_keeps_the_good_weights(squares, unfinished, monkeypatch):
    before = contents(unfinished)
    monkeypatch.setattr(trainer.Trainer, "learning_rate", lambda *_: torch.inf)
    with pytest.raises(FloatingPointError, match=r"loss became nan in epoch 2"):
        train(squares, unfinished, config(), resume=True)
    assert contents(unfinished) == before


def test_one_unlucky_batch_costs_an_epoch_and_not_the_run(squares, unfinished, monkeypatch):
    rates = iter([torch.inf])
    monkeypatch.setattr(trainer.Trainer, "learning_rate", lambda *_: next(rates, 1e-3))
    train(squares, unfinished, config(), resume=True)
    assert b"nan" not in contents(unfinished)["metrics.csv"] and next(rates, None) is None


def test_a_run_and_its_dataset_may_move(squares, unfinished, tmp_path):
    assert (
        train(squares.rename(tmp_path / "a"), unfinished.rename(tmp_path / "b"), config(), resume=True)["epochs"] == 2
    )


def test_running_out_of_memory_is_explained_and_leaves_the_folder_free(squares, tmp_path, monkeypatch, capsys):
    command = ["train", str(squares), "--out", str(tmp_path / "run"), *FLAGS.split()]
    fail_on(monkeypatch, trainer, "training_step", 1, torch.OutOfMemoryError())
    with pytest.raises(SystemExit):
        main(command)
    assert "smaller --batch" in capsys.readouterr().err
    main([*command, "--batch", "2"])
    assert (tmp_path / "run/result.json").exists()


def test_resuming_refuses_changed_settings_and_changed_labels_by_name(squares, unfinished):
    with pytest.raises(ValueError, match=r"epochs was 2 and is now 3; lr was 0.005 and is now 0.1"):
        train(squares, unfinished, config(lr=0.1, epochs=3), resume=True)
    (squares / "train/labels/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(ValueError, match="images_and_labels"):
        train(squares, unfinished, config(), resume=True)


def test_no_run_is_overwritten(squares, unfinished):
    with pytest.raises(ValueError, match="add --resume"):
        train(squares, unfinished, config())
    result = train(squares, unfinished, config(), resume=True)
    before = contents(unfinished)
    with pytest.raises(ValueError, match="finished run"):
        train(squares, unfinished, config())
    assert train(squares, unfinished, config(), resume=True) == result
    assert contents(unfinished) == before


@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_folder_of_other_files_is_left_alone(squares, tmp_path, name, resume):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("[1]")
    with pytest.raises(ValueError, match="mine"):
        train(squares, tmp_path / "mine", config(), resume)
    assert contents(tmp_path / "mine") == {name: b"[1]"}


def test_a_folder_in_use_is_refused(squares, unfinished):
    with lock_folder(unfinished), pytest.raises(OSError, match="another process"):
        train(squares, unfinished, config(), resume=True)
