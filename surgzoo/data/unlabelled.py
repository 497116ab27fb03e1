"""Validates unlabelled frames, and leaves out those of the videos that a run holds out."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surgzoo.data.bit_depth import resolve_bit_depth
from surgzoo.data.dataset import Dataset, Frame, Inspection, Listing
from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.duplicates import find_near_duplicates
from surgzoo.data.frame_names import CASE_KEYWORDS, PATIENT_KEYWORDS, VIDEO_KEYWORDS, parse_frame_names
from surgzoo.data.inspection import inspect_frames
from surgzoo.data.name_tokens import normalize_id
from surgzoo.data.splits import Split
from surgzoo.data.video_grouping import infer_videos
from surgzoo.errors import MultipleErrors
from surgzoo.utils.text import format_count

_HELD_OUT_GROUP = 0
_ID_KEYWORDS = (*VIDEO_KEYWORDS, *CASE_KEYWORDS, *PATIENT_KEYWORDS)


@dataclass(frozen=True)
class UnlabelledFrames:
    """The frames to learn from, and the number that were left out for each cause."""

    frames: list[Frame]
    held_out_count: int
    blank_count: int


class _NoMask:
    """The `Painter` of an unlabelled frame, which lets it be inspected and hashed as a labelled one is."""

    sources = ()

    def paint(self) -> np.ndarray:
        return np.zeros((1, 1), np.uint8)


def select_unlabelled_frames(paths: Mapping[Path, str], dataset: Dataset, split: Split) -> UnlabelledFrames:
    """Return the images of `paths` that are not blank and do not belong to a validation or test video.

    `paths` maps each image to the relative path from which its video is inferred.
    """
    frames = [Frame(str(path), path, path, local_path=name, painter=_NoMask()) for path, name in paths.items()]
    listing = Listing(infer_videos(frames), any_mask_size=True, root=frames[0].image.parent, task="unlabelled")
    inspected_frames, problems = inspect_frames(listing)
    if problems:
        raise MultipleErrors(f"`unlabelled=` has {format_count(len(problems), 'unreadable image')}:", problems)
    bit_depth = resolve_bit_depth(inspected_frames, dataset.bit_depth, None)
    inspections = {item.frame.key: item.inspection for item in inspected_frames}
    frames = [
        replace(frame, digest=inspection.file_digest, bit_depth=bit_depth)
        for frame, inspection, _ in inspected_frames
        if not inspection.is_blank(bit_depth)
    ]
    is_held_out = _flag_held_out_frames(frames, inspections, dataset, split)
    return UnlabelledFrames(
        frames=[frame for frame, is_excluded in zip(frames, is_held_out, strict=True) if not is_excluded],
        held_out_count=sum(is_held_out),
        blank_count=len(paths) - len(frames),
    )


def _flag_held_out_frames(
    frames: Sequence[Frame], inspections: Mapping[str, Inspection], dataset: Dataset, split: Split
) -> list[bool]:
    """Flag each frame whose path names a held-out video, or whose video has a duplicate of a held-out frame."""
    held_out_frames = [frame for frame in (*split.val, *split.test) if frame.digest]
    group_by_video: dict[str, int] = {}
    groups = [group_by_video.setdefault(frame.video or frame.key, len(group_by_video) + 1) for frame in frames]
    all_groups = groups + [_HELD_OUT_GROUP] * len(held_out_frames)
    all_inspections = [inspections[frame.key] for frame in frames]
    all_inspections += [dataset.inspections[frame.key] for frame in held_out_frames]

    connected_groups = DisjointSet[int]()
    group_by_digest: dict[str, int] = {}
    for group, inspection in zip(all_groups, all_inspections, strict=True):
        connected_groups.merge_sets(group, group_by_digest.setdefault(inspection.pixel_digest, group))
    if dataset.listing.near_duplicates and held_out_frames:
        thumbnails = base64.b64decode("".join(inspection.thumbnail for inspection in all_inspections))
        for first_index, second_index in find_near_duplicates(thumbnails, np.array(all_groups)):
            connected_groups.merge_sets(all_groups[first_index], all_groups[second_index])

    held_out_ids = HeldOutIds(split)
    names = parse_frame_names([frame.local_path for frame in frames])
    is_name_held_out = {name: held_out_ids.match_name("/".join(name)) for name in set(names)}
    return [
        is_name_held_out[name] or connected_groups.find_root(group) == _HELD_OUT_GROUP
        for name, group in zip(names, groups, strict=True)
    ]


class HeldOutIds:
    """Recognizes the video and patient ids of the validation and test frames in a path.

    The match is lenient, since leaving out a frame too many costs little. The id `video12` matches `Video_012.mp4`,
    `video12_left/` and `12/`. The id `12` matches `12_3400.jpg` and `case12/`, but not `batch12/`.
    """

    def __init__(self, split: Split) -> None:
        held_out_frames = [*split.val, *split.test]
        videos = set(_iterate_video_ids(held_out_frames))
        # A split by video may put one patient on both sides, and a shortened id may also be a training video's.
        other_ids = _list_patient_ids(held_out_frames) - _list_patient_ids(split.train)
        other_ids |= _shorten_ids(videos) - _shorten_ids(set(_iterate_video_ids(split.train)))
        ids = {_normalize_name(name) for name in (*videos, *other_ids)} - {" "}
        self._numbers = {name for name in ids if name.strip().isdecimal()}
        self._patterns = ids - self._numbers
        self._patterns |= {f" {keyword}{number}" for number in self._numbers for keyword in _ID_KEYWORDS}

    def match_name(self, name: str) -> bool:
        """Return whether `name`, a relative path without its frame number and suffix, has a held-out id."""
        text = _normalize_name(name)
        components = tuple({_normalize_name(component) for component in name.split("/")} - {" "})
        if any(pattern in text or pattern.endswith(components) for pattern in self._patterns):
            return True
        return any(component.startswith(tuple(self._numbers)) for component in components)


def _iterate_video_ids(frames: Sequence[Frame]) -> Iterator[str]:
    for frame in frames:
        yield from filter(None, (frame.video, *frame.video_aliases))


def _list_patient_ids(frames: Sequence[Frame]) -> set[str]:
    return {frame.patient for frame in frames if frame.patient}


def _shorten_ids(videos: set[str]) -> set[str]:
    return {video.rpartition("/")[2] for video in videos}


def _normalize_name(name: str) -> str:
    """Return the words and numbers of `name`, each between spaces, so that a substring test matches whole tokens."""
    return f" {normalize_id(name)}".rstrip() + " "
