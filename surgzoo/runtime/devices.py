"""Device and precision selection, and out-of-memory errors."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from surgzoo.errors import ConfigError, SurgzooError, create_unknown_name_error
from surgzoo.runtime import distributed
from surgzoo.utils.text import format_count, get_first_line

Precision = Literal["auto", "fp32", "bf16", "fp16"]

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_MAX_CAUSE_LENGTH = 160  # characters of the original error that an out-of-memory message quotes

# Few libraries have an exception class for a failed allocation, so it is recognized by the message.
_OUT_OF_MEMORY = re.compile(
    r"out of memory"  # CUDA and MPS
    r"|(can't|cannot|could not|failed to) allocate memory"  # torch's CPU allocator, ENOMEM, onnxruntime
    r"|DefaultCPUAllocator: not enough memory|bad_alloc"
    r"|Insufficient memory"  # OpenCV
    r"|^could not create a (primitive|memory)$"  # oneDNN; an unsupported operation fails on a "descriptor" instead
    r"|^can't start new thread$",  # no address space for its stack
    re.IGNORECASE,
)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`. "auto" prefers CUDA, then MPS. In a distributed job, "cuda" is this process's GPU."""
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available_types = [device_type for device_type, count in device_counts.items() if count]
    resolved_name = available_types[0] if name == "auto" else name.lower()
    device_type, _, index = resolved_name.partition(":")

    local_rank = distributed.get_local_rank()
    if local_rank is not None and device_type == "cuda":
        if not index and local_rank >= device_counts["cuda"]:
            raise ConfigError(
                f"The process with local rank {local_rank} has no GPU: this node has "
                f"{format_count(device_counts['cuda'], 'GPU')}. Start one process per GPU."
            )
        index = index or str(local_rank)
        torch.cuda.set_device(int(index))
    elif local_rank is not None and device_type == "mps":  # MPS cannot share tensors between processes
        device_type = "cpu"

    is_valid_index = not index or index.isdecimal()
    if not is_valid_index or int(index or 0) >= device_counts.get(device_type, 0):
        choices = ", ".join(["auto", *available_types])
        raise ConfigError(f"The device {name!r} is not available on this machine. Choose from: {choices}.")
    return torch.device(f"{device_type}:{int(index)}" if index else device_type)


def select_precision(name: str, device: torch.device) -> str:
    """Resolve "auto" to mixed precision if `device` supports it natively. Emulation is slower than float32."""
    if name in DTYPES:
        return name
    if name != "auto":
        raise create_unknown_name_error("precision", name, ["auto", *DTYPES])
    if device.type == "cuda":
        major_version, _ = torch.cuda.get_device_capability(device)
        if major_version >= 8:  # Ampere
            return "bf16"
        if major_version == 7:  # Volta and Turing
            return "fp16"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16"
    return "fp32"


def raise_if_out_of_memory(error: Exception, hint: str = "Free some memory, or choose a smaller model.") -> None:
    """Raise a `SurgzooError` that ends with `hint` if `error` reports a failed allocation."""
    if isinstance(error, SurgzooError):
        return
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        cause = get_first_line(error)[:_MAX_CAUSE_LENGTH]
        raise SurgzooError(f"The device ran out of memory ({cause}). {hint}") from error


@contextmanager
def translate_out_of_memory(hint: str) -> Iterator[None]:
    """Raise a failed allocation as a `SurgzooError` that ends with `hint`."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory(error, hint)
        raise


def get_physical_memory() -> float:
    """Return the size of the host's RAM in bytes, or infinity on Windows."""
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows does not overcommit, so an oversized allocation fails with a clean error
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
