"""Stored files of every format version still open, and files that are not ours are refused by name."""

import json
import lzma
import math
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from tests.stored.samples import answers, student_trainer
from tests.workflow.tiny import tiny
from yolo_lite import Detector
from yolo_lite.workflow.common import weights
from yolo_lite.workflow.common.weights import FORMAT_VERSION, ModelCard, load_checkpoint, save_checkpoint, save_weights

STORED = Path(__file__).parents[1] / "stored"
each_version = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def unpacked(version, name, folder):
    file = folder / f"{name}.safetensors"
    file.write_bytes(lzma.decompress((STORED / f"v{version}" / f"{file.name}.xz").read_bytes()))
    return file


EXPECTED = {v: json.loads((STORED / f"v{v}/expected.json").read_text()) for v in range(1, FORMAT_VERSION + 1)}


@pytest.mark.parametrize(
    ("version", "name"), [(version, name) for version, names in EXPECTED.items() for name in names]
)
def test_stored_weights_give_the_answers_that_they_gave(version, name, tmp_path):
    found = answers(unpacked(version, name, tmp_path), "classifier" if name == "lite" else "detector")
    expected = EXPECTED[version][name]
    assert found == pytest.approx(expected, rel=2e-5, abs=5e-3)  # CPUs add in different orders


@each_version
def test_a_stored_checkpoint_is_restored_whole_and_trains_on(version, squares, tmp_path):
    state, trainer = load_checkpoint(unpacked(version, "checkpoint", tmp_path))["state"], student_trainer(squares)
    trainer.load_state_dict(state)
    assert_close(trainer.state_dict(), state, atol=0, rtol=0)
    assert math.isfinite(trainer.train_epoch(1)["box"])


@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_version_1_weights_with_impossible_numbers_are_refused(tmp_path, byte):
    whole = (file := unpacked(1, "yolov8n", tmp_path)).read_bytes()
    file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), byte))
    with pytest.raises(ValueError, match="is damaged"):
        Detector.load(file)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    save_checkpoint(file := tmp_path / "checkpoint.safetensors", {"state": torch.ones(9)})
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match="checksum"):
        load_checkpoint(file)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def newer(file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", FORMAT_VERSION + 1)
        saved(file)


def saved(file, kind="detector", model="yolov8n"):
    save_weights(file, tiny(2), ModelCard(kind, model, ["a", "b"], 64))
    return file


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: file.write_bytes(saved(file).read_bytes()[:-100]), "truncated"),
        (lambda file: file.write_bytes(b""), "truncated"),
        (lambda file: file.write_bytes(saved(file).read_bytes()[:-4000] + bytes(4000)), "checksum"),
        (lambda file: file.write_bytes(saved(file).read_bytes().replace(b'\\"a\\"', b'\\"c\\"')), "checksum"),
        (lambda file: torch.save(Trap(file.with_name("unpickled")), file), "Pickled"),
        (lambda file: safetensors.torch.save_file({"x": torch.ones(1)}, file), "not written by yolo-lite"),
        (newer, "upgrade"),
        (lambda file: saved(file, kind="classifier"), "boltnet"),
        (lambda file: save_checkpoint(file, {}), "--resume"),
        (saved, "does not fit"),
        (Path.mkdir, "folder"),
        (lambda file: None, "no file"),
    ],
)
def test_other_files_are_refused_with_their_name_and_the_cause(tmp_path, write, cause):
    write(tmp_path / "mine.safetensors")
    with pytest.raises((ValueError, OSError), match=cause) as refusal:
        Detector.load(tmp_path / "mine.safetensors")
    assert "mine.safetensors" in str(refusal.value) and not (tmp_path / "unpickled").exists()
