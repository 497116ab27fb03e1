"""The `train` entry point."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from torch import nn

from surgzoo.data.sources import DataSources, format_sources, simplify_sources
from surgzoo.errors import ConfigError, DatasetError
from surgzoo.model import Model
from surgzoo.runtime import distributed
from surgzoo.runtime.devices import translate_out_of_memory
from surgzoo.training.callbacks import Callback, RowChannel, check_callbacks
from surgzoo.training.instance import borrow_model
from surgzoo.training.options import TrainingOptions
from surgzoo.training.recorder import require_tensorboard
from surgzoo.training.run import Run
from surgzoo.training.settings import Settings, resolve_settings
from surgzoo.training.setup import prepare_training
from surgzoo.training.snapshot import ModelSnapshot
from surgzoo.training.trainer import Trainer
from surgzoo.utils.console import console
from surgzoo.utils.files import PathLike
from surgzoo.utils.text import format_count

_OUT_OF_MEMORY_HINT = (
    "Start a new run with a smaller `size=` or `batch_size=`. With half the batch size, `accumulate=2` keeps the "
    "effective batch size."
)


def train(
    model: Model | PathLike | None = None,
    data: DataSources | None = None,
    *,
    out: PathLike,
    config: PathLike | None = None,
    resume: bool = False,
    devices: int | None = None,
    callbacks: Sequence[Callback] | None = None,
    **settings: Unpack[TrainingOptions],
) -> Run:
    """Train a new model or fine-tune a saved one, and write its checkpoints, metrics and plots to a run directory.

    Args:
        model: A model name such as `"unet_resnet18"`, or a checkpoint to fine-tune: a run, a model directory,
            `"hf-hub:ORG/NAME"` or trained weights such as `"probe.endoscapes"`. It may be omitted if `config`, the
            recipe or the resumed run names one. A `Model` instance trains from its current weights, and then has those
            of the best checkpoint. If training fails, it keeps its own.
        data: A dataset path, an `hf://` address or `"phantom"`, or a list of these to train on together. It may be
            omitted if `config` or the resumed run names one.
        out: The run directory. It must be new or empty, unless `resume` is True.
        config: A YAML file of settings, such as an earlier run's `settings.yaml`. It overrides the recipe.
        resume: Whether to continue the run in `out` from its last checkpoint. If there is no run yet, it starts.
        devices: The number of processes for distributed training, with one GPU each. They divide every batch among
            them. Omit it under torchrun.
        callbacks: Functions such as `wandb.log`, which get a copy of each epoch's `HistoryRow` after its checkpoint is
            written. They run in the calling process, or under torchrun on rank 0. An exception stops the run.
        **settings: The hyperparameters in `TrainingOptions`, such as `epochs=10`, `lr=1e-3` or `size=(256, 448)`. They
            override `config`. A dotted key sets a nested value, as in `**{"augment.flip.p": 0.5}`.

    Returns:
        The run. Pass it wherever a model path is accepted, or read its per-epoch metrics from `history`.

    Raises:
        ConfigError: A setting is unknown, invalid, without effect or incompatible with the resumed run or the
            `Model` instance, the instance's architecture was modified, or `out` is already in use.
        DatasetError: The dataset has changed since the resumed run started, or differs between nodes.
        SurgzooError: The dataset fails validation, training diverges, memory or disk space runs out, or the resumed
            run's `state.pt` is unreadable.
    """
    callbacks = [] if callbacks is None else callbacks
    check_callbacks(callbacks)
    process_count = distributed.parse_process_count(devices, settings.get("device"))
    run = Run(Path(out).expanduser())
    overrides: dict[str, Any] = dict(settings)
    if data is not None:
        overrides["data"] = simplify_sources(data)

    with distributed.join_process_group(), ExitStack() as stack:
        snapshot = None
        if isinstance(model, Model):
            in_place = process_count == distributed.get_world_size() == 1
            snapshot = stack.enter_context(borrow_model(model, run, in_place=in_place))
            overrides["model"] = None  # the instance replaces the model in `config`
        elif isinstance(model, nn.Module):
            raise ConfigError(
                f"model: expected a name, a path or a surgzoo Model, got {type(model).__name__}. "
                "Pass the result of surgzoo.create or surgzoo.load, without a wrapper."
            )
        elif model is not None:
            overrides["model"] = model

        job = partial(_train_process, run, config, overrides, resume, snapshot)
        if process_count == 1:
            job(callbacks)
        else:
            channel = RowChannel(Path(stack.enter_context(TemporaryDirectory()), "row.json"))
            job = partial(job, [channel.send_row] if callbacks else [])
            distributed.launch_processes(job, process_count, on_poll=partial(channel.deliver_row, callbacks))
    return run


@distributed.join_process_group()
def _train_process(
    run: Run,
    config: PathLike | None,
    overrides: dict[str, Any],
    resume: bool,
    snapshot: ModelSnapshot | None,
    callbacks: Sequence[Callback],
) -> None:
    """Resolve the settings, lock the run directory and train. Every process of a job calls this."""
    # Only the main process accesses the run directory, so other nodes need no shared file system.
    saved_settings = distributed.run_on_main_process(partial(run.read_settings, resume))
    requested_settings = resolve_settings(config, overrides, saved_settings, snapshot)
    if requested_settings.tensorboard:
        require_tensorboard()
    if resume and not saved_settings:
        if not ((snapshot or requested_settings.model) and requested_settings.data):
            raise ConfigError(
                f"{run.path} contains no run to resume. Check `out=`, or pass a model and `data=` to start one."
            )
        console.print(f"{run.path} contains no run to resume. Starting a new run.")

    with ExitStack() as stack, translate_out_of_memory(_OUT_OF_MEMORY_HINT):
        distributed.run_on_main_process(lambda: stack.enter_context(run.acquire_lock()))
        # Check again, since another process may have created a run before the lock was acquired.
        distributed.run_on_main_process(partial(run.read_settings, resume))
        _run_training(run, requested_settings, snapshot, callbacks)


def _run_training(run: Run, settings: Settings, snapshot: ModelSnapshot | None, callbacks: Sequence[Callback]) -> None:
    state = distributed.run_on_main_process(run.read_state)
    completed_epochs = len(state["history"]) if state else 0
    if settings.epochs < completed_epochs:
        raise ConfigError(
            f"Cannot resume with `epochs={settings.epochs}`: {run.path} has already completed "
            f"{format_count(completed_epochs, 'epoch')}. Pass at least that number."
        )

    setup = prepare_training(settings, state, snapshot)
    fingerprints = distributed.all_gather(setup.fingerprint)
    if len(set(fingerprints)) > 1:
        name = format_sources(settings.data or ())
        raise DatasetError(f"The dataset {name} differs between nodes. Copy the same files to every node.")

    # Hardware-dependent settings are saved unresolved, so that settings.yaml also suits another machine.
    portable_settings = replace(setup.settings, precision=settings.precision, workers=settings.workers)
    distributed.run_on_main_process(partial(run.write_settings, portable_settings, setup.split.to_json()))
    if snapshot and not state:  # nothing else could restore the initial weights of an instance
        distributed.run_on_main_process(lambda: run.write_state(setup.create_state()))
    Trainer(setup, run, state, callbacks).fit()
