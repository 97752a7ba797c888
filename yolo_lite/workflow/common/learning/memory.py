"""Refusing a batch that cannot fit in memory. Linux would grant it, and then kill the process without a word."""

import copy
import os
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from yolo_lite.workflow.common.errors import UserError
from yolo_lite.workflow.common.hardware import autocast

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
SMALL = 16 * 416**2  # pixels in a batch that is not worth measuring


def require_memory(model: nn.Module, batch: int, shape: tuple[int, int], device: torch.device, side: int = 64) -> None:
    """Scale what the backward pass needs of images of `side` to `batch` images of (height, width) `shape`."""
    pixels = batch * shape[0] * shape[1]
    if device.type != "cpu" or sys.platform == "win32" or pixels <= SMALL:  # an allocation that fails says so itself
        return
    model = copy.deepcopy(model).train()
    kept = (kept_bytes(model, 4, side) - kept_bytes(model, 2, side)) * pixels / (2 * side**2)  # less the weights
    if (needed := kept + 100 * pixels) > (available := memory_bytes()):  # augmentation holds the images in float32
        raise UserError(
            f"a batch of {batch} at {shape[1]} x {shape[0]} pixels needs over {needed / 1e9:.0f} GB of memory, "
            f"and there are {available / 1e9:.0f}; choose a smaller --batch or --size"
        )


def kept_bytes(model: nn.Module, images: int, side: int) -> int:
    kept = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with torch.random.fork_rng([]), hooks, autocast(torch.device("cpu")):
        model(torch.zeros(images, 3, side, side))
    return sum(storage.nbytes() for storage in kept.values())


def memory_bytes() -> int:
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return machine if limit == "max" else min(machine, int(limit))
