"""The `train` command without what makes two processes differ from one by design: batch statistics and rounding."""

import sys

import pytest
import torch
import torch.nn.functional as F

from tests.workflow.tiny import tiny
from yolo_lite.__main__ import main
from yolo_lite.models import MODELS
from yolo_lite.workflow.common.learning import optimisers
from yolo_lite.workflow.training import run, step, teacher


def train(flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MODELS, "tiny", tiny)
        patch.setattr(F, "batch_norm", lambda x, _mean, _var, w=None, b=None, *_, **__: F.group_norm(x, 1, w, b))
        patch.setattr(run, "draw_run", lambda *_: None)
        for module in (step, teacher, optimisers):
            patch.setattr(module, "fast_dtype", lambda _: torch.float32)
        settings = "--model tiny --box-loss wiou --size 64 --batch 4 --epochs 2 --lr 1e-3 --device cpu"
        main(["train", *flags, *settings.split()])


if __name__ == "__main__":
    train(sys.argv[1:])
