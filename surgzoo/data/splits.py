"""Splits frames into training, validation and test sets, and into cross-validation folds."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from surgzoo import schema
from surgzoo.data.dataset import Duplicate, Frame
from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.frame_names import remove_copy_hash
from surgzoo.data.stratification import assign_folds, assign_holdout
from surgzoo.data.video_grouping import suggest_video_patterns
from surgzoo.errors import ConfigError, DatasetError, create_unknown_name_error
from surgzoo.schema import Natural, Range
from surgzoo.utils.files import read_json
from surgzoo.utils.text import format_count

SPLIT_NAMES = ("train", "val", "test")
SPLIT_FILE_NAME = "split.json"
SETTINGS_NAME = "settings.yaml"  # beside the split.json of a run
DEFAULT_FOLD_COUNT = 5
MINI_DATA_STRIDE = 5

Seed = Annotated[int, Range(0, 2**32 - 1)]


class SplitMethod(Enum):
    """How a split was made. A value is the start of `Split.method`, which is stored and hashed, so it cannot change."""

    PREDEFINED = "the dataset's own"
    PATIENT = "by patient"
    VIDEO = "by video"
    RANDOM = "random frames"
    MINI_DATA = "Mini-Data (every fifth frame of each video trains)"
    ALL = "all non-test frames, without validation"
    CUSTOM = "from a file"

    @classmethod
    def from_description(cls, description: str) -> "SplitMethod":
        """Parse the `method` in a split.json. Any text that surgzoo did not write is `CUSTOM`."""
        return next((method for method in cls if description.startswith(method.value)), cls.CUSTOM)

    @property
    def is_frame_level(self) -> bool:
        """Whether the method puts frames of one video in both the training and the validation set by design."""
        return self in (SplitMethod.RANDOM, SplitMethod.MINI_DATA)


_METHOD_BY_OPTION = {
    "patient": SplitMethod.PATIENT,
    "video": SplitMethod.VIDEO,
    "random": SplitMethod.RANDOM,
    "mini-data": SplitMethod.MINI_DATA,
}
_SPLIT_CHOICES = ("auto", *_METHOD_BY_OPTION, "all")
_GROUP_NOUNS = {SplitMethod.PATIENT: "patient", SplitMethod.VIDEO: "video", SplitMethod.RANDOM: "file"}


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The training settings that determine the split."""

    split: str = "auto"  # a method, a run directory or a split.json
    split_seed: Seed = 0
    val_fraction: Annotated[float, Range(0.01, 0.99)] = 0.2
    fold: Natural | None = None
    folds: Annotated[int, Range(2, 1000)] | None = None

    def __post_init__(self) -> None:
        is_saved = is_saved_split(self.split)
        if not is_saved and self.split not in _SPLIT_CHOICES:
            raise create_unknown_name_error("split", self.split, _SPLIT_CHOICES)
        if self.folds and self.fold is None:
            raise ConfigError(
                f"`folds={self.folds}` requires a fold to validate on. Add `fold=`, from 0 to {self.folds - 1}."
            )
        if self.fold is not None and (is_saved or self.split in ("mini-data", "all")):
            raise ConfigError(f"The split {self.split} has no cross-validation folds. Remove `fold=` or `split=`.")


@dataclass(frozen=True)
class Split:
    """The training, validation and test sets of a run. `val` is empty only for `SplitMethod.ALL`."""

    method: str  # the description that is displayed and stored, such as "by video, fold 1 of 5"
    train: list[Frame]
    val: list[Frame]
    test: list[Frame]
    kind: SplitMethod  # what code branches on; not stored
    notes: tuple[str, ...] = ()  # for the report; not stored

    @property
    def frames_by_split(self) -> dict[str, list[Frame]]:
        """The frames of each non-empty set."""
        return {name: getattr(self, name) for name in SPLIT_NAMES if getattr(self, name)}

    def list_excluded(self, frames: Sequence[Frame]) -> list[Frame]:
        """Return those of `frames` that have ground truth and are in no set."""
        keys = {frame.key for frame in (*self.train, *self.val, *self.test)}
        return [frame for frame in frames if not (frame.is_prediction or frame.key in keys)]

    def to_json(self) -> dict[str, Any]:
        """Return the content of split.json."""
        keys_by_split = {name: [frame.key for frame in getattr(self, name)] for name in SPLIT_NAMES}
        return {"method": self.method, **keys_by_split}

    @classmethod
    def from_json(cls, content: dict[str, Any], frames: Sequence[Frame]) -> "Split":
        """Restore the result of `to_json`. `frames` must contain every key in it."""
        frame_by_key = {frame.key: frame for frame in frames}
        train, val, test = ([frame_by_key[key] for key in content[name]] for name in SPLIT_NAMES)
        return cls(content["method"], train, val, test, SplitMethod.from_description(content["method"]))


@dataclass(frozen=True)
class SplitFile:
    """The schema of split.json."""

    train: list[str]
    val: list[str]
    test: tuple[str, ...] = ()
    method: str = SplitMethod.CUSTOM.value


def is_saved_split(split: str) -> bool:
    """Return whether the `split` option is the path of a run or a split.json, rather than a method."""
    if split in _SPLIT_CHOICES:
        return False
    return bool(re.search(r"[/\\]|\.json$", split)) or Path(split).exists()


def find_unused_options(options: SplitOptions, split: Split) -> dict[str, str]:
    """Return each option that differs from its default but has no effect on `split`, with the cause."""
    is_saved = is_saved_split(options.split)
    if is_saved or split.kind in (SplitMethod.PREDEFINED, SplitMethod.MINI_DATA, SplitMethod.ALL):
        keys = ["val_fraction", "split_seed"]
    elif options.fold is not None:
        keys = ["val_fraction"]
    else:
        return {}
    cause = "the split is saved" if is_saved else f"the split is {split.method}"
    return {key: cause for key in keys if getattr(options, key) != getattr(SplitOptions, key)}


def make_split(
    frames: Sequence[Frame],
    options: SplitOptions,
    pixel_counts: Mapping[str, np.ndarray] | None = None,
    *,
    is_public: bool = False,
    duplicates: Sequence[Duplicate] = (),
) -> Split:
    """Split `frames`. The "auto" method uses the predefined split, or else splits by patient, or else by video.

    Predefined test frames always stay in the test set. Unedited predictions are used only for training, and only
    where that causes no data leakage.

    Args:
        frames: All frames of the dataset.
        options: The split method and its parameters.
        pixel_counts: `Dataset.pixel_counts`, to stratify by class.
        is_public: Whether this is a public dataset, which "auto" splits by frame if it has no video ids.
        duplicates: The pairs of frames that such a split keeps together, and that "all" keeps out of training if they
            connect a video to the test set.
    """
    if options.split == "all":
        return _split_without_validation(frames, duplicates)
    ground_truth_frames = [frame for frame in frames if not frame.is_prediction]
    if not ground_truth_frames:
        raise DatasetError(
            "Every mask is an unedited prediction, so there is no ground truth for validation. Correct some of them."
        )
    if is_saved_split(options.split):
        split = _read_split(Path(options.split).expanduser(), frames, duplicates)
        if split.kind is SplitMethod.ALL:
            return split
    else:
        candidates = [frame for frame in ground_truth_frames if frame.split != "test"]
        if not candidates:
            raise DatasetError("The dataset has only test frames. Add a train directory.")
        split = _split_train_val(candidates, options, pixel_counts, is_public, duplicates)
        split = replace(split, test=[frame for frame in ground_truth_frames if frame.split == "test"])
    if len(ground_truth_frames) < len(frames):
        split = add_predictions(split, frames)
    return split


def _split_without_validation(frames: Sequence[Frame], duplicates: Sequence[Duplicate]) -> Split:
    """Return the split that trains on every frame which is neither a test frame nor would leak one."""
    labeled_frames = [frame for frame in frames if frame.split != "test" and not frame.is_prediction]
    test_frames = [frame for frame in frames if frame.split == "test"]
    split = add_predictions(Split(SplitMethod.ALL.value, labeled_frames, [], test_frames, SplitMethod.ALL), frames)
    candidates = split.train
    if not candidates:
        raise DatasetError("The dataset has only test frames. Add a train directory.")

    leaking_keys = _find_test_duplicates(frames, duplicates)
    train_frames = [frame for frame in candidates if frame.key not in leaking_keys]
    if not train_frames:
        raise DatasetError(
            '`split="all"` leaves no training frames, since every video has a duplicate of a test frame. '
            "Move each video into one split."
        )
    method = split.method
    if excluded_count := len(candidates) - len(train_frames):
        method += f", except {format_count(excluded_count, 'frame')} from videos with duplicates of test frames"
    return replace(split, method=method, train=train_frames)


def _find_test_duplicates(frames: Sequence[Frame], duplicates: Sequence[Duplicate]) -> set[str]:
    """Return the keys of the non-test frames whose video `duplicates` connect to the test set.

    Whole videos are selected, since `duplicates` lists only as many pairs as connect them.
    """
    group_by_key = {frame.key: f"{frame.split}:{frame.video or frame.key}" for frame in frames}
    groups = DisjointSet[str]()
    for first, second, _ in duplicates:
        groups.merge_sets(group_by_key[first.key], group_by_key[second.key])
    root_by_key = {key: groups.find_root(group) for key, group in group_by_key.items()}
    test_roots = {root_by_key[frame.key] for frame in frames if frame.split == "test"}
    return {frame.key for frame in frames if frame.split != "test" and root_by_key[frame.key] in test_roots}


def _split_train_val(
    frames: list[Frame],
    options: SplitOptions,
    pixel_counts: Mapping[str, np.ndarray] | None,
    is_public: bool,
    duplicates: Sequence[Duplicate],
) -> Split:
    duplicate_sets = DisjointSet[str]()
    if options.split == "auto":
        predefined_split = _find_predefined_split(frames, options)
        if predefined_split:
            return predefined_split
        method = _select_method(frames, is_public)
        for duplicate in duplicates:
            duplicate_sets.merge_sets(_get_original_key(duplicate.first), _get_original_key(duplicate.second))
    else:
        method = _METHOD_BY_OPTION[options.split]
    if method is SplitMethod.MINI_DATA:
        return _create_split(method, frames, _select_mini_data_validation(frames))

    group_ids: list[Any]  # None where unknown, until validated
    if method is SplitMethod.RANDOM:
        group_ids = [duplicate_sets.find_root(_get_original_key(frame)) for frame in frames]
    elif method is SplitMethod.PATIENT:
        group_ids = [frame.patient for frame in frames]
    else:
        group_ids = [frame.video for frame in frames]
    if not all(group_ids) or len(set(group_ids)) < 2:
        raise DatasetError(_format_group_error(frames, group_ids, method, duplicates))
    val_keys = _select_validation(frames, group_ids, method, options, pixel_counts)
    suffix = "" if options.fold is None else f", fold {options.fold} of {options.folds or DEFAULT_FOLD_COUNT}"
    return _create_split(method, frames, val_keys, suffix)


def _get_original_key(frame: Frame) -> str:
    """Return `frame.key`, or a key that all augmented copies of a frame share, in whichever directory they are."""
    original_key = remove_copy_hash(frame.key)
    return frame.key if original_key == frame.key else original_key.rpartition("/")[2]


def _create_split(method: SplitMethod, frames: list[Frame], val_keys: set[str], description_suffix: str = "") -> Split:
    """Return a split that validates on `val_keys`, trains on the other `frames`, and has no test set."""
    if len(val_keys) == len(frames):
        raise DatasetError("The dataset has validation frames but no training frames. Add a train directory.")
    return Split(
        method=method.value + description_suffix,
        train=[frame for frame in frames if frame.key not in val_keys],
        val=[frame for frame in frames if frame.key in val_keys],
        test=[],
        kind=method,
    )


def has_predefined_validation(frames: Sequence[Frame]) -> bool:
    """Return whether the default options validate on a predefined set or fold of `frames`."""
    candidates = [frame for frame in frames if frame.split != "test" and not frame.is_prediction]
    has_training_frames = any(frame.split != "val" for frame in candidates)
    return has_training_frames and _find_predefined_split(candidates, SplitOptions()) is not None


def _find_predefined_split(frames: list[Frame], options: SplitOptions) -> Split | None:
    """Return the dataset's own validation set or fold, if it has one that `options` allow."""
    if options.fold is None:
        val_keys = {frame.key for frame in frames if frame.split == "val"}
        if val_keys:
            return _create_split(SplitMethod.PREDEFINED, frames, val_keys)
    folds = {frame.fold for frame in frames}
    if options.folds or None in folds:
        return None
    if options.fold is None and (0 not in folds or len(folds) < 2):
        return None
    fold = options.fold or 0
    if fold not in folds:
        fold_names = ", ".join(sorted(map(str, folds)))
        raise ConfigError(f"`fold={fold}` does not exist. The dataset's own folds are {fold_names}; choose one.")
    val_keys = {frame.key for frame in frames if frame.fold == fold}
    return _create_split(SplitMethod.PREDEFINED, frames, val_keys, f" fold {fold}")


def _select_method(frames: list[Frame], is_public: bool) -> SplitMethod:
    """Return the method for "auto" if there is no predefined split."""
    if is_public and len(frames) > 1 and not any(frame.video for frame in frames):
        return SplitMethod.RANDOM
    return SplitMethod.PATIENT if all(frame.patient for frame in frames) else SplitMethod.VIDEO


def _format_group_error(
    frames: list[Frame], group_ids: list[str | None], method: SplitMethod, duplicates: Sequence[Duplicate]
) -> str:
    """Explain that a frame's group is unknown or that there is only one group, and how to fix it."""
    noun = _GROUP_NOUNS[method]
    if not all(group_ids):
        key = next(frame.key for frame, group_id in zip(frames, group_ids, strict=True) if not group_id)
        cause = f"Cannot split by {noun}: the path {key} does not identify its {noun}."
    else:
        cause = (
            f"Cannot split {format_count(len(frames), 'frame')} from only one {noun} ({group_ids[0]!r}) "
            "without data leakage."
        )
        if duplicates:
            fix = "Remove such frames if they are title cards, or add other videos."
            if not duplicates[0].is_identical:
                fix += " If they are from different operations, set `near_duplicates: false` in dataset.yaml."
            return f"{cause} {duplicates[0]}, which merges their videos. {fix}"
    if method is SplitMethod.PATIENT:
        return f'{cause} Add other patients, set a `patient:` pattern in dataset.yaml, or use `split="video"`.'
    if method is SplitMethod.RANDOM:
        return f"{cause} Add frames."
    fix = (
        "Add frames of other videos, set a `video:` pattern in dataset.yaml, sort the frames into train/ and val/ "
        'directories, or accept an optimistic score with `split="random"`.'
    )
    suggestions = "".join(f"\n      {line}" for line in suggest_video_patterns(frames))
    if suggestions:
        fix += f" These patterns match the paths:{suggestions}"
    return f"{cause} {fix}"


def _select_validation(
    frames: list[Frame],
    group_ids: list[str],
    method: SplitMethod,
    options: SplitOptions,
    pixel_counts: Mapping[str, np.ndarray] | None,
) -> set[str]:
    """Return the keys of the validation frames: whole groups, stratified by class."""

    def hash_group(group_id: str) -> bytes:
        return hashlib.sha256(f"{options.split_seed}:{group_id!a}".encode()).digest()

    shuffled_ids = sorted(set(group_ids), key=hash_group)  # independent of the order of `frames`
    index_by_id = {group_id: index for index, group_id in enumerate(shuffled_ids)}
    group_indices = np.array([index_by_id[group_id] for group_id in group_ids])
    group_sizes = np.bincount(group_indices)
    if pixel_counts:
        frame_has_class = np.array([pixel_counts[frame.key] for frame in frames])[:, :-1] > 0
    else:
        frame_has_class = np.ones((len(frames), 1), bool)
    group_has_class = np.zeros((len(shuffled_ids), frame_has_class.shape[1]), bool)
    np.logical_or.at(group_has_class, group_indices, frame_has_class)

    fold_count = options.folds or DEFAULT_FOLD_COUNT
    if options.fold is None:
        is_val_group = assign_holdout(group_sizes, group_has_class, options.val_fraction)
    elif fold_count > len(shuffled_ids):
        groups = format_count(len(shuffled_ids), _GROUP_NOUNS[method])
        raise ConfigError(f"Cannot make {fold_count} folds of {groups}. Use at most `folds={len(shuffled_ids)}`.")
    elif options.fold >= fold_count:
        raise ConfigError(
            f"`fold={options.fold}` does not exist: {fold_count} folds are numbered 0 to {fold_count - 1}."
        )
    else:
        is_val_group = assign_folds(group_sizes, group_has_class, fold_count) == options.fold
    return {frame.key for frame, is_val in zip(frames, is_val_group[group_indices], strict=True) if is_val}


def _select_mini_data_validation(frames: list[Frame]) -> set[str]:
    """Return the keys of the validation frames: in each video, all but the first of every five."""

    def get_natural_sort_key(frame: Frame) -> str:  # frame numbers are rarely padded, and 10 must follow 9
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), frame.image.name)

    frame_counts = Counter[str | None]()
    is_val_by_original: dict[str, bool] = {}
    for frame in sorted(frames, key=get_natural_sort_key):
        original_key = _get_original_key(frame)
        if original_key not in is_val_by_original:
            is_val_by_original[original_key] = frame_counts[frame.video] % MINI_DATA_STRIDE > 0
            frame_counts[frame.video] += 1
    val_keys = {frame.key for frame in frames if is_val_by_original[_get_original_key(frame)]}
    if not val_keys:
        raise DatasetError('Mini-Data requires videos of more than one frame. Use `split="video"`.')
    return val_keys


def _read_split(path: Path, frames: Sequence[Frame], duplicates: Sequence[Duplicate]) -> Split:
    """Read the split.json at `path`, or in the run directory `path`. It may omit only what `make_split` may."""
    if path.is_dir():
        path = path / SPLIT_FILE_NAME
    content = schema.parse(SplitFile, read_json(path), str(path))
    listed_keys = Counter([*content.train, *content.val, *content.test])
    dataset_keys = Counter(frame.key for frame in frames)
    has_validation = SplitMethod.from_description(content.method) is not SplitMethod.ALL
    excluded_keys = set() if has_validation else _find_test_duplicates(frames, duplicates)
    required_keys = Counter(frame.key for frame in frames if not (frame.is_prediction or frame.key in excluded_keys))
    mismatches = {
        "omits": required_keys - listed_keys,
        "lists twice, or the dataset lacks,": listed_keys - dataset_keys,
    }
    for cause, keys in mismatches.items():
        if keys:
            raise DatasetError(
                f"{path} {cause} {format_count(len(keys), 'frame')}, such as {next(iter(keys))}. "
                "List each frame once, or remove `split=` to make a new split."
            )
    if content.val and not has_validation:
        raise DatasetError(f"{path} lists frames under `val`, but its `method` has no validation. Remove `method`.")
    if not (content.train and (content.val or not has_validation)):
        raise DatasetError(f"{path} must list frames under both `train` and `val`. Add frames to the empty one.")
    return Split.from_json(vars(content), frames)


def add_predictions(split: Split, frames: Sequence[Frame]) -> Split:
    """Add the unedited predictions to the training set, except those of a held-out video or patient."""
    val_frames = [frame for frame in split.val if not frame.is_prediction]
    test_frames = [frame for frame in split.test if not frame.is_prediction]
    if split.val and not val_frames:
        raise DatasetError("Every validation mask is an unedited prediction. Correct some, or use another split.")
    held_out_splits = ("val", "test") if split.val else ("test",)
    held_out_frames = test_frames if split.kind.is_frame_level else val_frames + test_frames
    held_out_videos = {frame.video for frame in held_out_frames} - {None}
    held_out_patients = {frame.patient for frame in held_out_frames} - {None}
    if split.kind is SplitMethod.VIDEO:
        held_out_patients.clear()
    train_keys = {frame.key for frame in split.train}
    for frame in frames:
        is_held_out = (
            frame.split in held_out_splits or frame.video in held_out_videos or frame.patient in held_out_patients
        )
        if frame.is_prediction and not is_held_out:
            train_keys.add(frame.key)
    train_frames = [frame for frame in frames if frame.key in train_keys]
    return replace(split, train=train_frames, val=val_frames, test=test_frames)
