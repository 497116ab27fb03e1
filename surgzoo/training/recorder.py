"""Writes the outputs of a run: checkpoints, history, plots and TensorBoard events."""

import importlib.util
from dataclasses import replace

from surgzoo.checkpoint.config import TrainingRecord, WeightSource
from surgzoo.checkpoint.directory import write_model_directory
from surgzoo.checkpoint.provenance import NO_VALIDATION_CAVEAT, SELECTION_BIAS_CAVEAT
from surgzoo.errors import ConfigError
from surgzoo.model import Model
from surgzoo.model.modes import copy_as_float32
from surgzoo.training.plots import encode_curves, encode_samples, format_plot_title
from surgzoo.training.run import (
    BEST_CHECKPOINT_NAME,
    CLASS_IOU_PREFIX,
    CURVES_NAME,
    LAST_CHECKPOINT_NAME,
    SAMPLES_NAME,
    HistoryRow,
    Run,
    StateDict,
    get_metric,
)
from surgzoo.training.setup import TrainingSetup
from surgzoo.training.validation import SUMMARY_METRICS
from surgzoo.utils.files import write_files

# Checkpoints are meant for sharing, so they omit paths and machine-specific settings.
_LOCAL_SETTINGS = (
    "model",
    "data",
    "encoder_weights",
    "unlabelled",
    "teacher",
    "split",
    "device",
    "workers",
    "tensorboard",
)


def find_best_epoch(history: list[HistoryRow], monitor: str) -> HistoryRow:
    """Return the row with the best value of the metric `monitor`. The earliest wins a tie.

    Without validation, it is the last row.
    """
    if "val_loss" not in history[-1]:
        return history[-1]
    if monitor == "val_loss":
        return min(history, key=lambda row: row["val_loss"])

    def get_score(row: HistoryRow) -> float:
        score = get_metric(row, monitor)
        # None means no foreground in either the ground truth or the prediction, so the prediction is correct.
        return 1 if score is None else score

    return max(history, key=get_score)


def require_tensorboard() -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise ConfigError("`tensorboard=True` needs TensorBoard. Install it with `pip install tensorboard`.")


class Recorder:
    """Writes the files of a run that derive from its state. Only the main process uses it."""

    def __init__(self, setup: TrainingSetup, run: Run) -> None:
        self._setup = setup
        self._run = run

    def publish_outputs(self, history: list[HistoryRow], best_weights: StateDict | None) -> None:
        """Write the checkpoints, the plots and the history. This is idempotent.

        `best_weights` are those of an earlier best epoch that has not been written yet.
        """
        setup = self._setup
        best_row = find_best_epoch(history, setup.settings.monitor)
        title = format_plot_title(self._run, setup)
        plots = {self._run / CURVES_NAME: encode_curves(history, setup, title)}
        best_model = setup.model
        if best_weights:
            best_model = copy_as_float32(setup.model)  # a deep copy would also copy the objects of its hooks
            best_model.load_state_dict(best_weights)
        if best_weights or best_row is history[-1]:
            self._save_checkpoint(BEST_CHECKPOINT_NAME, best_model, best_row, is_best=True)
            plots[self._run / SAMPLES_NAME] = encode_samples(best_model, best_row["epoch"], setup, title)
        self._save_checkpoint(LAST_CHECKPOINT_NAME, setup.model, history[-1], is_best=False)
        write_files(plots)
        self._run.write_history(history)

    def log_epoch(self, row: HistoryRow) -> None:
        """Write `row` to TensorBoard, if that is enabled."""
        if not self._setup.settings.tensorboard:
            return
        from torch.utils.tensorboard import SummaryWriter

        epoch = row["epoch"]
        with SummaryWriter(str(self._run / "tensorboard"), purge_step=epoch) as writer:
            for name, value in row.items():
                if isinstance(value, float):
                    writer.add_scalar(name, value, epoch)
            if row["caveats"]:
                writer.add_text("caveats", row["caveats"], epoch)

    def _save_checkpoint(self, name: str, model: Model, row: HistoryRow, *, is_best: bool) -> None:
        setup = self._setup
        listing = setup.dataset.listing
        frames_by_split = {"training": setup.split.train}
        if setup.split.val:
            frames_by_split["validation"] = setup.split.val
        if setup.distillation:
            frames_by_split["pseudo-labelled"] = setup.distillation.unlabelled.frames
        record = TrainingRecord(
            dataset=listing.name,
            license=listing.license,
            credit=listing.credit,
            datasets=tuple(
                WeightSource("data", part.listing.name, part.listing.license, part.listing.credit)
                for part in setup.dataset.parts
            ),
            synthetic=listing.synthetic,
            split=setup.split.method,
            recipe=setup.settings.recipe,
            epoch=row["epoch"],
            chosen_by_validation=False,
            scores={},
            caveats=(NO_VALIDATION_CAVEAT,),
            frames={split: len(frames) for split, frames in frames_by_split.items()},
            videos={
                split: len({frame.video for frame in frames} - {None}) for split, frames in frames_by_split.items()
            },
            settings={key: value for key, value in setup.settings.to_dict().items() if key not in _LOCAL_SETTINGS},
        )
        if setup.split.val:
            record = replace(
                record,
                chosen_by_validation=is_best,
                scores={key: get_metric(row, key) for key in SUMMARY_METRICS},
                caveats=(*setup.caveats, SELECTION_BIAS_CAVEAT) if is_best else tuple(setup.caveats),
                ious=tuple(get_metric(row, CLASS_IOU_PREFIX + class_name) for class_name in setup.dataset.table.names),
            )
        config = replace(model.config, training=record)
        write_model_directory(self._run / name, config, model.state_dict(), trained=True)
