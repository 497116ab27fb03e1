"""Side-by-side timing."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Timing(NamedTuple):
    first: float  # seconds of the first call, which is the warm-up
    median: float  # seconds of the later calls, or of the first if there are none


@torch.no_grad()
def forward(network: nn.Module, images: Tensor, autocast: AbstractContextManager | None = None) -> Tensor:
    if network.training:  # `eval` visits every module, which would count in the time
        network.eval()
    with autocast or nullcontext():
        return network(images)


def forward_and_backward(network: nn.Module, images: Tensor, autocast: AbstractContextManager | None = None) -> None:
    network.train().zero_grad()
    with autocast or nullcontext():
        logits = network(images)
    logits.float().square().mean().backward()


def move_to_device(network: nn.Module, device: torch.device) -> nn.Module:
    """Move `network` in channels-last format, which `load` and `train` use."""
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def time_functions(
    functions: Mapping[str, Callable[[], object]], repeats: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, Timing]:
    """Time each function. The calls are interleaved, so that drift of the machine affects all equally."""
    durations: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(1 + repeats):
        for name, function in functions.items():
            start_time = clock()
            function()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            durations[name].append(clock() - start_time)
    return {name: Timing(first, statistics.median(later or [first])) for name, (first, *later) in durations.items()}


def measure_peak_gib(function: Callable[[], object]) -> float:
    """Return the peak CUDA memory that `function` allocates, beyond what is allocated already."""
    torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_allocated()
    function()
    return (torch.cuda.max_memory_allocated() - baseline_bytes) / 2**30


def describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return f"{device} ({name}), {torch.get_num_threads()} threads, torch {torch.__version__}"
