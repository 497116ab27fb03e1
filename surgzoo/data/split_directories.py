"""Reads a dataset's predefined train, val and test split from its directory names."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from surgzoo.data.dataset import Frame, Listing

SPLIT_BY_NAME = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "holdout": "test",
}

_GENERIC_WORDS = "dataset|data|set|split|list|files|ids|images|imgs|frames|videos|vids|cases|seg"
_SPLIT_NAME = re.compile(rf"(?:{_GENERIC_WORDS})*({'|'.join(SPLIT_BY_NAME)})(?:{_GENERIC_WORDS})*")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # also splits CamelCase
_DIGIT = re.compile(r"\d")
_NESTING_PRIORITY = ("train", "val", "test")  # of nested split directories, the later one applies


def parse_split_name(name: str, *, strict: bool = False) -> str | None:
    """Find the split that a file or directory name refers to.

    Args:
        name: A name or a path, such as `annotations/instances_val2017.json`.
        strict: Whether to reject names with other words, except generic ones such as `set` and `data`.
            `Testing_Set` and `train2` pass, and `test_tube` does not.

    Returns:
        "train", "val" or "test" for the last split in `name`, or None if there is none.
    """
    tokens = [token.lower() for token in _WORD.findall(name)]
    candidates = ["".join(tokens)] if strict else tokens[::-1]
    for candidate in candidates:
        match = _SPLIT_NAME.fullmatch(candidate)
        if match:
            return SPLIT_BY_NAME[match[1]]
    return None


def assign_splits_by_directory(frames: Sequence[Frame]) -> list[Frame]:
    """Assign each frame to the split that a directory in its `local_path` is named for.

    A name with another word or a number (`cholec_train`, `test1`) counts only if the directory names refer to several
    splits. Of nested split directories, test takes precedence over val, and val over train.

    Args:
        frames: All frames of the dataset.

    Returns:
        The frames with `split` set, and with plain split directories such as `train` removed from `local_path`.
        A frame outside any split directory keeps its `split`.
    """
    directories = {frame.local_path.rpartition("/")[0] for frame in frames}
    split_by_name = _find_split_names({name for directory in directories for name in directory.split("/")})
    if not split_by_name:
        return list(frames)
    common_names = set.intersection(*(set(directory.split("/")) for directory in directories))
    assignments = {directory: _parse_directory(directory, split_by_name, common_names) for directory in directories}
    assigned_frames = []
    for frame in frames:
        directory, _, file_name = frame.local_path.rpartition("/")
        split, remaining_names = assignments[directory]
        local_path = "/".join([*remaining_names, file_name])
        assigned_frames.append(replace(frame, split=split or frame.split, local_path=local_path))
    return assigned_frames


def check_splits_assigned(listing: Listing) -> None:
    """Report each frame that has no split, if any other frame has one.

    Args:
        listing: The listing to check. The messages are appended to its `split_problems`.
    """
    if any(frame.split for frame in listing.frames):
        listing.split_problems += [
            f"{frame.image} is outside the train, val and test directories. Move it into one."
            for frame in listing.frames
            if not frame.split
        ]


def _find_split_names(names: Collection[str]) -> dict[str, str]:
    """Return the split of each directory name that refers to one."""
    split_by_name = {}
    for name in names:
        split = parse_split_name(name, strict=True) or parse_split_name(name)
        if split:
            split_by_name[name] = split
    if len(set(split_by_name.values())) > 1:
        return split_by_name
    return {
        name: split
        for name, split in split_by_name.items()
        if parse_split_name(name, strict=True) and not _DIGIT.search(name)
    }


def _parse_directory(
    directory: str, split_by_name: dict[str, str], common_names: set[str]
) -> tuple[str | None, list[str]]:
    """Return the split of `directory`, and its path components that may still identify the video."""
    names = directory.split("/") if directory else []
    split_names = [name for name in names if name in split_by_name]
    split_names = [name for name in split_names if name not in common_names] or split_names
    strict_names = [name for name in split_names if parse_split_name(name, strict=True)]
    removed_names = [name for name in strict_names if not _DIGIT.search(name)] or strict_names[:1]
    candidates = [split_by_name[name] for name in removed_names or split_names[:1]]
    split = max(candidates, key=_NESTING_PRIORITY.index, default=None)
    return split, [name for name in names if name not in removed_names]
