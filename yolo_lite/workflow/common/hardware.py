"""Which device to use, and in what precision."""

import logging

import torch

from .errors import UserError

log = logging.getLogger(__name__)


def choose_device(name: str | None = None) -> torch.device:
    """The device called `name` ("cpu", "cuda", "cuda:1", "mps"), or by default the GPU if there is one that works."""
    if name is None:
        try:
            return choose_device("cuda" if torch.cuda.is_available() else "cpu")
        except UserError as error:
            log.warning("Running on the CPU, since PyTorch %s", error)
            return torch.device("cpu")
    try:
        device = torch.device(name)
        torch.ones(1, device=device).neg().item()  # runs a kernel, which a GPU too old for this build lacks
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the device and the build
        raise UserError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
    return device


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has instructions for it. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # only oneDNN has the kernels. The probe is private, so a release may drop it.
        onednn = device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # the probe ignores ATEN_CPU_CAPABILITY
        native = bool(onednn) and allowed and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """Run convolutions in `fast_dtype`. The cache of cast weights is off, as CUDA graphs require."""
    return torch.autocast(device.type, torch.bfloat16, fast_dtype(device) == torch.bfloat16, cache_enabled=False)
