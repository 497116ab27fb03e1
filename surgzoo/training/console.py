"""The terminal output of training."""

import logging
import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from surgzoo.checkpoint.provenance import NO_VALIDATION_CAVEAT, SELECTION_BIAS_CAVEAT
from surgzoo.data.report_text import format_report
from surgzoo.data.sources import format_sources
from surgzoo.evaluation.metrics import format_percent
from surgzoo.runtime import distributed
from surgzoo.training.recorder import find_best_epoch
from surgzoo.training.run import BEST_CHECKPOINT_NAME, CURVES_NAME, LAST_CHECKPOINT_NAME, SAMPLES_NAME, HistoryRow, Run
from surgzoo.training.settings import Settings
from surgzoo.training.setup import TrainingSetup
from surgzoo.utils.console import console
from surgzoo.utils.text import format_count

log = logging.getLogger(__name__)


class TrainingDisplay:
    """Prints one line per epoch and, on a terminal, a progress bar below them. The trainer appends to `history`."""

    def __init__(self, setup: TrainingSetup, history: list[HistoryRow], batches_per_epoch: int) -> None:
        self._setup = setup
        self._settings = setup.settings
        self._history = history
        self._total_batches = setup.settings.epochs * batches_per_epoch
        self._initial_batches = len(history) * batches_per_epoch
        self._completed_batches = self._initial_batches
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
            console=console,
            transient=True,
            refresh_per_second=4,
        )
        self._task_id = self._progress.add_task(
            "Starting", total=self._total_batches, completed=self._completed_batches, status=""
        )

    def __enter__(self) -> Self:
        self._start_time = time.perf_counter()
        if console.is_terminal:
            self._progress.start()
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if console.is_terminal:
            self._progress.stop()
        if error_type is KeyboardInterrupt and distributed.is_main_process():
            log.warning("Training was interrupted. Repeat it with `resume=True` to continue from the last checkpoint.")

    def advance_progress(self, mean_loss: float) -> None:
        """Advance the progress bar by one batch."""
        self._completed_batches += 1
        self._progress.update(
            self._task_id,
            completed=self._completed_batches,
            description=f"Epoch {len(self._history) + 1}/{self._settings.epochs}",
            status=f"loss {mean_loss:.3f}  {self._format_eta()}",
        )

    def print_epoch(self) -> None:
        """Print the latest epoch's metrics, with an asterisk if it is the best so far."""
        row = self._history[-1]
        epoch_count = str(self._settings.epochs)
        counter = f"{row['epoch']:>{len(epoch_count)}}/{epoch_count}"
        metrics = f"loss {row['train_loss']:.3f} "
        if self._setup.split.val:
            marker = "*" if row is find_best_epoch(self._history, self._settings.monitor) else " "
            metrics += f" {_format_scores(row)} {marker}"
        console.print(f"Epoch {counter}  {metrics} {self._format_eta()}")

    def print_summary(self, run: Run) -> None:
        if self._setup.split.val:
            self._print_validated_checkpoints(run)
        else:
            console.print()
            console.print(f"Final checkpoint {run / BEST_CHECKPOINT_NAME} (epoch {len(self._history)})", style="bold")
            console.print(f"  {NO_VALIDATION_CAVEAT}", style="yellow")
        console.print(f"Plots: {run / CURVES_NAME} and {run / SAMPLES_NAME}")

    def _print_validated_checkpoints(self, run: Run) -> None:
        settings = self._settings
        last_row = self._history[-1]
        best_row = find_best_epoch(self._history, settings.monitor)
        if settings.patience and last_row["epoch"] < settings.epochs:
            duration = format_count(settings.patience, "epoch")
            console.print(f"Early stopping: {settings.monitor} has not improved for {duration}.")
        console.print()
        console.print(f"Best checkpoint {run / BEST_CHECKPOINT_NAME} {_format_checkpoint(best_row)}", style="bold")
        console.print(f"  {SELECTION_BIAS_CAVEAT}", style="yellow")
        console.print(f"Last checkpoint {run / LAST_CHECKPOINT_NAME} {_format_checkpoint(last_row)}")
        self._print_caveats()

    def print_header(self) -> None:
        setup = self._setup
        settings = self._settings
        parameter_count = sum(parameter.numel() for parameter in setup.model.parameters())
        console.print(
            f"Model    {setup.model.config.name}, {parameter_count:,} parameters, "
            f"head {settings.head}, loss {settings.loss}"
        )
        height, width = setup.size
        hardware = f"{setup.device} ({settings.precision})"
        if distributed.get_world_size() > 1:
            hardware += f", {distributed.get_world_size()} processes"
        console.print(
            f"Settings recipe {settings.recipe}, size {height}x{width}, batch size {settings.batch_size}, "
            f"learning rate {settings.lr:g}, {hardware}"
        )
        if setup.is_encoder_always_frozen:
            console.print(f"Encoder  frozen; {_describe_feature_cache(settings)}")
        for line in format_report(setup.data_report, format_sources(settings.data or ())):
            console.print(line)
        if setup.distillation:
            teacher_names = ", ".join(config.name for config in setup.distillation.teacher.configs)
            console.print(f"Teacher  {teacher_names}, on {setup.distillation.describe_frames()}")
        self._print_caveats()
        if not setup.split.val:
            duration = format_count(settings.epochs, "epoch")
            console.print(f"Without validation there is no early stopping: the run has {duration}.")
        if len(self._history) >= settings.epochs:
            console.print("This run is already complete.")
        elif self._history:
            console.print(f"Resuming at epoch {len(self._history) + 1}.")

    def _print_caveats(self) -> None:
        for caveat in self._setup.caveats:
            console.print(caveat, style="yellow")

    def _format_eta(self) -> str:
        elapsed_seconds = time.perf_counter() - self._start_time
        seconds_per_batch = elapsed_seconds / (self._completed_batches - self._initial_batches)
        remaining_seconds = seconds_per_batch * (self._total_batches - self._completed_batches)
        return f"ETA {timedelta(seconds=round(remaining_seconds))}"


def _describe_feature_cache(settings: Settings) -> str:
    if not settings.is_augmented():
        return "its features are computed once"
    if not settings.feature_views:
        return "its features are computed in every epoch"
    return f"its features are computed once, for {format_count(settings.feature_views, 'augmented view')} per frame"


def _format_scores(row: HistoryRow) -> str:
    return f"val foreground IoU {format_percent(row['foreground_iou']):>4}  mIoU {format_percent(row['mean_iou']):>4}"


def _format_checkpoint(row: HistoryRow) -> str:
    return f"(epoch {row['epoch']}): {_format_scores(row)}"
