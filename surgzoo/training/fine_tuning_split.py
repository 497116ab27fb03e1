"""Keeps the training videos of a fine-tuned model out of the default validation set."""

from collections import defaultdict
from dataclasses import fields, replace

from surgzoo.checkpoint.provenance import Provenance
from surgzoo.data import Dataset, Frame
from surgzoo.data.split_growth import extend_split
from surgzoo.data.splits import Split, SplitMethod, SplitOptions, make_split

_OPTION_BY_METHOD = {SplitMethod.VIDEO.value: "video", SplitMethod.PATIENT.value: "patient"}


def get_explicit_method(options: SplitOptions, split: Split) -> str | None:
    """Return the `split` option that also gives `split`, if default options chose its videos or patients."""
    is_default = all(getattr(options, option.name) == option.default for option in fields(SplitOptions))
    return _OPTION_BY_METHOD.get(split.method) if is_default else None


def avoid_training_videos(split: Split, dataset: Dataset, options: SplitOptions, provenance: Provenance) -> Split:
    """Replace a default `split` that validates on the training data in `provenance`, if another split does not."""
    method = get_explicit_method(options, split)
    if not (method and provenance.describe_leakage(split.val, dataset.frames)):
        return split
    frames = [*split.train, *split.val]
    val_keys = provenance.match_validation_keys(frames)
    val_frames = [frame for frame in dataset.frames if frame.key in val_keys and not frame.is_prediction]
    if val_frames and not provenance.describe_leakage(val_frames, dataset.frames):
        train_frames = [frame for frame in frames if provenance.is_training_frame(frame)]
        return extend_split(dataset, replace(split, train=train_frames, val=val_frames))

    frames_by_group = defaultdict[str, list[Frame]](list)
    for frame in frames:
        if not frame.is_prediction:
            frames_by_group[getattr(frame, method)].append(frame)
    new_groups = [group for group in frames_by_group.values() if not provenance.describe_leakage(group, group)]
    if len(new_groups) < 2:
        return split  # every score has the data leakage caveat
    new_frames = [frame for group in new_groups for frame in group]
    val_frames = make_split(new_frames, SplitOptions(split=method), dataset.pixel_counts).val
    note = f"The validation set has only {method}s that the fine-tuned model was not trained on."
    return replace(extend_split(dataset, replace(split, train=[], val=val_frames)), notes=(note,))
