"""The run directory: its lock, settings, history and resumable state."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from surgzoo import schema
from surgzoo.data.splits import SETTINGS_NAME, SPLIT_FILE_NAME
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.training.settings import Settings
from surgzoo.utils.files import PARTIAL_SUFFIX, encode_json, is_visible, read_yaml, write_files
from surgzoo.utils.text import get_first_line

STATE_VERSION = 2

STATE_NAME = "state.pt"
INITIAL_STATE_NAME = "initial.pt"  # the state of a `Model` instance, until the first epoch is saved
HISTORY_NAME = "history.csv"
LOCK_NAME = ".lock"
BEST_CHECKPOINT_NAME = "model"
LAST_CHECKPOINT_NAME = "last"
CURVES_NAME = "curves.png"
SAMPLES_NAME = "samples.png"

CLASS_IOU_PREFIX = "iou_"

type StateDict = dict[str, Tensor]


class HistoryRow(TypedDict):
    """The metrics of one epoch, which are one row of `history.csv`.

    A row also has the key `iou_<class name>` for each class. IoU and Dice are in [0, 1], and None if their classes
    occur in neither the ground truth nor the predictions. With `split="all"`, a row has no validation keys.

    Attributes:
        epoch: The epoch number, starting at 1.
        lr: The decoder's learning rate at the last optimizer step of the epoch.
        train_loss: The mean training loss per batch, including the terms of auxiliary outputs.
        val_loss: The mean validation loss per frame, on the main logits only.
        foreground_iou: The mean validation IoU of the classes other than background.
        mean_iou: The mean validation IoU of all classes (mIoU).
        mean_dice: The mean validation Dice score of all classes.
        seconds: The duration of training and validation.
        caveats: The limitations of the validation scores, such as data leakage, or an empty string.
    """

    epoch: int
    lr: float
    train_loss: float
    val_loss: NotRequired[float]
    foreground_iou: NotRequired[float | None]
    mean_iou: NotRequired[float | None]
    mean_dice: NotRequired[float | None]
    seconds: float
    caveats: str


class TrainingState(TypedDict):
    """The content of `state.pt`."""

    format_version: int
    config: dict[str, Any]  # the fields of the `ModelConfig`
    model: StateDict  # the weights that the optimizer updates
    ema: NotRequired[StateDict]  # the moving averages of those that are not frozen
    unpublished_best: StateDict | None  # the best epoch's weights, if they are not yet in the best checkpoint
    optimization: dict[str, Any]
    history: list[HistoryRow]
    split: dict[str, Any]
    data: str  # the dataset's fingerprint
    ignores_255: bool
    distillation: NotRequired[str | None]  # the fingerprint of the teacher and the unlabelled frames
    class_ids: NotRequired[list[int] | None]  # the model's id for each class of the dataset
    frozen_parameters: NotRequired[list[str]]  # those that were frozen in a `Model` instance


def get_metric(row: HistoryRow, key: str) -> Any:
    """Return `row[key]` for a key that is not a literal, such as that of a class's IoU."""
    return cast("Mapping[str, Any]", row)[key]


@dataclass(frozen=True)
class Run:
    """The directory that `train` writes.

    A run is path-like. As a model path it refers to its best checkpoint, as in `surgzoo.load(run)`. The `/` operator
    returns the path of an entry: `run / "last"` is the last epoch's checkpoint, and `run / "curves.png"` the plot of
    the training curves.

    Attributes:
        path: The run directory.
    """

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def history(self) -> list[HistoryRow]:
        """The metrics of each saved epoch, read from `history.csv` on every access."""
        with (self / HISTORY_NAME).open(encoding="utf-8", newline="") as file:
            return [_parse_history_row(cells) for cells in csv.DictReader(file)]

    def read_settings(self, resume: bool) -> Settings | None:
        """Check that training may write to this directory, and read the settings of its run.

        Args:
            resume: Whether an existing run is allowed.

        Returns:
            The saved settings, or None if the directory is available for a new run.

        Raises:
            ConfigError: The path contains a run and `resume` is False, or it contains anything else.
        """
        settings_path = self / SETTINGS_NAME
        if settings_path.is_file() and (self / SPLIT_FILE_NAME).is_file():
            if not resume:
                raise ConfigError(
                    f"{self.path} already contains a run. Continue it with `resume=True`, or choose a different `out=`."
                )
            return schema.parse(Settings, read_yaml(settings_path), str(settings_path))
        entry_names = self._list_visible_entries()
        if resume:
            entry_names.discard(SPLIT_FILE_NAME)  # all that remains if the process died before writing the settings
        if self.path.is_file() or entry_names:
            raise ConfigError(
                f"{self.path} exists and is not a run, and training never overwrites files. Choose a different `out=`."
            )
        return None

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create and lock the directory. If a new run fails before its first checkpoint, remove its files.

        Raises:
            ConfigError: Another process holds the lock, or the directory is not writable.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self / LOCK_NAME).acquire(blocking=False)
        except Timeout:
            raise ConfigError(
                f"Another training process is writing to {self.path}. Stop it, or choose a different `out=`."
            ) from None
        except OSError as error:
            raise ConfigError(f"Cannot write to {self.path}: {error.strerror}. Choose a different `out=`.") from None
        was_empty = not self._list_visible_entries()
        try:
            with lock:
                self._remove_partial_files()
                yield
        except Exception:
            if was_empty and not (self / STATE_NAME).exists():
                self._remove_initial_files()
            raise

    def write_settings(self, settings: Settings, split: Mapping[str, Any]) -> None:
        """Write `split.json` and `settings.yaml`, which together mark the directory as a run."""
        write_files({self / SPLIT_FILE_NAME: encode_json(split), self / SETTINGS_NAME: settings.to_yaml()})

    def read_state(self) -> TrainingState | None:
        """Read `state.pt`, or `initial.pt` before the first epoch is saved.

        Returns:
            The state to resume from, or None if there is none.

        Raises:
            SurgzooError: The file was deleted, is corrupt or has an unknown format version.
        """
        state_path = self / STATE_NAME
        if not state_path.exists():
            if (self / BEST_CHECKPOINT_NAME).exists():
                raise SurgzooError(
                    f"{state_path} is missing, so the run cannot be resumed. Fine-tune it with a different `out=`."
                )
            state_path = self / INITIAL_STATE_NAME
            if not state_path.exists():
                return None
        try:
            state = torch.load(state_path, map_location="cpu", weights_only=True)
        except Exception as error:  # a corrupt pickle can raise almost any exception
            raise SurgzooError(
                f"{state_path} is corrupt ({get_first_line(error)}). "
                f"Fine-tune {self / LAST_CHECKPOINT_NAME} with a different `out=`."
            ) from error
        version = state.get("format_version")
        if version not in (1, STATE_VERSION):
            raise SurgzooError(
                f"{state_path} has format version {version}, but this surgzoo reads versions up to {STATE_VERSION}. "
                "Upgrade surgzoo to resume the run."
            )
        if version == 1:  # that version ignored the mask value 255 next to any other gray values
            state["ignores_255"] = 255 in state["config"]["class_table"]["ignore"]
        return state

    def write_state(self, state: TrainingState) -> None:
        """Write `state.pt`, which commits an epoch. The other files derive from it, and resuming rewrites them.

        A state without any epoch goes to `initial.pt`.
        """
        buffer = io.BytesIO()
        torch.save(state, buffer)
        if state["history"]:
            write_files({self / STATE_NAME: buffer.getvalue()})
            (self / INITIAL_STATE_NAME).unlink(missing_ok=True)
        else:
            write_files({self / INITIAL_STATE_NAME: buffer.getvalue()})

    def write_history(self, rows: list[HistoryRow]) -> None:
        """Write `history.csv`."""
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, fieldnames=list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        write_files({self / HISTORY_NAME: buffer.getvalue().encode()})

    def _list_visible_entries(self) -> set[str]:
        return {entry.name for entry in self.path.glob("*") if is_visible(entry.name)}

    def _remove_partial_files(self) -> None:
        """Remove the temporary files of atomic writes that were interrupted."""
        if (self / SETTINGS_NAME).exists():
            for path in self.path.glob(f"**/.*{PARTIAL_SUFFIX}"):
                path.unlink()

    def _remove_initial_files(self) -> None:
        for name in (INITIAL_STATE_NAME, SETTINGS_NAME, SPLIT_FILE_NAME, LOCK_NAME):
            (self / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()


def _parse_history_row(cells: dict[str, str]) -> HistoryRow:
    row = {key: text if key == "caveats" else json.loads(text or "null") for key, text in cells.items()}
    return cast("HistoryRow", row)
