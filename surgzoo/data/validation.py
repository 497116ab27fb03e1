"""The dataset validation that `data check` reports and that `train` must pass."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from surgzoo.data.class_mapping import ClassMapping
from surgzoo.data.containers.origins import restore_paths
from surgzoo.data.dataset import Dataset, Frame, Listing
from surgzoo.data.leakage import Leak, find_leaks, find_leaks_between_parts
from surgzoo.data.resolution import NO_HINTS, ResolutionHints, resolve_dataset
from surgzoo.data.sources import DataSources
from surgzoo.data.split_growth import read_grown_split
from surgzoo.data.splits import (
    SPLIT_NAMES,
    Split,
    SplitMethod,
    SplitOptions,
    find_unused_options,
    is_saved_split,
    make_split,
)
from surgzoo.data.union.splitting import split_union
from surgzoo.errors import SurgzooError, format_unused_setting, get_problems


@dataclass(frozen=True, kw_only=True)
class DataOptions(ClassMapping, SplitOptions):
    """The training settings that determine the classes and the split."""

    task: str | None = None


@dataclass
class ValidationResult:
    """The outcome of `validate_dataset`. A field is None if a problem prevented computing it."""

    dataset: Dataset | None = None  # the readable frames
    unmapped_dataset: Dataset | None = None  # the same frames, before any class mapping
    split: Split | None = None
    problems: list[str] = field(default_factory=list)  # each one prevents training
    warnings: list[str] = field(default_factory=list)
    split_error: str = ""  # why `split` is None, even if that is only a warning

    @property
    def frames_by_split(self) -> dict[str, list[Frame]]:
        """The frames of each non-empty set in `split`, or else in the dataset's predefined split."""
        if self.split:
            return self.split.frames_by_split
        frames = self.dataset.frames if self.dataset else []
        frames_by_split = {name: [frame for frame in frames if frame.split == name] for name in SPLIT_NAMES}
        return {name: split_frames for name, split_frames in frames_by_split.items() if split_frames}


def validate_dataset(
    data: DataSources, options: DataOptions, *, hints: ResolutionHints = NO_HINTS, allows_unused: bool = False
) -> ValidationResult:
    """Resolve and split a dataset, continuing past errors where possible so that all problems are reported at once.

    With `allows_unused`, a split option that has no effect is not a problem.
    """
    result = ValidationResult()
    try:
        result.unmapped_dataset, result.problems = resolve_dataset(data, options.task, hints)
        if not result.unmapped_dataset:
            return result
        result.dataset = result.unmapped_dataset  # still reported if a class mapping is invalid
        dataset = result.unmapped_dataset.apply_class_mapping(
            result.unmapped_dataset.listing.choice
        ).apply_class_mapping(options)
        result.dataset = dataset
    except SurgzooError as error:
        result.problems += get_problems(error)
        return result
    if hints.is_resuming:
        return result

    _add_split(result, dataset, options)
    if result.split and not allows_unused:
        for key, cause in find_unused_options(options, result.split).items():
            result.problems.append(format_unused_setting(key, getattr(options, key), cause))
    _check_split(result, dataset)
    return result


def validate_split(dataset: Dataset, split: Split) -> ValidationResult:
    """Return the problems and the warnings of another split of a valid dataset."""
    result = ValidationResult(dataset, split=split)
    _check_split(result, dataset)
    return result


def _check_split(result: ValidationResult, dataset: Dataset) -> None:
    """Add the data leakage and the missing classes of `result.frames_by_split` to `result`."""
    frames_by_split = result.frames_by_split
    for leak, listing in _find_all_leaks(dataset, frames_by_split):
        if leak.is_certain and not _is_leak_allowed(leak, listing, result.split):
            result.problems.append(f"{leak.description} {leak.fix}")
        else:
            result.warnings.append(f"{leak.description} Scores will include this caveat.")
    result.problems += _check_training_classes(dataset, frames_by_split)
    result.warnings += _describe_missing_classes(dataset, frames_by_split)
    result.problems = restore_paths(result.problems, dataset.listing.origins)
    result.warnings = restore_paths(result.warnings, dataset.listing.origins)


def _add_split(result: ValidationResult, dataset: Dataset, options: DataOptions) -> None:
    """Set `result.split`, or record why the dataset cannot be split."""
    listing = dataset.listing
    try:
        result.split = _split_dataset(dataset, options)
    except SurgzooError as error:
        result.split_error = str(error)
        if len(dataset.frames) != len(listing.frames) or listing.problems or listing.split_problems:
            return  # the error may be only a consequence of those problems
        # A subset of a public dataset is valid even if it is too small to train on.
        has_default_options = all(getattr(options, option.name) == option.default for option in fields(SplitOptions))
        messages = result.warnings if listing.public and has_default_options else result.problems
        messages.append(result.split_error)


def _split_dataset(dataset: Dataset, options: SplitOptions) -> Split:
    if is_saved_split(options.split):
        if grown_split := read_grown_split(dataset, Path(options.split).expanduser()):
            return grown_split
    elif dataset.parts:
        return split_union(dataset, options)
    return make_split(
        dataset.frames, options, dataset.pixel_counts, is_public=dataset.listing.public, duplicates=dataset.duplicates
    )


def _find_all_leaks(dataset: Dataset, frames_by_split: dict[str, list[Frame]]) -> Iterator[tuple[Leak, Listing]]:
    """Yield each leak, with the listing that determines whether it is allowed."""
    for part_index, listing in enumerate([part.listing for part in dataset.parts] or [dataset.listing]):
        part_frames = {
            name: [frame for frame in frames if frame.part_index == part_index]
            for name, frames in frames_by_split.items()
        }
        yield from ((leak, listing) for leak in find_leaks(dataset, part_frames))
    if dataset.parts:
        listing = replace(dataset.listing, public=False)  # the user chose the combination
        yield from ((leak, listing) for leak in find_leaks_between_parts(dataset, frames_by_split))


def _is_leak_allowed(leak: Leak, listing: Listing, split: Split | None) -> bool:
    """Return whether `leak` is only a warning, because the user cannot repair it or has explicitly accepted it."""
    if listing.public or listing.shared_videos == "allow":
        return True
    if listing.shared_videos == "distinct" and leak.kind != "frame":
        return True
    if not split or "test" in leak.splits:
        return False
    # Selecting a split method accepts what that method shares between training and validation.
    return split.kind.is_frame_level or (split.kind is SplitMethod.VIDEO and leak.kind == "patient")


def _check_training_classes(dataset: Dataset, frames_by_split: dict[str, list[Frame]]) -> Iterator[str]:
    """Yield a problem if the training masks contain fewer than two classes."""
    pixel_counts = dataset.count_pixels(frames_by_split.get("train", dataset.frames)).sum(0)
    present_names = [name for class_id, name in enumerate(dataset.table.names) if pixel_counts[class_id]]
    if len(present_names) < 2:
        content = repr(present_names[0]) if present_names else "ignored pixels"
        yield (
            f"The training masks contain only {content}, so there is nothing to learn; expected at least two classes. "
            "Correct `classes` and `ignore` in dataset.yaml, or use another split."
        )


def _describe_missing_classes(dataset: Dataset, frames_by_split: dict[str, list[Frame]]) -> Iterator[str]:
    """Yield a warning for each combination of splits from which a class is missing."""
    pixel_counts = {split: dataset.count_pixels(frames).sum(0) for split, frames in frames_by_split.items()}
    class_names_by_splits = defaultdict[tuple[str, ...], list[str]](list)
    for class_id, name in enumerate(dataset.table.names):
        splits = tuple(split for split, counts in pixel_counts.items() if not counts[class_id])
        if splits:
            class_names_by_splits[splits].append(name)
    for splits, names in class_names_by_splits.items():
        consequence = "learned" if "train" in splits else "scored there"
        yield f"Missing from {' and '.join(splits)}, and so cannot be {consequence}: {', '.join(names)}."
