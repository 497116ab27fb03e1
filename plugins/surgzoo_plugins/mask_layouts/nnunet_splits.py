"""Reads nnU-Net's splits_final.json: a list with the training and the validation cases of each fold."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from surgzoo.data import Frame, Listing
from surgzoo.errors import DatasetError
from surgzoo.utils import format_count, normalize_unicode, read_json

SPLIT_FILE_NAME = "splits_final.json"


class _Fold(NamedTuple):
    train: set[str]
    val: set[str]


def apply_split_file(listing: Listing, file: Path) -> None:
    """Assign each frame's fold if `file` is a cross-validation of all cases, or else its split in the first entry."""
    folds = _read_folds(file)
    cases = {_get_case(frame) for frame in listing.frames}
    unknown_cases = {case for fold in folds for case in fold.train | fold.val} - cases
    if unknown_cases:
        listing.notes.append(
            f"No frame is named by {format_count(len(unknown_cases), 'case')} of {file}, such as "
            f"{min(unknown_cases)[:80]!r}."
        )
    if _is_cross_validation(folds, cases):
        fold_by_case = {case: index for index, fold in enumerate(folds) for case in fold.val}
        listing.frames = [replace(frame, fold=fold_by_case[_get_case(frame)]) for frame in listing.frames]
        return
    if len(folds) > 1:
        listing.notes.append(
            f"Only the first entry of {file} is used, because its entries are not a cross-validation of all cases."
        )
    _assign_holdout_split(listing, folds[0], file)


def _get_case(frame: Frame) -> str:
    return normalize_unicode(frame.mask.stem)


def _read_folds(file: Path) -> list[_Fold]:
    content = read_json(file)
    if not (isinstance(content, list) and content and all(map(_is_valid_entry, content))):
        raise DatasetError(
            f'{file}: expected a list of entries such as {{"train": ["case_1"], "val": ["case_2"]}}. '
            "Correct the file, or remove it."
        )
    return [_Fold(*({normalize_unicode(case) for case in entry[key]} for key in _Fold._fields)) for entry in content]


def _is_valid_entry(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    case_lists = [entry.get(key) for key in _Fold._fields]
    return all(isinstance(cases, list) and all(isinstance(case, str) for case in cases) for cases in case_lists)


def _is_cross_validation(folds: list[_Fold], cases: set[str]) -> bool:
    """Return whether each case is validated on in exactly one fold, and trained on in all others."""
    val_counts = Counter(case for fold in folds for case in fold.val)
    if len(folds) < 2 or any(val_counts[case] != 1 for case in cases):
        return False
    return all(fold.train & cases == cases - fold.val for fold in folds)


def _assign_holdout_split(listing: Listing, fold: _Fold, file: Path) -> None:
    """Set each frame's split. As in nnU-Net, a case that `fold` does not list is not used."""
    frames = []
    unlisted_images = []
    for frame in listing.frames:
        case = _get_case(frame)
        if case in fold.train and case in fold.val:
            listing.split_problems.append(f"{file} lists {case} under both `train` and `val`. Remove one.")
        if case in fold.train or case in fold.val:
            frames.append(replace(frame, split="val" if case in fold.val else "train"))
        else:
            unlisted_images.append(frame.image)
    if listing.frames and not frames:
        raise DatasetError(f"{file} lists no case of this dataset, such as {_get_case(listing.frames[0])}. Remove it.")
    listing.frames = frames
    if unlisted_images:
        images = format_count(len(unlisted_images), "image")
        listing.notes.append(f"Not used: {images} that {file} does not list, such as {unlisted_images[0]}.")
