"""Applies the split of an earlier run to a dataset that has grown since."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from surgzoo import schema
from surgzoo.data.dataset import Dataset, Frame
from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.sources import name_sources
from surgzoo.data.splits import (
    SETTINGS_NAME,
    SPLIT_FILE_NAME,
    SPLIT_NAMES,
    Split,
    SplitFile,
    SplitMethod,
    add_predictions,
)
from surgzoo.errors import DatasetError
from surgzoo.utils.files import read_json, read_yaml
from surgzoo.utils.text import format_count


def read_grown_split(dataset: Dataset, path: Path) -> Split | None:
    """Return the split of the run at `path` with the new frames, or None if it is no run or `dataset` has none."""
    split_path = path / SPLIT_FILE_NAME if path.is_dir() else path
    settings_path = split_path.with_name(SETTINGS_NAME)
    if split_path.name != SPLIT_FILE_NAME or not settings_path.is_file():
        return None
    content = schema.parse(SplitFile, read_json(split_path), str(split_path))
    prefix = _find_key_prefix(dataset, [*content.train, *content.val, *content.test], settings_path)
    keys_by_split = {name: [prefix + key for key in getattr(content, name)] for name in SPLIT_NAMES}
    listed_keys = {key for keys in keys_by_split.values() for key in keys}
    if not prefix and all(frame.is_prediction or frame.key in listed_keys for frame in dataset.frames):
        return None
    if missing_keys := listed_keys - dataset.inspections.keys():
        raise DatasetError(
            f"The dataset lacks {format_count(len(missing_keys), 'frame')} of {split_path}, such as "
            f"{min(missing_keys)}. Pass every dataset of that run as `data=`, or remove `split=` to make a new split."
        )
    return extend_split(dataset, Split.from_json({"method": content.method, **keys_by_split}, dataset.frames))


def _find_key_prefix(dataset: Dataset, keys: Sequence[str], settings_path: Path) -> str:
    """Return the prefix that the keys of a run on one dataset have in a union that includes that dataset."""
    prefixes = ["", *(f"{part.name}/" for part in dataset.parts)]
    match_counts = {prefix: sum(prefix + key in dataset.inspections for key in keys) for prefix in prefixes}
    max_count = max(match_counts.values())
    prefixes = [prefix for prefix in prefixes if match_counts[prefix] == max_count]
    if len(prefixes) == 1 or not max_count:
        return prefixes[0]
    name = name_sources(read_yaml(settings_path).get("data", []))[0]
    if f"{name}/" not in prefixes or any(prefix.startswith(f"{name}-") for prefix in prefixes):
        raise DatasetError(
            f"{' and '.join(prefixes)} both have the file names of the run {settings_path.parent}, which was trained "
            f"on {name}. Give that name only to the directory of that dataset."
        )
    return f"{name}/"


def extend_split(dataset: Dataset, split: Split) -> Split:
    """Add the frames that `split` lacks to its training set, except those of a held-out video or patient.

    The validation and test sets do not grow, so that the scores of both runs are comparable.
    """
    new_frames = split.list_excluded(dataset.frames)
    if split.kind in (SplitMethod.VIDEO, SplitMethod.PATIENT) and all(frame.video for frame in split.val):
        for frame in new_frames:
            if not (frame.video or frame.patient or frame.split == "test"):
                raise DatasetError(
                    f"The path of the new frame {frame.key} does not identify its video, which may be a validation "
                    "video. Set a `video:` pattern in dataset.yaml."
                )
    test_frames = [*split.test, *(frame for frame in new_frames if frame.split == "test")]
    held_out_keys = find_related_keys(dataset, test_frames)
    if not split.kind.is_frame_level:
        held_out_keys |= find_related_keys(dataset, split.val, by_patient=split.kind is not SplitMethod.VIDEO)
    added_frames = [frame for frame in new_frames if frame.key not in held_out_keys]
    note = (
        f"The earlier run's held-out frames are kept. Added to training: {format_count(len(added_frames), 'frame')}. "
        f"Left out, since their video is held out: {format_count(len(new_frames) - len(added_frames), 'frame')}."
    )
    return add_predictions(replace(split, train=split.train + added_frames, notes=(note,)), dataset.frames)


def find_related_keys(dataset: Dataset, frames: Sequence[Frame], *, by_patient: bool = True) -> set[str]:
    """Return the keys of all frames that share a video or a patient with `frames`, or are duplicates of them."""
    group_by_key = {frame.key: frame.video or frame.key for frame in dataset.frames}
    groups = DisjointSet[str]()
    for first, second, _ in dataset.duplicates:
        groups.merge_sets(group_by_key[first.key], group_by_key[second.key])
    roots = {groups.find_root(group_by_key[frame.key]) for frame in frames}
    patients = {frame.patient for frame in frames if frame.patient and by_patient}
    return {
        frame.key
        for frame in dataset.frames
        if groups.find_root(group_by_key[frame.key]) in roots or frame.patient in patients
    }
