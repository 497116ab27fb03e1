"""Detects data leakage: duplicate frames, videos and patients that occur in two splits."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

from surgzoo.data.dataset import Dataset, Duplicate, Frame
from surgzoo.data.frame_names import remove_copy_hash
from surgzoo.data.manifest import format_alternatives
from surgzoo.data.video_grouping import list_finest_videos
from surgzoo.utils.text import format_count

_ID_KINDS: tuple[Literal["video", "patient"], ...] = ("video", "patient")
_ALLOW_ALTERNATIVE = {"shared_videos: allow": "keep this split; every score then has a data leakage caveat"}


class Leak(NamedTuple):
    """One case of data leakage between two splits."""

    kind: Literal["frame", "video", "patient"]
    splits: tuple[str, str]
    description: str
    fix: str
    is_certain: bool  # False if the shared id may not identify a video or a patient


def find_leaks(dataset: Dataset, frames_by_split: dict[str, list[Frame]]) -> Iterator[Leak]:
    """Yield a leak for each duplicate across two splits, and for ids in both the training set and a held-out set."""
    split_by_key = {frame.key: name for name, frames in frames_by_split.items() for frame in frames}
    reported_splits = set()
    for duplicate in dataset.duplicates:
        first_split = split_by_key.get(duplicate.first.key)
        second_split = split_by_key.get(duplicate.second.key)
        if first_split and second_split and first_split != second_split:
            reported_splits.add(frozenset((first_split, second_split)))
            yield _create_duplicate_leak(duplicate, (first_split, second_split))
    for held_out_split in ("val", "test"):
        if frozenset(("train", held_out_split)) in reported_splits:
            continue
        leak = _find_id_leak(frames_by_split, held_out_split, "video")
        leak = leak or _find_id_leak(frames_by_split, held_out_split, "patient")
        if leak:
            yield leak


def find_leaks_between_parts(dataset: Dataset, frames_by_split: dict[str, list[Frame]]) -> Iterator[Leak]:
    """Yield the leaks of a union whose two sides are in different datasets."""
    split_by_key = {frame.key: name for name, frames in frames_by_split.items() for frame in frames}
    for duplicate in dataset.duplicates:
        first_split = split_by_key.get(duplicate.first.key)
        second_split = split_by_key.get(duplicate.second.key)
        is_between_parts = duplicate.first.part_index != duplicate.second.part_index
        if is_between_parts and first_split and second_split and first_split != second_split:
            yield _create_duplicate_leak(duplicate, (first_split, second_split))
    for held_out_split, kind in product(("val", "test"), _ID_KINDS):
        training_parts = defaultdict(set)
        for frame in frames_by_split.get("train", ()):
            training_parts[getattr(frame, kind)].add(frame.part_index)
        for frame in frames_by_split.get(held_out_split, ()):
            shared_id = getattr(frame, kind)
            if shared_id and (part_indices := training_parts[shared_id] - {frame.part_index}):
                description = (
                    f"Data leakage: the {kind} {shared_id} is in train of {dataset.parts[min(part_indices)].name} "
                    f"and in {held_out_split} of {dataset.parts[frame.part_index].name}."
                )
                alternatives = {"shared_videos: distinct": "the dataset numbers its own videos and patients"}
                fix = f"Move the {kind} into one split, or add to one dataset.yaml:{format_alternatives(alternatives)}"
                yield Leak(kind, ("train", held_out_split), description, fix, is_certain=True)
                break


def _create_duplicate_leak(duplicate: Duplicate, splits: tuple[str, str]) -> Leak:
    alternatives = dict(_ALLOW_ALTERNATIVE)
    if not duplicate.is_identical:
        alternatives["near_duplicates: false"] = "the frames are from different operations"
    description = f"{duplicate}, in {' and '.join(splits)}: this is data leakage."
    fix = f"Move the video into one split, or add to dataset.yaml:{format_alternatives(alternatives)}"
    return Leak("frame", splits, description, fix, is_certain=True)


def _get_original_name(frame: Frame) -> str | None:
    """Return the name that augmented copies share. Whatever their video is, it is the same."""
    name = remove_copy_hash(frame.image.name)
    return name if name != frame.image.name else None


def _find_id_leak(
    frames_by_split: dict[str, list[Frame]], held_out_split: str, kind: Literal["video", "patient"]
) -> Leak | None:
    """Return a leak if the training set and `held_out_split` share an id of `kind`."""
    train_frames = frames_by_split.get("train")
    held_out_frames = frames_by_split.get(held_out_split)
    if not (train_frames and held_out_frames):
        return None
    frames = train_frames + held_out_frames
    ids = [getattr(frame, kind) for frame in frames]
    if kind == "video" and not all(ids):
        ids = [video or finest_video for video, finest_video in zip(ids, list_finest_videos(frames), strict=True)]
        ids = [video or _get_original_name(frame) for video, frame in zip(ids, frames, strict=True)]
    train_ids = ids[: len(train_frames)]
    held_out_ids = ids[len(train_frames) :]
    shared_ids = (set(train_ids) & set(held_out_ids)) - {None}
    if not shared_ids:
        return None

    # A prefix of every file name may not be an id, and one video cannot have two different frames of the same name.
    train_paths = {
        frame.local_path for frame, frame_id in zip(train_frames, train_ids, strict=True) if frame_id in shared_ids
    }
    has_repeated_paths = any(frame.local_path in train_paths for frame in held_out_frames if frame.local_path)
    is_certain = len(set(ids)) > 1 and not has_repeated_paths

    description = (
        f"{'Data' if is_certain else 'Possible data'} leakage: train and {held_out_split} share "
        f"{format_count(len(shared_ids), kind)}, such as {min(shared_ids)}."
    )
    action = f'Use `split="{kind}"`, or move' if held_out_split == "val" else "Move"
    alternatives = {"shared_videos: distinct": "each split numbers its own videos and patients"} | _ALLOW_ALTERNATIVE
    fix = (
        f"{action} each {kind} into one split. If that is not a {kind} id, set a `{kind}:` pattern in dataset.yaml. "
        f"Or add one of these lines:{format_alternatives(alternatives)}"
    )
    return Leak(kind, ("train", held_out_split), description, fix, is_certain)
