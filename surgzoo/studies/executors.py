"""Executes a study's runs, on local devices or on Slurm. Both executors yield an outcome as each run ends."""

import importlib.util
import math
import queue
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from surgzoo import registry, schema
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.runtime.devices import select_device
from surgzoo.runtime.subprocesses import SubprocessCall
from surgzoo.studies.plan import Trial
from surgzoo.studies.slurm_options import parse_slurm_options
from surgzoo.studies.trial import run_trial
from surgzoo.training.run import STATE_NAME
from surgzoo.utils.parallel import CPU_COUNT
from surgzoo.utils.text import get_first_line

MAX_STALLED_TIMEOUTS = 3

_POLL_INTERVAL_SECONDS = 1


class Outcome(NamedTuple):
    trial: Trial
    error: str | None


def resolve_devices(devices: int | str | Sequence[str] | None) -> list[str]:
    """Return one device for each concurrent run. A device may appear more than once."""
    gpu_count = torch.cuda.device_count()
    if devices is None:
        devices = gpu_count or 1
    if str(devices).lstrip("-").isdecimal():
        worker_count = schema.parse(schema.Count, devices, "`devices=`")
        names = [f"cuda:{index % gpu_count}" if gpu_count else "auto" for index in range(worker_count)]
    elif isinstance(devices, str):
        names = devices.split(",")
    else:
        names = schema.parse(list[str], devices, "`devices=`")
    if not names:
        raise ConfigError("`devices=`: expected a number or at least one device, got an empty list.")
    return [str(select_device(name.strip())) for name in names]


def run_locally(trials: Sequence[Trial], devices: list[str]) -> Generator[Outcome, None, None]:
    """Run each trial in a subprocess, so that a crash does not end the study."""
    if registry.has_in_process_plugins():  # a subprocess could not import them
        for trial in trials:
            yield Outcome(trial, _capture_error(partial(run_trial, trial, devices[0])))
        return

    idle_devices = queue.SimpleQueue[str]()
    for device in devices:
        idle_devices.put(device)
    active_calls: set[SubprocessCall] = set()
    environment = {}
    if len(devices) > 1:
        environment["OMP_NUM_THREADS"] = str(max(1, CPU_COUNT // len(devices)))

    def run_in_subprocess(trial: Trial) -> Outcome:
        log_path = trial.get_sidecar_path(".log")
        device = idle_devices.get()
        try:
            log_path.parent.mkdir(parents=True, exist_ok=True)
            with (
                log_path.open("ab") as log_file,
                SubprocessCall(partial(run_trial, trial, device), environment, log_file) as call,
            ):
                active_calls.add(call)
                error = _capture_error(call.result)
                active_calls.remove(call)
        finally:
            idle_devices.put(device)
        return Outcome(trial, f"{error} See {log_path}" if error else None)

    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            futures = [pool.submit(run_in_subprocess, trial) for trial in trials]
            for future in as_completed(futures):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for call in list(active_calls):
                call.process.kill()


@dataclass(frozen=True)
class SlurmSettings:
    log_directory: Path
    cluster: str  # "slurm" or "local"
    parameters: dict[str, Any]  # of submitit's executor


def create_slurm_settings(log_directory: Path, options: Mapping[str, Any]) -> SlurmSettings:
    """Validate the `slurm` options. A dry run calls this too, so it needs no cluster and writes nothing."""
    if not importlib.util.find_spec("submitit"):
        raise SurgzooError("`slurm=` needs submitit, surgzoo's `slurm` extra. Run `pip install submitit`.")
    if registry.has_in_process_plugins():
        raise ConfigError(
            "A Slurm job cannot import a plugin from surgzoo.register. Install it as a package (`surgzoo plugin new`)."
        )
    cluster, parameters = parse_slurm_options(options)
    return SlurmSettings(log_directory, cluster, parameters)


def run_on_slurm(trials: Sequence[Trial], settings: SlurmSettings) -> Generator[Outcome, None, None]:
    """Run the trials as one job array. Closing the generator cancels the unfinished jobs."""
    if not trials:
        return
    pending_trials = dict(zip(_submit_trials(trials, settings), trials, strict=True))
    try:
        while pending_trials:
            time.sleep(_POLL_INTERVAL_SECONDS)
            finished_jobs = [job for job in pending_trials if job.done()]
            for job in finished_jobs:
                trial = pending_trials.pop(job)
                # A job raises if Slurm failed, and returns an error message if its run failed.
                yield Outcome(trial, _capture_error(job.result) or job.result())
    finally:
        for job in pending_trials:
            job.cancel(check=False)


def _submit_trials(trials: Sequence[Trial], settings: SlurmSettings) -> list[Any]:
    import submitit

    parameters = dict(settings.parameters)
    time_limit = parameters["time"] * 60 - parameters["signal_delay_s"] if parameters["time"] else math.inf
    executor_type: Any = submitit.SlurmExecutor
    if settings.cluster == "local":
        executor_type = submitit.LocalExecutor
        parameters["timeout_min"] = parameters.pop("time")
    try:
        # By default submitit fails at the fourth timeout. `_RequeuableTask` fails when there is no progress instead.
        executor = executor_type(settings.log_directory, max_num_timeout=sys.maxsize)
        executor.update_parameters(**parameters)
        return executor.map_array(_RequeuableTask(time_limit), trials)
    except RuntimeError as error:  # srun is not on PATH, or sbatch rejected the job
        message = " ".join(str(error).split())
        raise SurgzooError(f"Cannot submit the Slurm jobs: {message:.1000}") from error


@dataclass
class _RequeuableTask:
    """Runs a trial. On preemption or timeout, submitit calls `checkpoint` and requeues the task that it returns."""

    time_limit: float  # seconds from the job's start to the timeout signal
    stalled_count: int = 0  # consecutive timeouts without a finished epoch
    start_time: float = math.inf
    start_state_mtime: int | None = None

    def __call__(self, trial: Trial) -> str | None:
        self.start_state_mtime = _get_state_mtime(trial)
        self.start_time = time.monotonic()
        return _capture_error(partial(run_trial, trial, "auto"))

    def checkpoint(self, trial: Trial) -> Any:
        from submitit.helpers import DelayedSubmission

        stalled_count = self.stalled_count
        if _get_state_mtime(trial) != self.start_state_mtime:
            stalled_count = 0
        elif time.monotonic() - self.start_time > self.time_limit / 2:  # an earlier signal is a preemption
            stalled_count += 1
        if stalled_count >= MAX_STALLED_TIMEOUTS:
            # This runs in a signal handler, so the error propagates into `__call__` as the run's failure.
            raise SurgzooError(
                f"No epoch finished in {stalled_count} consecutive jobs. Increase the Slurm option `time`."
            )
        return DelayedSubmission(_RequeuableTask(self.time_limit, stalled_count), trial)


def _get_state_mtime(trial: Trial) -> int | None:
    """Return the modification time of the run's training state, which each finished epoch rewrites."""
    path = trial.directory / STATE_NAME
    return path.stat().st_mtime_ns if path.exists() else None


def _capture_error(function: Callable[[], object]) -> str | None:
    """Call `function` and return the message of any exception, since one run's failure must not end the others."""
    try:
        function()
    except SurgzooError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {get_first_line(error)}."
    return None
