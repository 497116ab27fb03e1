"""Reads a dataset's predefined split from list files such as val.txt."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from surgzoo.data.dataset import DIRECTORY_FORMAT, Frame, Listing
from surgzoo.data.file_index import Tree, get_relative_name
from surgzoo.data.manifest import NO_SPLIT_LISTS, format_alternatives
from surgzoo.data.pairing import get_stem
from surgzoo.data.split_directories import SPLIT_BY_NAME, parse_split_name
from surgzoo.errors import SurgzooError
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.utils.files import read_json, read_lines
from surgzoo.utils.text import format_count, normalize_unicode

LIST_SUFFIXES = (".txt", ".lst", ".csv", ".tsv", ".json")

_CONVENTIONAL_DIRECTORIES = ("", "ImageSets/Segmentation", "splits", "lists")
_MAX_SUGGESTED_DIRECTORIES = 10
_TRAINVAL_NAME = re.compile("train[ _-]?val", re.IGNORECASE)
_FOLD_NAME = re.compile(r"fold[ _-]?\d", re.IGNORECASE)
_DISABLE_HINT = f"or set `split_lists: {NO_SPLIT_LISTS}` in dataset.yaml"


class _Row(NamedTuple):
    line: str
    identifiers: set[str]  # the frames, directories or videos that the line may refer to
    split: str


type SplitLists = dict[Path, list[_Row]]


def assign_splits_by_list(listing: Listing, directory: Path) -> None:
    """Assign each frame to the split of the list file that names the frame, its directory or its video.

    Without a training list, unlisted frames are assigned to "train".

    Args:
        listing: The listing to modify. Frames that no list or several lists name are reported in `split_problems`.
        directory: The directory with the list files, such as `train.txt` and `val.txt`.

    Raises:
        SurgzooError: A list file cannot be read.
    """
    apply_split_lists(listing, read_split_lists(listing, directory))


def discover_split_lists(listing: Listing, root: Path, tree: Tree | None) -> SplitLists:
    """Return the lists in the conventional directories, or else in the only other directory whose lists name frames."""
    split_lists: SplitLists = {}
    for name in _CONVENTIONAL_DIRECTORIES:
        split_lists |= read_split_lists(listing, root / name)
    if split_lists or not tree or not listing.frames:
        return split_lists

    lists_by_directory = {}
    for directory, file_names in tree.files.items():
        has_list = any(name.lower().endswith(LIST_SUFFIXES) and _is_list_name(name) for name in file_names)
        if has_list and get_relative_name(directory, root) not in (".", *_CONVENTIONAL_DIRECTORIES):
            contains_frames = directory in listing.frames[0].image.parents
            split_lists = read_split_lists(listing, directory, is_expected=contains_frames)
            if split_lists:
                lists_by_directory[directory] = split_lists
    # Pascal VOC also has lists for its other tasks.
    directories = [path for path in lists_by_directory if path.name == "Segmentation"] or list(lists_by_directory)
    if len(directories) == 1:
        return lists_by_directory[directories[0]]
    if directories:
        _report_ambiguous_lists(listing, root, directories)
    return {}


def read_split_lists(listing: Listing, directory: Path, *, is_expected: bool = True) -> SplitLists:
    """Read the files in `directory` that name frames, and that are named for a split or have a split column.

    If lists are expected there (`is_expected`), a text file with a plain split name counts even if it names no frame,
    so that the mismatch is reported.
    """
    paths = sorted(directory.glob("[!.]*"))
    paths = [path for path in paths if path.suffix.lower() in LIST_SUFFIXES and _is_list_name(path.name)]
    if not paths:
        return {}
    frame_identifiers = _collect_identifiers(listing.frames)
    split_lists: SplitLists = {}
    for path in paths:
        has_plain_name = bool(parse_split_name(path.stem, strict=True))
        if _FOLD_NAME.search(path.stem):
            listing.notes.append(f"Not used: {path}, the list of one fold. Cross-validation makes its folds by video.")
        elif is_expected and has_plain_name and path.suffix.lower() != ".json":
            split_lists[path] = _read_rows(path)
        elif is_expected or has_plain_name:
            try:
                rows = _read_rows(path)
            except SurgzooError:  # an unrelated file
                rows = []
            if any(row.identifiers & frame_identifiers for row in rows):
                split_lists[path] = rows
            elif is_expected and listing.format == DIRECTORY_FORMAT and not listing.public:
                listing.notes.append(f"Not used: {path}, which is not a list of frames.")
    # trainval.txt applies only if there is no train.txt.
    disjoint_lists = {path: rows for path, rows in split_lists.items() if not _TRAINVAL_NAME.search(path.stem)}
    has_training_list = any(row.split == "train" for rows in disjoint_lists.values() for row in rows)
    return disjoint_lists if has_training_list else split_lists


def apply_split_lists(listing: Listing, split_lists: SplitLists) -> None:
    """Set the split of each frame in `listing`, and record the conflicts in its `split_problems`."""
    if not split_lists:
        return
    rows = [row for file_rows in split_lists.values() for row in file_rows]
    listed_splits = _find_listed_splits(listing.frames, rows)
    file_names = " and ".join(map(str, split_lists))
    has_training_list = any(row.split == "train" for row in rows)
    default_split = "train" if any(listed_splits) and not has_training_list else None
    for index, (frame, splits) in enumerate(zip(listing.frames, listed_splits, strict=True)):
        if frame.split and (frame.split in splits or not splits):
            continue
        if frame.split not in (None, "train"):  # lists may subdivide only the training directory
            listing.split_problems.append(
                f"{frame.image} is in a {frame.split} directory, but has another split in {file_names}. "
                f"Correct one, {_DISABLE_HINT}."
            )
        elif len(splits) == 1 or (default_split and not splits):
            listing.frames[index] = replace(frame, split=next(iter(splits), default_split))
        else:
            quantity = "more than one" if splits else "none"
            listing.split_problems.append(
                f"{frame.image} is in {quantity} of {file_names}. List it in exactly one, {_DISABLE_HINT}."
            )
    frame_identifiers = _collect_identifiers(listing.frames)
    unmatched_lines = [row.line for row in rows if frame_identifiers.isdisjoint(row.identifiers)]
    if unmatched_lines:
        lines = format_count(len(unmatched_lines), "line")
        listing.notes.append(f"No frame is named by {lines} of {file_names}, such as {unmatched_lines[0][:80]!r}.")


def _report_ambiguous_lists(listing: Listing, root: Path, directories: list[Path]) -> None:
    if all(frame.split for frame in listing.frames):
        listing.notes.append(f"Not used, because directories define the split: the lists in {directories[0]}.")
        return
    alternatives = {
        f"split_lists: {get_relative_name(directory, root)}": "use these lists"
        for directory in directories[:_MAX_SUGGESTED_DIRECTORIES]
    }
    alternatives[f"split_lists: {NO_SPLIT_LISTS}"] = "split by video"
    listing.split_problems.append(
        "Several directories contain split lists. "
        f"Add one of these lines to dataset.yaml:{format_alternatives(alternatives)}"
    )


def _is_list_name(file_name: str) -> bool:
    stem = file_name.rpartition(".")[0]
    return bool(parse_split_name(stem)) or "split" in stem.lower()


def _read_rows(path: Path) -> list[_Row]:
    """Read the rows that have a split: in one of their columns, or else as the only split in the file's name."""
    name_words = re.split("[ _-]", _TRAINVAL_NAME.sub("train", path.stem))
    named_splits = {parse_split_name(word) for word in name_words} - {None}
    file_split = named_splits.pop() if len(named_splits) == 1 else None
    rows = []
    for line in _read_list_lines(path):
        normalized_line = normalize_unicode(line).replace("\\", "/")
        columns = [column.strip("\"' ") for column in re.split("[,;\t]", normalized_line)]
        # The first column is usually the frame's name, so it is tried last.
        column_splits = [
            SPLIT_BY_NAME[column.lower()] for column in columns[1:] + columns[:1] if column.lower() in SPLIT_BY_NAME
        ]
        split = column_splits[0] if column_splits else file_split
        if split:
            rows.append(_Row(line, _parse_identifiers(columns), split))
    return rows


def _read_list_lines(path: Path) -> list[str]:
    """Return the lines of a text file, or the strings in a JSON array."""
    if path.suffix.lower() != ".json":
        return read_lines(path)
    content = read_json(path)
    if not isinstance(content, list):
        return []
    return [item for item in content if isinstance(item, str) and item.strip()]


def _parse_identifiers(columns: list[str]) -> set[str]:
    """Return what a row may refer to. A path also matches each of its trailing subpaths that has a directory."""
    # Beside other columns, a plain number is an index or a count.
    values = [column for column in columns if column and not re.fullmatch(r"0|[1-9]\d*", column)] or columns[:1]
    first_word = values[0].split()[:1]  # of a line such as "image.png mask.png"
    identifiers = set()
    for value in {",".join(columns), *values, *first_word}:
        path = value.removeprefix("./").strip("/")
        has_suffix = path.lower().endswith((*IMAGE_SUFFIXES, ".mp4"))
        stem = get_stem(path) if has_suffix else path.casefold()
        components = stem.split("/")
        identifiers |= {"/".join(components[start:]) for start in range(max(1, len(components) - 1))}
    return identifiers - {""}


def _find_listed_splits(frames: Sequence[Frame], rows: list[_Row]) -> list[set[str]]:
    """Return, for each frame, the splits of the rows that contain its most specific listed identifier."""
    splits_by_identifier = defaultdict[str, set[str]](set)
    for row in rows:
        for identifier in row.identifiers:
            splits_by_identifier[identifier].add(row.split)
    listed_splits = []
    for frame in frames:
        matches = (splits_by_identifier[name] for name in _iterate_identifiers(frame) if name in splits_by_identifier)
        listed_splits.append(next(matches, set()))
    return listed_splits


def _collect_identifiers(frames: Sequence[Frame]) -> set[str]:
    return {identifier for frame in frames for identifier in _iterate_identifiers(frame)}


def _iterate_identifiers(frame: Frame) -> Iterator[str]:
    """Yield the strings by which a list may refer to `frame`, the most specific first."""
    components = get_stem(frame.key).split("/")
    yield from ("/".join(components[start:]) for start in range(len(components) - 1))
    yield get_stem(frame.local_path)
    yield components[-1]
    yield from frame.local_path.casefold().split("/")[:-1]
    if frame.video:
        yield frame.video
