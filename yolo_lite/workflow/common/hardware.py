"""Which device to use, and in what precision."""

import torch

from .errors import UserError


def choose_device(name: str | None = None) -> torch.device:
    """The device called `name` ("cpu", "cuda", "cuda:1", "mps"), or by default the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the device and the build
        raise UserError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
    return device


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has instructions for it. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """Run convolutions in `fast_dtype`. The cache of cast weights is off, as CUDA graphs require."""
    return torch.autocast(device.type, torch.bfloat16, fast_dtype(device) == torch.bfloat16, cache_enabled=False)
