"""Selects the test set of a release, whose videos are used neither for training nor for checkpoint selection."""

from dataclasses import replace

from surgzoo.data import Dataset
from surgzoo.data.leakage import find_leaks
from surgzoo.data.splits import Split, SplitMethod, SplitOptions, make_split
from surgzoo.errors import DatasetError


def make_release_split(dataset: Dataset, default_split: Split) -> Split:
    """Return a split with a test set, given the `default_split` that `train` would use.

    If that has no test set, its validation set becomes the test set, and its training set is split again.
    """
    split = default_split if default_split.test else _hold_out_validation_set(dataset, default_split)
    # The validation set selects the checkpoint, so for the test set it counts as training data.
    for leak in find_leaks(dataset, {"train": split.train + split.val, "test": split.test}):
        if leak.is_certain:
            raise DatasetError(
                f"{leak.description} A released model is scored only on videos and patients that neither training "
                "nor validation uses. Remove the shared ones from the test set."
            )
    return split


def _hold_out_validation_set(dataset: Dataset, default_split: Split) -> Split:
    remaining_frames = [replace(frame, split=None, fold=None) for frame in default_split.train]
    try:
        split = make_split(remaining_frames, SplitOptions(), dataset.pixel_counts, duplicates=dataset.duplicates)
    except DatasetError as error:
        raise DatasetError(
            "The dataset has no test set, and holding one out requires known videos of at least 3 patients: "
            "for training, validation and testing. Add videos, or a test directory."
        ) from error
    method = f"{split.method}; the test set is {_describe_validation_set(default_split)}"
    return replace(split, method=method, test=default_split.val)


def _describe_validation_set(split: Split) -> str:
    if split.kind is not SplitMethod.PREDEFINED:
        return f"held out {split.method}"
    is_fold = split.method != SplitMethod.PREDEFINED.value
    return split.method if is_fold else f"{split.method} validation set"
