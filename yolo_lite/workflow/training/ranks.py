"""The processes of a run: one, or as many as `torchrun` started."""

import atexit
import inspect
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from yolo_lite.workflow.common.hardware import choose_device

# The others wait while the first rank decodes or validates a whole split, and NCCL would give up after 10 minutes.
# A rank that dies does not keep them waiting, since `torchrun` then ends them all.
PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    index: int
    count: int
    device: torch.device

    @classmethod
    def join(cls, device_name: str | None) -> Ranks:
        """Meet the other processes, if there are any, and take one GPU each."""
        count = int(os.environ.get("WORLD_SIZE", 1))
        if count > 1 and (device_name or "cuda").startswith("cuda") and torch.cuda.is_available():
            device_name = f"cuda:{os.environ['LOCAL_RANK']}"  # by name, so that no rank falls back to the CPU alone
        device = choose_device(device_name)
        if device.type == "cuda":
            device = torch.device("cuda", device.index or 0)
            torch.cuda.set_device(device)
        if count == 1:
            return cls(0, 1, device)
        if not dist.is_initialized():
            dist.init_process_group(dist.get_default_backend_for_device(device), timeout=PATIENCE)
            atexit.register(dist.destroy_process_group)
        return cls(dist.get_rank(), count, device)

    @property
    def first(self) -> bool:
        """Whether this is the one process that validates, writes and speaks."""
        return self.index == 0

    def share(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the ranks. BatchNorm's statistics stay each rank's own."""
        if self.count == 1:
            return module
        renamed = "forward_sync_buffers" in inspect.signature(nn.parallel.DistributedDataParallel).parameters
        own_buffers: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        return nn.parallel.DistributedDataParallel(module, **own_buffers)

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values / self.count

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier()
