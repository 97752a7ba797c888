"""Every block and loss is an ordinary piece of PyTorch: it can be copied, saved, autocast, exported and lifted out."""

import copy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from distill import Distiller, channel_wise_kl, logit_l2
from tests.maths.inputs import BLOCKS, as_targets, random_boxes, random_predictions, random_truths, worn
from yolo_lite import losses
from yolo_lite.criterion import DetectionLoss
from yolo_lite.soft_targets import soft_target_loss

ROOT = Path(__file__).parents[2]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, first, second):
        return self.function(first, second)


def single(fields):
    return fields._make(field.float() if field.is_floating_point() else field for field in fields)


def maps(count=1):
    return torch.randn(count, 2, 8, 4, 6).unbind()


def box_pair():
    return random_boxes(5, 4, 10).float(), random_boxes(5, 4, 10).float()


def predictions():
    return single(random_predictions(1, (32, 32)))


def batch():
    return predictions(), single(as_targets(random_truths([2], extent=32))), (32, 32)


def distiller():
    student, teacher = (nn.Sequential(nn.Conv2d(8, width, 1), nn.Conv2d(width, 2, 1)) for width in (3, 5))
    return Distiller(student, teacher, *maps(), features=["0"], logits=["1"])


BOX_LOSSES = [losses.ciou_loss, losses.eiou_loss, losses.eiou_plus_loss, losses.balanced_eiou_plus_loss]
LOSSES = {  # a name: how to make the module, and how to make its inputs
    **{loss.__name__: (partial(Function, loss), box_pair) for loss in BOX_LOSSES},
    "mpdiou_loss": (partial(Function, partial(losses.mpdiou_loss, image_size=(20, 30))), box_pair),
    "WiseIoULoss": (losses.WiseIoULoss, box_pair),
    "DetectionLoss": (partial(DetectionLoss, "wiou"), batch),
    "soft_target_loss": (partial(Function, soft_target_loss), lambda: (predictions(), predictions())),
    "channel_wise_kl": (partial(Function, channel_wise_kl), partial(maps, 2)),
    "logit_l2": (partial(Function, logit_l2), lambda: (maps(2), maps(2))),
}
PARTS = {**{name: (make, maps) for name, make in BLOCKS.items()}, **LOSSES, "Distiller": (distiller, maps)}


def used(name):
    """The part after a call in training mode, which moves its running statistics, and fresh inputs for it."""
    make, inputs = PARTS[name]
    part = worn(make()).train()
    part(*inputs())
    return part.eval(), inputs()


@pytest.mark.parametrize("name", PARTS)
def test_a_part_survives_deepcopy_and_a_state_dict_round_trip(name):
    part, inputs = used(name)
    restored = PARTS[name][0]().eval()
    restored.load_state_dict(part.state_dict())
    assert_close(restored(*inputs), part(*inputs), rtol=0, atol=0)
    assert_close(copy.deepcopy(part)(*inputs), part(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("name", PARTS)
def test_a_part_survives_autocast_and_a_loss_loses_no_precision(name):
    part, inputs = used(name)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = part(*inputs)
    tolerance = 1e-6 if name in LOSSES else 0.1
    assert_close(narrow, part(*inputs), rtol=tolerance, atol=tolerance, check_dtype=name in LOSSES)


@pytest.mark.parametrize("name", PARTS)
def test_a_part_survives_torch_export(name):
    part, inputs = used(name)
    exported, others = torch.export.export(part, tuple(inputs)).module(), PARTS[name][1]()
    assert_close(exported(*others), part(*others))


USES = {
    "yolo_lite/blocks.py": "import blocks; blocks.fuse(blocks.C2fHet(8, 8))(blocks.RCSOSA(8, 8)(x))",
    "yolo_lite/losses.py": "import losses; losses.eiou_plus_loss(x, x); losses.WiseIoULoss()(x, x)",
    "distill": "import distill; distill.Distiller(torch.nn.ReLU(), torch.nn.Tanh(), x, [''], [''])(x)",
    "boltnet/model.py": "import model; model.BoltNet(num_classes=2, preset='paper')(torch.rand(2, 3, 224, 224))",
    "boltnet/gradcam.py": "import gradcam; gradcam.grad_cam(torch.nn.Sequential(*pooled), x)",
}
ALONE = """
import os, sys

sys.modules["numpy"] = None  # torch would load it if it could
import torch

TORCH = {"torch", "torchgen", "functorch", "sympy", "mpmath", "typing_extensions"}  # what installing torch brings

class OnlyTorch:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in {copied, *TORCH, *sys.stdlib_module_names}:
            raise ModuleNotFoundError(f"{copied} needs {name}")

sys.meta_path.insert(0, OnlyTorch())
x, pooled = torch.rand(2, 8, 4, 4), [torch.nn.AvgPool2d(2), torch.nn.Flatten()]
for copied, use in zip(sys.argv[1::2], sys.argv[2::2]):
    sys.path.insert(0, os.path.abspath(copied))
    exec(use)
    assert sys.modules.pop(copied).__file__.startswith(sys.path.pop(0))
    print(copied)
"""


def test_the_blocks_the_losses_distill_and_boltnet_each_run_alone_with_only_torch(tmp_path):
    command = [sys.executable, "-I", "-c", ALONE]
    for path, use in USES.items():
        source = ROOT / path
        (tmp_path / source.stem).mkdir()
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.stem / source.name)
        command += [source.stem, use]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["blocks", "losses", "distill", "model", "gradcam"], done.stderr
