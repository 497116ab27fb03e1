"""Process groups, started by torchrun or by `devices=N`. Outside a group, the functions assume a world size of 1."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from surgzoo import registry, schema
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.runtime.subprocesses import SubprocessCall, make_picklable
from surgzoo.utils.console import console
from surgzoo.utils.parallel import CPU_COUNT
from surgzoo.utils.text import format_count

RENDEZVOUS_TIMEOUT = timedelta(hours=1)  # one process may still be validating a large dataset when the others are ready

_INIT_METHOD_VARIABLE = "SURGZOO_RENDEZVOUS"
_POLL_INTERVAL_SECONDS = 0.05
_FAILURE_GRACE_SECONDS = 1

# Unlike `dist.is_initialized()`, this is false while the caller's own group exists but no entry point has joined it.
_is_distributed = False


def get_rank() -> int:
    return dist.get_rank() if _is_distributed else 0


def get_world_size() -> int:
    return dist.get_world_size() if _is_distributed else 1


def is_main_process() -> bool:
    return get_rank() == 0


def get_local_rank() -> int | None:
    """Return the rank of this process on its node, or None outside a process group."""
    return int(os.environ.get("LOCAL_RANK", 0)) if _is_distributed else None


def get_rank_shard[T](items: Sequence[T]) -> Sequence[T]:
    """Return the contiguous slice of `items` that this process handles. There is no padding, so it may be empty."""
    start = len(items) * get_rank() // get_world_size()
    stop = len(items) * (get_rank() + 1) // get_world_size()
    return items[start:stop]


def all_gather[T](value: T) -> list[T]:
    """Return the `value` of every process, in rank order."""
    values = [value] * get_world_size()
    if _is_distributed:
        dist.all_gather_object(values, value)
    return values


def all_reduce_sum(value: Tensor) -> Tensor:
    """Return the sum of `value` over all processes, without modifying it."""
    if not _is_distributed:
        return value
    total = value.clone()
    dist.all_reduce(total)
    return total


def run_on_main_process[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0, and broadcast its result or its `SurgzooError` to every process."""
    if not _is_distributed:
        return function()
    outcome: Any = None
    if is_main_process():
        try:
            outcome = function()
        except SurgzooError as error:
            outcome = make_picklable(error)
    buffer = [outcome]
    dist.broadcast_object_list(buffer)
    if isinstance(buffer[0], SurgzooError):
        raise buffer[0]
    return buffer[0]


def distributed_entry_point[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run in `devices` new processes, or to join the process group that torchrun started.

    The wrapper consumes the keyword `devices`. Apply this decorator outermost, since the wrapper is pickled by name.
    """

    @wraps(function)
    def entry_point(*args: P.args, **kwargs: P.kwargs) -> R:
        process_count = parse_process_count(kwargs.pop("devices", None), kwargs.get("device"))
        if process_count > 1:
            return launch_processes(partial(entry_point, *args, **kwargs), process_count)
        with join_process_group():
            return function(*args, **kwargs)

    return entry_point


def parse_process_count(devices: object, device: object) -> int:
    """Return the number of processes that `devices` asks for. Raise if they cannot be started."""
    process_count = 1 if devices is None else schema.parse(schema.Count, devices, "`devices=`")
    if process_count > 1:
        _check_launch(process_count, device)
    return process_count


def _check_launch(process_count: int, device: object) -> None:
    if "LOCAL_RANK" in os.environ:
        raise ConfigError(f"torchrun has already started the processes. Remove `devices={process_count}`.")
    if registry.has_in_process_plugins():
        raise ConfigError(
            f"`devices={process_count}` starts new processes, which cannot import a plugin from surgzoo.register. "
            "Install the plugin as a package; see `surgzoo plugin new`."
        )
    if device == "cpu":
        return
    gpu_count = torch.cuda.device_count()
    if 0 < gpu_count < process_count:
        raise ConfigError(
            f"`devices={process_count}` needs one GPU per process, but this machine has "
            f"{format_count(gpu_count, 'GPU')}. Use `devices={gpu_count}`."
        )


def launch_processes[R](function: Callable[[], R], process_count: int, on_poll: Callable[[], None] = lambda: None) -> R:
    """Call `function`, which must join the process group, in new processes. Return the result of rank 0.

    This process calls `on_poll` repeatedly while it waits. An exception from it kills the others.
    """
    with TemporaryDirectory() as store_directory, ExitStack() as stack:
        shared_environment = {
            "WORLD_SIZE": str(process_count),
            "OMP_NUM_THREADS": str(max(1, CPU_COUNT // process_count)),
            _INIT_METHOD_VARIABLE: Path(store_directory, "store").as_uri(),
        }
        if sys.platform == "linux":
            shared_environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        calls = []
        for rank in range(process_count):
            environment = shared_environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            calls.append(stack.enter_context(SubprocessCall(function, environment)))

        failed_calls = _wait_for_calls(calls, on_poll)
        # An error message is more useful than the crashes that the failure causes in the other processes.
        reported_failures = [call for call in failed_calls if call.has_outcome]
        return (reported_failures or failed_calls or calls)[0].result()


def _wait_for_calls(calls: Sequence[SubprocessCall], on_poll: Callable[[], None]) -> list[SubprocessCall]:
    """Wait until all calls have succeeded or one has failed, and return those that failed."""
    while True:
        on_poll()
        exit_codes = [call.process.poll() for call in calls]
        if any(exit_codes):
            time.sleep(_FAILURE_GRACE_SECONDS)  # the process that caused the failure may not be the first to exit
            return [call for call in calls if call.process.poll()]
        if None not in exit_codes:
            return []
        time.sleep(_POLL_INTERVAL_SECONDS)


@contextmanager
def join_process_group() -> Iterator[None]:
    """Join the process group that the environment describes, if any. Only rank 0 prints."""
    global _is_distributed
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if _is_distributed or world_size < 2 or "RANK" not in os.environ:
        yield
        return

    owns_group = not dist.is_initialized()
    if owns_group:
        has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group(
            backend="cpu:gloo,cuda:nccl" if has_nccl else "gloo",
            init_method=os.environ.get(_INIT_METHOD_VARIABLE),
            timeout=RENDEZVOUS_TIMEOUT,
            world_size=world_size,
            rank=int(os.environ["RANK"]),
        )
    _is_distributed = True
    console.quiet = not is_main_process()
    try:
        yield
        all_gather(None)  # a barrier, so that no process returns before rank 0 has written its files
    finally:
        _is_distributed = False
        console.quiet = False
        if owns_group:
            dist.destroy_process_group()
