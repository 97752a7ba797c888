"""The processes of a run: one, or as many as `torchrun` started."""

import atexit
import os
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from yolo_lite.workflow.common.hardware import choose_device


@dataclass(frozen=True)
class Ranks:
    index: int
    count: int
    device: torch.device

    @classmethod
    def join(cls, device_name: str | None) -> "Ranks":
        """Meet the other processes, if there are any, and take one GPU each."""
        device, count = choose_device(device_name), int(os.environ.get("WORLD_SIZE", 1))
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) if count > 1 else device.index or 0)
            torch.cuda.set_device(device)
        if count == 1:
            return cls(0, 1, device)
        if not dist.is_initialized():
            dist.init_process_group(dist.get_default_backend_for_device(device))
            atexit.register(dist.destroy_process_group)
        return cls(dist.get_rank(), count, device)

    @property
    def first(self) -> bool:
        """Whether this is the one process that validates, writes and speaks."""
        return self.index == 0

    def share(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the ranks. BatchNorm's statistics stay each rank's own."""
        return module if self.count == 1 else nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values / self.count

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier()
