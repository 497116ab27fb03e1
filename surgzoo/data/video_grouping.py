"""Infers each frame's video from its path.

A grouping that is too coarse only unbalances the split, but one that is too fine causes data leakage.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from surgzoo.data.dataset import Frame
from surgzoo.data.frame_names import (
    CASE_KEYWORDS,
    NAMED_ID,
    PATIENT_KEYWORDS,
    VIDEO_KEYWORDS,
    FrameName,
    parse_extracted_name,
    parse_frame_names,
    remove_copy_hash,
)
from surgzoo.data.name_tokens import LEADING_ZEROS, STOP_WORDS, group_by_tokens, tokenize_name
from surgzoo.utils.text import format_count

# Suggested as `video:` in dataset.yaml if inference fails.
_CANDIDATE_PATTERNS = (
    r"^([^/]+)/",  # the top directory
    r"^(.+)/",  # all directories
    r"([^/]+)/[^/]+$",  # the parent directory
    r"(?:^|/)([^/_]+)_[^/]*$",  # the file name up to its first underscore
    r"([^/]+?)[ _.-]+[A-Za-z_]*\d+\D*$",  # the file name up to its last number
    r"(?i)((?:video|vid|recording)[ _-]?\d+)",
    r"(?i)((?:clip|seq)[ _-]?\d+)",
    r"_([A-Za-z][^/_]*)\.\w+$",  # the last word of the file name
)
_FRAME_NUMBER = re.compile(r"frame[ _.-]?\d+", re.IGNORECASE)


class _Group(NamedTuple):
    key: str  # equal for the frames of one video
    name: str  # the id as spelled in the path
    patient: str | None = None
    parent: str | None = None  # the text before a video id that belongs to no case or patient


def infer_videos(frames: list[Frame]) -> list[Frame]:
    """Infer missing video and patient ids from the frames' paths.

    A named id such as `video3`, `case_07` or `patient2` takes precedence. Without one, frames are grouped as coarsely
    as their paths allow.

    Args:
        frames: All frames of the dataset, since the grouping depends on which parts of the paths vary. Each frame's
            `local_path` is used, or its `key` if that is empty.

    Returns:
        The frames, in the same order. Existing ids are kept, and an id stays None if the paths are ambiguous.
    """
    frame_names = _parse_names(frames)
    named_groups = {name: group for name in set(frame_names) if (group := _find_named_group(name))}
    patient_labels = _label_patients(named_groups.values())

    # Augmented copies count once, so that the copies of a frame with a random id are not taken for a video.
    name_by_original = {
        remove_copy_hash(frame.key): name
        for frame, name in zip(frames, frame_names, strict=True)
        if frame.video is None
    }
    frame_counts = Counter(name_by_original.values())
    groups = {name: named_groups[name] for name in frame_counts if name in named_groups}
    token_by_name = group_by_tokens({name: count for name, count in frame_counts.items() if name not in groups})
    if _has_restarting_ids(frames, frame_names, groups):
        groups = {name: group for name, group in groups.items() if group.parent is None}
    groups |= {name: _Group(key=token, name=token) for name, token in token_by_name.items()}
    has_several_directories = len({name.directory for name in frame_counts}) > 1
    video_labels = _label_videos(groups, prefer_directory=has_several_directories)

    result = []
    for frame, name in zip(frames, frame_names, strict=True):
        changes: dict[str, Any] = {}
        if frame.video is None and name in groups:
            changes["video"] = video_labels[groups[name].key]
        named_group = named_groups.get(name)
        if named_group:
            changes["patient"] = frame.patient or patient_labels.get(named_group.patient)
            changes["video_aliases"] = (named_group.name,) if "video" in changes else ()
        if video_file := parse_extracted_name(frame.image.name)[0]:
            # The file's name identifies the video in any other dataset too, whatever the grouping is there.
            changes["video"] = frame.video or changes.get("video", video_file)
            changes["video_aliases"] = (*changes.get("video_aliases", ()), video_file)
        result.append(replace(frame, **changes) if changes else frame)
    return result


def list_finest_videos(frames: Sequence[Frame]) -> list[str | None]:
    """Return each frame's entire path before its frame number. Frames that share it are certainly from one video."""
    frame_names = _parse_names(frames)
    labels = {name: "_".join(tokenize_name(name)) or None for name in set(frame_names)}
    return [labels[name] for name in frame_names]


def suggest_video_patterns(frames: Sequence[Frame]) -> list[str]:
    """Return a dataset.yaml line for each distinct way in which the paths could partition `frames` into videos."""
    paths = [frame.local_path or frame.key for frame in frames]
    line_by_partition: dict[tuple[int, ...], str] = {}
    for pattern in _CANDIDATE_PATTERNS:
        videos = [match[1] for match in map(re.compile(pattern).search, paths) if match]
        index_by_video = {video: index for index, video in enumerate(dict.fromkeys(videos))}
        is_partition = len(videos) == len(paths) and 1 < len(index_by_video) < len(paths)
        if is_partition and not all(map(_FRAME_NUMBER.fullmatch, index_by_video)):
            partition = tuple(index_by_video[video] for video in videos)
            examples = ", ".join(list(index_by_video)[:3])
            line = f"video: '{pattern}'  # {format_count(len(index_by_video), 'video')}, such as {examples}"
            line_by_partition.setdefault(partition, line)
    return list(line_by_partition.values())


def _parse_names(frames: Sequence[Frame]) -> list[FrameName]:
    return parse_frame_names([frame.local_path or frame.key for frame in frames])


def _find_named_group(name: FrameName) -> _Group | None:
    """Return the group of the case id, or else the video id, within its patient; or else that of the patient id."""
    suffix = "" if name.prefix.isdecimal() else name.suffix  # in 3_video_0040, either number may be the frame number
    path = STOP_WORDS.sub("", f"{name.directory}/{name.prefix}/{suffix}")
    matches = list(NAMED_ID.finditer(path))
    patient = _find_keyword_match(matches, PATIENT_KEYWORDS)
    case = _find_keyword_match(matches, CASE_KEYWORDS)
    video = _find_keyword_match(matches, VIDEO_KEYWORDS)
    if case:
        match = case
        kind = "case"
    elif video:
        match = video
        kind = "video"
    elif patient:
        match = patient
        kind = "patient"
    else:
        return None

    patient_number = patient[2] if patient else ""
    key = LEADING_ZEROS.sub("", f"{patient_number}/{kind}/{match[2]}")
    component_start = path.rfind("/", 0, match.start()) + 1
    label = path[component_start : match.end()].lstrip(" _.-")
    if patient and patient[0] not in label:
        label = f"{patient[0]}/{label}"
    parent = None if case or patient else path[: match.start()].strip("/ _.-")
    return _Group(key, label, patient[0] if patient else None, parent)


def _find_keyword_match(matches: list[re.Match[str]], keywords: Collection[str]) -> re.Match[str] | None:
    return next((match for match in matches if match[1] in keywords), None)


def _has_restarting_ids(frames: list[Frame], frame_names: list[FrameName], groups: dict[FrameName, _Group]) -> bool:
    """Return whether video ids may restart under each parent, as in `jones/video1` and `smith/video1`.

    The alternative is that each video is distributed over the parents, which are then few and have different files.
    """
    parents_by_key = defaultdict[str, set[str]](set)
    for group in groups.values():
        if group.parent is not None:
            parents_by_key[group.key].add(group.parent)
    overlapping_parents = {parent for parents in parents_by_key.values() if len(parents) > 1 for parent in parents}
    if not overlapping_parents:
        return False
    if len(overlapping_parents) >= len(parents_by_key):
        return True
    parent_by_file: dict[tuple[str, str], str | None] = {}
    for frame, name in zip(frames, frame_names, strict=True):
        if name in groups:
            group = groups[name]
            first_parent = parent_by_file.setdefault((group.key, frame.image.name), group.parent)
            if first_parent != group.parent:
                return True
    return False


def _label_videos(groups: dict[FrameName, _Group], *, prefer_directory: bool) -> dict[str, str]:
    """Return each group's video id, by key: its directory or file name prefix if that is unique, or else its name."""
    labels_by_key = defaultdict(set)
    keys_by_label = defaultdict(set)
    names_by_key = defaultdict(set)
    for name, group in groups.items():
        label = (name.directory or name.prefix) if prefer_directory else (name.prefix or name.directory)
        labels_by_key[group.key].add(label)
        keys_by_label[label].add(group.key)
        names_by_key[group.key].add(group.name)
    video_by_key = {}
    for key, (label, *other_labels) in labels_by_key.items():
        is_unique = label and not other_labels and len(keys_by_label[label]) == 1
        video_by_key[key] = label if is_unique else min(names_by_key[key])
    return video_by_key


def _label_patients(groups: Collection[_Group]) -> dict[str | None, str]:
    """Map all spellings of a patient id, such as `patient1` and `patient_01`, to the first in sort order."""
    label_by_number: dict[str, str] = {}
    labels: dict[str | None, str] = {}
    for patient in sorted({group.patient for group in groups if group.patient}):
        number = re.sub(r"^\D+0*", "", patient)
        labels[patient] = label_by_number.setdefault(number, patient)
    return labels
