"""Selects an executor and runs the unfinished trials on it, for a study or a release."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surgzoo import registry
from surgzoo.errors import ConfigError
from surgzoo.studies.executors import SlurmSettings, create_slurm_settings, resolve_devices, run_locally, run_on_slurm
from surgzoo.studies.plan import Trial
from surgzoo.utils.console import console
from surgzoo.utils.files import is_visible

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Executor:
    """Runs trials on Slurm if it has `slurm_settings`, and otherwise on the local `devices`."""

    devices: list[str]
    slurm_settings: SlurmSettings | None

    def run_trials(self, trials: Sequence[Trial]) -> dict[str, str]:
        """Run the unfinished trials, and print a line as each ends. Return each failure's message by `str(trial)`."""
        pending_trials = [trial for trial in trials if not trial.scores_path.exists()]
        if self.slurm_settings:
            outcomes = run_on_slurm(pending_trials, self.slurm_settings)
        else:
            outcomes = run_locally(pending_trials, self.devices)
        finished_count = len(trials) - len(pending_trials)
        errors = {}
        with closing(outcomes):  # stops the active runs on an interrupt
            for number, (trial, error) in enumerate(outcomes, finished_count + 1):
                prefix = f"[{number}/{len(trials)}] {trial}:"
                if error:
                    log.warning("%s FAILED. %s", prefix, error)
                    errors[str(trial)] = error
                else:
                    console.print(f"{prefix} done")
        return errors


def create_executor(
    output_directory: Path, devices: int | str | Sequence[str] | None, slurm: Mapping[str, Any] | None
) -> Executor:
    """Validate the `devices` and `slurm` arguments. Nothing is written."""
    if slurm is not None and devices is not None:
        raise ConfigError(
            "`devices=` and `slurm=` are mutually exclusive, since Slurm assigns the devices. Remove one."
        )
    device_names = resolve_devices(devices)
    if registry.has_in_process_plugins() and devices is not None and len(device_names) > 1:
        raise ConfigError(
            "`devices=` needs a process for each device, and those cannot import a plugin from surgzoo.register. "
            "Use one device, or install the plugin as a package (`surgzoo plugin new`)."
        )
    slurm_settings = None if slurm is None else create_slurm_settings(output_directory / "slurm", slurm)
    return Executor(device_names, slurm_settings)


def check_output_directory(path: Path, marker_name: str, kind: str) -> None:
    """Raise unless `path` is new, empty, or has the file `marker_name`, which identifies a `kind` to resume."""
    is_resumable = (path / marker_name).is_file()
    if not is_resumable and (path.is_file() or any(is_visible(child.name) for child in path.glob("*"))):
        raise ConfigError(f"{path} exists and is neither a {kind} nor an empty directory. Choose another `out=`.")
