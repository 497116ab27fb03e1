"""Splits a union of datasets, of which only some may have a predefined split."""

from collections.abc import Sequence
from dataclasses import replace

from surgzoo.data.dataset import Dataset, Frame
from surgzoo.data.split_growth import find_related_keys
from surgzoo.data.splits import SPLIT_NAMES, Split, SplitMethod, SplitOptions, has_predefined_validation, make_split
from surgzoo.errors import DatasetError
from surgzoo.utils.text import format_count


def split_union(dataset: Dataset, options: SplitOptions) -> Split:
    """Split `dataset`. A frame of a video that another dataset's predefined split holds out is in no set."""
    test_frames = [frame for frame in dataset.frames if frame.split == "test"]
    test_keys = find_related_keys(dataset, test_frames)
    frames = [frame for frame in dataset.frames if frame.split or frame.key not in test_keys]
    if options.split == "auto" and options.fold is None:
        split = _keep_predefined_splits(dataset, frames, options)
    else:
        split = _split_frames(dataset, frames, options)
    if excluded_count := len(split.list_excluded(dataset.frames)):
        note = f"Left out, since another dataset holds out their video: {format_count(excluded_count, 'frame')}."
        split = replace(split, notes=(note,))
    return split


def _keep_predefined_splits(dataset: Dataset, frames: Sequence[Frame], options: SplitOptions) -> Split:
    """Keep the validation set of each dataset that has one, and split the other datasets together."""
    splits = []
    other_frames = []
    for part_index, part in enumerate(dataset.parts):
        part_frames = [frame for frame in frames if frame.part_index == part_index]
        is_split_by_frame = part.listing.public and not any(frame.video for frame in part_frames)
        if part_frames and all(frame.split in ("val", "test") for frame in part_frames):
            splits.append(_hold_out_frames(part_frames))
        elif has_predefined_validation(part_frames) or (is_split_by_frame and _count_candidates(part_frames) > 1):
            splits.append(_split_frames(dataset, part_frames, options, is_public=part.listing.public))
        else:
            other_frames += part_frames
    if not any(split.val for split in splits):
        return _split_frames(dataset, frames, options)

    val_keys = find_related_keys(dataset, [frame for split in splits for frame in split.val])
    train_keys = find_related_keys(dataset, [frame for split in splits for frame in split.train])
    test_frames = [frame for frame in other_frames if frame.split == "test" and not frame.is_prediction]
    candidates = [frame for frame in other_frames if frame.split != "test" and frame.key not in val_keys]
    train_frames = [frame for frame in candidates if frame.key in train_keys]
    independent_frames = [frame for frame in candidates if frame.key not in train_keys]
    try:
        splits.append(_split_frames(dataset, independent_frames, options))
    except DatasetError:  # fewer than two known videos
        train_frames += independent_frames

    # The description starts with a method that `val_fraction` and `split_seed` apply to, if there is one.
    splits.sort(key=lambda split: (split.kind is SplitMethod.PREDEFINED, split.kind.is_frame_level))
    method = " and ".join(dict.fromkeys(split.method for split in splits))
    splits.append(replace(splits[0], train=train_frames, val=[], test=test_frames))
    name_by_key = {frame.key: name for split in splits for name in SPLIT_NAMES for frame in getattr(split, name)}
    train, val, test = ([frame for frame in frames if name_by_key.get(frame.key) == name] for name in SPLIT_NAMES)
    if not train:
        raise DatasetError("The datasets have validation frames but no training frames. Add a train directory.")
    return Split(method, train, val, test, splits[0].kind)


def _hold_out_frames(frames: Sequence[Frame]) -> Split:
    """Return the predefined split of a dataset without training frames."""
    ground_truth_frames = [frame for frame in frames if not frame.is_prediction]
    val, test = ([frame for frame in ground_truth_frames if frame.split == name] for name in ("val", "test"))
    return Split(SplitMethod.PREDEFINED.value, [], val, test, SplitMethod.PREDEFINED)


def _count_candidates(frames: Sequence[Frame]) -> int:
    return sum(frame.split != "test" for frame in frames)


def _split_frames(dataset: Dataset, frames: Sequence[Frame], options: SplitOptions, is_public: bool = False) -> Split:
    keys = {frame.key for frame in frames}
    duplicates = [pair for pair in dataset.duplicates if pair.first.key in keys and pair.second.key in keys]
    return make_split(frames, options, dataset.pixel_counts, is_public=is_public, duplicates=duplicates)
