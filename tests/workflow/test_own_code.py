"""A graph of one's own works in every command with --import, and in none without."""

import json
import sys
from pathlib import Path
from unittest import mock

import pytest

from yolo_lite import MODELS, write_dataset
from yolo_lite.__main__ import main

EXAMPLE = Path(__file__).parents[2] / "examples/new_block.py"
SMALLER = """
from tests.workflow.tiny import tiny

def small(num_classes):  # the example's block, in a graph that exports quickly
    model = tiny(num_classes)
    model.backbone.stem.append(GatedBottleneck(8))
    return model

MODELS["gated"] = small
"""


def command(line):
    """Runs a command as a new process would: nothing that an earlier one imported is left."""
    with mock.patch.dict(MODELS), mock.patch.object(sys, "path", [*sys.path]):
        main(line.split())
    sys.modules.pop("gated", None)


@pytest.mark.usefixtures("quick")
def test_every_command_takes_a_new_block_and_weights_import_nothing_themselves(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "data", train=16, val=4, test=2, size=64)
    # Named as the model is, where a careless loader would find it.
    Path("gated.py").write_text(EXAMPLE.read_text(encoding="utf-8") + SMALLER, encoding="utf-8")
    command("train data --out run --model gated --size 64 --epochs 1 --import gated.py")

    for line in [
        "eval run/best.safetensors data --json",
        "predict run/best.safetensors data/images/test --out found",
        "export run/best.safetensors --out model.onnx",
    ]:
        capsys.readouterr()
        with pytest.raises(SystemExit):
            command(line)
        assert "--import" in capsys.readouterr().err
        command(f"{line} --import gated")
    assert Path("found/findings.json").exists()
    capsys.readouterr()
    command("eval model.onnx data --split test --json")  # an exported file needs no code
    assert json.loads(capsys.readouterr().out)["images"] == 2
