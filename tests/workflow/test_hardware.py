"""Choosing a device and a precision, and meeting other ranks, with stand-ins for the GPUs."""

from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist
from torch import nn

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.hardware import choose_device, fast_dtype
from yolo_lite.workflow.training import ranks
from yolo_lite.workflow.training.ranks import Ranks

CPU = torch.device("cpu")


@pytest.fixture
def gpus(monkeypatch):
    """cuda:0 is too old for the build. cuda:1 works, and has bfloat16."""
    current, real_ones = [0], torch.ones

    def ones(*shape, device):
        if device.type == "cuda" and not device.index:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return real_ones(*shape)

    @contextmanager
    def select(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current[-1] == 1)


def test_a_gpu_that_is_too_old_is_passed_over_unless_it_is_asked_for(gpus, caplog):
    assert choose_device() == CPU and "no kernel image" in caplog.text
    with pytest.raises(UserError, match="no kernel image"):
        choose_device("cuda")
    assert choose_device("cuda:1") == torch.device("cuda", 1)


def test_bfloat16_is_asked_of_the_chosen_gpu(gpus):
    assert [fast_dtype(torch.device("cuda", index)) for index in (0, 1)] == [torch.float32, torch.bfloat16]


def test_a_cpu_needs_the_probe_onednn_and_avx512_for_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    assert fast_dtype(CPU) == torch.bfloat16
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
        assert fast_dtype(CPU) == torch.float32
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        assert fast_dtype(CPU) == torch.float32
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert fast_dtype(CPU) == torch.float32


def test_each_rank_takes_its_own_gpu_and_waits_for_hours(gpus, monkeypatch):
    monkeypatch.setattr(dist, "init_process_group", meet := Mock())
    monkeypatch.setattr(dist, "get_rank", lambda: 1)
    monkeypatch.setattr(ranks, "atexit", Mock())
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert Ranks.join(None) == Ranks(1, 2, torch.device("cuda", 1))
    assert meet.call_args.args == ("nccl",) and meet.call_args.kwargs["timeout"] > timedelta(hours=6)
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(UserError, match="cuda:0"):  # on the CPU it would never meet the others
        Ranks.join(None)


def before_the_rename(module, broadcast_buffers=True):
    return broadcast_buffers


def after_the_rename(module, broadcast_buffers=None, forward_sync_buffers=None):
    assert broadcast_buffers is None, "this warns"
    return forward_sync_buffers


@pytest.mark.parametrize("wrapper", [before_the_rename, after_the_rename])
def test_buffers_stay_each_ranks_own_without_a_warning(monkeypatch, wrapper):
    monkeypatch.setattr(nn.parallel, "DistributedDataParallel", wrapper)
    assert Ranks(0, 2, CPU).share(nn.Identity()) is False
