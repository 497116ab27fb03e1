"""Selects the frames to evaluate."""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

from surgzoo.checkpoint.provenance import Provenance
from surgzoo.data import Dataset, Frame
from surgzoo.errors import ConfigError, DatasetError
from surgzoo.evaluation.predictors import ModelSource, PredictionSource
from surgzoo.utils.text import format_count

SPLITS = ("test", "val", "train", "all")


class Selection(NamedTuple):
    split: str
    frames: list[Frame]


def select_frames(predictor: PredictionSource, dataset: Dataset, split: str | None) -> Selection:
    """Select `split`, by default the first of test, val and all that has frames. Unedited pseudo-labels are excluded.

    On exactly the dataset that the model was trained on, val is the run's validation set. On any other dataset, it
    is the dataset's predefined one. The training frames of a run without validation are never val, nor the default.
    """
    frames = [frame for frame in dataset.frames if not frame.is_prediction]
    if not frames:
        raise DatasetError(
            "The dataset has no ground truth: every mask is an unedited prediction. "
            "Correct the masks, or choose another `data=`."
        )
    frames_by_split = {name: [frame for frame in frames if name in (frame.split, "all")] for name in SPLITS}
    provenances = _list_provenances(predictor)
    validation_keys = predictor.find_validation_keys(dataset)
    if validation_keys:
        frames_by_split["val"] = [frame for frame in frames if frame.key in validation_keys]
        frames_by_split["train"] = [
            frame
            for frame in frames
            if frame.key not in validation_keys
            and frame.split != "test"
            and not any(provenance.is_excluded_frame(frame) for provenance in provenances)
        ]
    training_keys = _find_final_training_keys(provenances, frames)
    if training_keys:
        if any(frame.key in training_keys for frame in frames_by_split["val"]):
            frames_by_split["val"] = []
        frames_by_split["train"] = [
            frame for frame in frames if frame.split != "test" and (frame.key in training_keys or not frame.digest)
        ]
        if not (split or frames_by_split["test"] or frames_by_split["val"]):
            raise ConfigError(
                f"The model was trained without validation on {len(training_keys):,} of these "
                f"{format_count(len(frames), 'frame')}, and the dataset has no test set. "
                'Choose a `data=` with held-out videos, or accept an inflated score with `split="all"`.'
            )
    available_splits = [name for name in SPLITS if frames_by_split[name]]
    split = split or next(name for name in available_splits if name != "train")
    if split not in available_splits:
        raise ConfigError(
            f'`split="{split}"` selects no frames for this model. Choose from: {", ".join(available_splits)}.'
        )
    return Selection(split, frames_by_split[split])


def _list_provenances(predictor: PredictionSource) -> list[Provenance]:
    configs = predictor.segmenter.configs if isinstance(predictor, ModelSource) else []
    return [config.provenance for config in configs if config.provenance]


def _find_final_training_keys(provenances: Sequence[Provenance], frames: Sequence[Frame]) -> set[str]:
    """Return the keys of the training frames of each model that has no validation set."""
    return {
        frame.key
        for provenance in provenances
        if not provenance.has_validation_set
        for frame in frames
        if provenance.is_training_frame(frame)
    }


def select_shared_frames(
    predictors: Sequence[PredictionSource], datasets: Sequence[Dataset], split: str | None
) -> Selection:
    """Select the frames that `select_frames` gives for both predictors, under the smaller selection's split name."""
    pairs = list(zip(predictors, datasets, strict=True))
    if split in (None, "val") and (selection := _select_kept_validation(pairs, split)):
        return selection
    selections = [select_frames(predictor, dataset, split) for predictor, dataset in pairs]
    smaller, larger = sorted(selections, key=lambda selection: len(selection.frames))
    larger_keys = {frame.key for frame in larger.frames}
    shared_frames = [frame for frame in smaller.frames if frame.key in larger_keys]
    if not shared_frames:
        raise ConfigError(
            f"The two models have no {smaller.split} frames in common. Train both on one split "
            "(`surgzoo train --split RUN`), or compare them on held-out videos."
        )
    return Selection(smaller.split, shared_frames)


def _select_kept_validation(pairs: Sequence[tuple[PredictionSource, Dataset]], split: str | None) -> Selection | None:
    """Select the validation set of a run on this dataset, if the other run had the same one before the dataset grew."""
    for (predictor, dataset), (other_predictor, _) in permutations(pairs):
        validation_keys = predictor.find_validation_keys(dataset)
        other_provenances = _list_provenances(other_predictor)
        if validation_keys and other_provenances:
            frames = [frame for frame in dataset.frames if frame.key in validation_keys]
            if all(provenance.match_validation_keys(frames) == validation_keys for provenance in other_provenances):
                return select_frames(predictor, dataset, split)
    return None
