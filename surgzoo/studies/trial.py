"""Trains and evaluates one run of a study."""

from collections.abc import Iterable
from typing import TypedDict

from filelock import FileLock

from surgzoo.data.sources import DataSources
from surgzoo.data.splits import SPLIT_FILE_NAME
from surgzoo.evaluation.accumulator import MetricAccumulator
from surgzoo.evaluation.predictors import ModelSource
from surgzoo.evaluation.scoring import collect_caveats, score_frames
from surgzoo.inference.backends import open_segmenter
from surgzoo.model import Model, load
from surgzoo.studies.plan import Trial
from surgzoo.training import Run, train
from surgzoo.training.recorder import find_best_epoch
from surgzoo.training.run import STATE_NAME
from surgzoo.utils.files import encode_json, read_json, write_files

EARLY_STOPPING_CAVEAT = "Early stopping monitored this validation set, so the score is biased upward."


class TrialScores(TypedDict):
    """The content of a run's scores.json."""

    split: str
    validation: float | None  # the validation foreground IoU of the evaluated epoch
    seconds: float
    parameters: int
    caveats: list[str]
    frames: list[list]  # the key, video and patient of each frame
    sums: list[list[list[float]]]  # (frames, classes, columns)


def run_trial(trial: Trial, device: str) -> None:
    """Train and evaluate `trial`. Repeated or concurrent calls resume an interrupted run and skip a finished one."""
    trial.directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(trial.get_sidecar_path(".lock")):
        if trial.scores_path.exists():
            return
        run = train(out=trial.directory, resume=True, device=device, **trial.settings)
        scores = _evaluate_run(run, trial.settings["data"], device)
        write_files({trial.scores_path: encode_json(scores, indent=None)})
        (run / STATE_NAME).unlink()  # the largest file, which only resuming needs


def score_model(
    model: Model, data: DataSources, task: str | None, frame_keys: Iterable[str], device: str
) -> tuple[MetricAccumulator, list[str]]:
    """Return the measurements of `model` on the frames of `data` that have `frame_keys`, and their caveats."""
    predictor = ModelSource(open_segmenter(model, device))
    dataset = predictor.open_dataset(data, task)
    keys = set(frame_keys)
    frames = [frame for frame in dataset.frames if frame.key in keys]
    return score_frames(predictor, dataset, frames), collect_caveats(predictor, dataset, frames)


def _evaluate_run(run: Run, data: DataSources, device: str) -> TrialScores:
    keys_by_split = read_json(run / SPLIT_FILE_NAME)
    history = run.history
    settings = run.read_settings(resume=True)
    assert settings
    if keys_by_split["test"]:
        split = "test"
        epoch = find_best_epoch(history, settings.monitor)
        model = load(run / "model")
    else:  # the best checkpoint was selected on the validation set, so its score there would be biased upward
        split = "val"
        epoch = history[-1]
        model = load(run / "last")

    accumulator, caveats = score_model(model, data, settings.task, keys_by_split[split], device)
    if split == "val" and len(history) < settings.epochs:
        caveats.append(EARLY_STOPPING_CAVEAT)
    return {
        "split": split,
        "validation": epoch["foreground_iou"],
        "seconds": sum(row["seconds"] for row in history),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "caveats": caveats,
        "frames": [[frame.key, frame.video, frame.patient] for frame in accumulator.frames],
        "sums": accumulator.sums.tolist(),
    }
