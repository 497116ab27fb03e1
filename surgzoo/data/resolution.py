"""Resolves a `Listing` into a `Dataset`, in the same way for `data check`, `train`, `evaluate` and `study`.

Each frame's video and predefined split, the class table and the bit depth are determined for the whole dataset at once.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgzoo.classes import IGNORE_INDEX, ClassTable, is_generated_name
from surgzoo.data.bit_depth import resolve_bit_depth
from surgzoo.data.containers.origins import restore_paths
from surgzoo.data.dataset import Dataset, Frame, Listing
from surgzoo.data.discovery import discover_dataset
from surgzoo.data.inspection import InspectedFrame, inspect_frames
from surgzoo.data.label_resolution import ResolvedLabels, resolve_labels
from surgzoo.data.masks import MaskStatistics
from surgzoo.data.sources import DataSources, format_sources, list_sources, name_sources
from surgzoo.data.union.combination import combine_datasets
from surgzoo.data.video_merging import find_duplicates, merge_videos
from surgzoo.errors import InvalidDatasetError, SurgzooError, create_unknown_name_error, get_problems
from surgzoo.imaging.io import BitDepth
from surgzoo.utils.files import PathLike
from surgzoo.utils.text import format_count


@dataclass(frozen=True)
class ResolutionHints:
    """What a trained model or a resumed run has stored about its dataset."""

    table: ClassTable | None = None  # decodes masks that have no class names and are otherwise ambiguous
    bit_depth: BitDepth | None = None
    is_resuming: bool = False  # the run already has its split
    resumed_table: ClassTable | None = None  # unlike `table`, it decodes no mask
    ignores_255: bool = False  # the resumed run treated the mask value 255 as ignored


NO_HINTS = ResolutionHints()


def open_dataset(data: DataSources, *, task: str | None = None) -> Dataset:
    """Open a dataset and validate every frame and mask. Unlike `check_data`, this makes no train/validation split.

    Args:
        data: A directory, an archive, a Parquet file, a `dataset.yaml`, `hf://datasets/ORG/NAME` or "phantom". A list
            of these is opened as one dataset, whose classes are matched by name.
        task: The task to read, for a dataset that has several. None uses `dataset.yaml` or the reader's default.

    Returns:
        The dataset, with `keep`, `merge` and `ignore` from its `dataset.yaml` applied.

    Raises:
        ConfigError: `task` or `dataset.yaml` is invalid.
        DatasetError: The dataset does not exist, or its layout is not recognized.
        SurgzooError: Frames or masks are invalid. The error's `problems` attribute lists all of them.
    """
    dataset, problems = resolve_dataset(data, task)
    dataset = raise_if_invalid(data, dataset, problems)
    return dataset.apply_class_mapping(dataset.listing.choice)


def raise_if_invalid(data: DataSources, dataset: Dataset | None, problems: Sequence[str]) -> Dataset:
    """Return `dataset`, or raise one error that lists all `problems`."""
    if problems or not dataset:
        raise InvalidDatasetError(f"{format_sources(data)} has {format_count(len(problems), 'problem')}:", problems)
    return dataset


def resolve_dataset(
    data: DataSources, task: str | None, hints: ResolutionHints = NO_HINTS
) -> tuple[Dataset | None, list[str]]:
    """Return the dataset of the readable frames, before any class mapping, and all problems."""
    sources = list_sources(data)
    default_task = hints.table.task if hints.table else None
    if len(sources) == 1:
        return _resolve_with_origins(discover_dataset(sources[0], task, default_task), hints)

    hints = replace(hints, resumed_table=None, ignores_255=False)  # they describe the union, and no single dataset
    datasets = {}
    problems = []
    for name, listing in zip(name_sources(sources), _discover_listings(sources, task, default_task), strict=True):
        dataset, dataset_problems = _resolve_with_origins(listing, hints)
        problems += dataset_problems
        if dataset:
            datasets[name] = dataset.apply_class_mapping(dataset.listing.choice)
    if len(datasets) < len(sources):
        return None, problems
    try:
        return combine_datasets(datasets), problems
    except SurgzooError as error:
        return None, problems + get_problems(error)


def _discover_listings(sources: Sequence[PathLike], task: str | None, default_task: str | None) -> list[Listing]:
    """List several datasets. `task` applies to those that have it, of which there must be one."""
    listings = []
    for source in sources:
        listing = discover_dataset(source, None, task or default_task)
        is_overridden = task in listing.tasks and task != listing.task  # dataset.yaml names another task
        listings.append(discover_dataset(source, task) if is_overridden else listing)
    if task and all(listing.task != task for listing in listings):
        raise create_unknown_name_error("task", task, {name for listing in listings for name in listing.tasks})
    return listings


def _resolve_with_origins(listing: Listing, hints: ResolutionHints) -> tuple[Dataset | None, list[str]]:
    """Resolve `listing`, with the user's files instead of their cached copies in all messages."""
    dataset, problems = _resolve_listing(listing, hints)
    if dataset:
        dataset = replace(dataset, notes=restore_paths(dataset.notes, listing.origins))
    return dataset, restore_paths(problems, listing.origins)


def _resolve_listing(listing: Listing, hints: ResolutionHints) -> tuple[Dataset | None, list[str]]:
    model_table = hints.table or hints.resumed_table
    if model_table and listing.refines_directories and _has_inferred_classes(model_table, listing):
        listing = replace(listing, classes=None)
    inspected_frames, read_problems = inspect_frames(listing)
    problems = listing.problems + read_problems
    if not hints.is_resuming:
        problems += listing.split_problems
    if not inspected_frames:
        return None, problems or [f"{listing.root} contains no frames with masks. Check that it is the dataset."]

    mask_statistics = {item.frame.key: item.mask_statistics for item in inspected_frames}
    inspections = {item.frame.key: item.inspection for item in inspected_frames}
    prediction_paths = {item.mask_statistics.path for item in inspected_frames if item.inspection.is_prediction}
    try:
        bit_depth = resolve_bit_depth(inspected_frames, listing.bit_depth, hints.bit_depth)
        labels = resolve_labels(
            list(mask_statistics.values()), listing, prediction_paths, hints.table, hints.ignores_255
        )
    except SurgzooError as error:
        return None, problems + get_problems(error)

    frames = [_complete_frame(item, bit_depth) for item in inspected_frames]
    duplicates = find_duplicates(listing, frames, inspections)
    pixel_counts = _count_class_pixels(mask_statistics.values(), labels)
    dataset = Dataset(
        listing=listing,
        frames=merge_videos(frames, duplicates),
        table=replace(labels.table, task=listing.task),
        decoding=labels.decoding,
        bit_depth=bit_depth,
        pixel_counts=dict(zip(mask_statistics, pixel_counts, strict=True)),
        inspections=inspections,
        mask_statistics=mask_statistics,
        duplicates=duplicates,
        notes=[],
    )
    notes = [*listing.notes, *_describe_adjustments(dataset), *labels.notes]
    return replace(dataset, notes=notes), problems + labels.problems


def _has_inferred_classes(model_table: ClassTable, listing: Listing) -> bool:
    """Return whether a model was trained without the class names of `listing`, so that only mask values match."""
    names = {*model_table.ignored_classes, *(name for entry in model_table.classes for name in entry.sources)}
    return all(map(is_generated_name, names)) and names != {entry.name for entry in listing.classes or ()}


def _complete_frame(item: InspectedFrame, bit_depth: BitDepth | None) -> Frame:
    """Set the fields of a `Frame` that depend on its decoded content."""
    digest = "" if item.inspection.is_blank(bit_depth) else item.inspection.file_digest
    return replace(item.frame, digest=digest, bit_depth=bit_depth, is_prediction=item.inspection.is_prediction)


def _count_class_pixels(masks: Collection[MaskStatistics], labels: ResolvedLabels) -> np.ndarray:
    """Return a row of `Dataset.pixel_counts` per mask. Unknown values, reported elsewhere, count as ignored."""
    class_count = len(labels.table)
    decoding = labels.decoding
    rows = []
    for mask in masks:
        row = [0] * (class_count + 1)
        for code, pixel_count in zip(mask.get_codes(decoding.palette_by_color), mask.pixel_counts, strict=True):
            class_id = decoding.id_by_code.get(code, IGNORE_INDEX)
            row[min(class_id, class_count)] += pixel_count
        rows.append(row)
    return np.array(rows, np.int64)


def _describe_adjustments(dataset: Dataset) -> Iterator[str]:
    """Yield a note for each irregularity that was handled automatically."""
    resized_count = sum(inspection.size != inspection.mask_size for inspection in dataset.inspections.values())
    if resized_count:
        yield f"Masks that differ in size from their frame, and are resized to it: {resized_count:,}."
    if dataset.bit_depth:
        yield f"16-bit frames are read with bit_depth={dataset.bit_depth}."
    prediction_paths = [frame.mask for frame in dataset.frames if frame.is_prediction]
    if prediction_paths:
        yield (
            "Unedited predictions (pseudo-labels), which are never used as ground truth for validation or evaluation: "
            f"{format_count(len(prediction_paths), 'mask')}, such as {prediction_paths[0]}."
        )
    video_merges = [
        duplicate
        for duplicate in dataset.duplicates
        if duplicate.first.video and duplicate.second.video and duplicate.first.video != duplicate.second.video
    ]
    if video_merges:
        yield (
            f"Merged {format_count(len(video_merges), 'pair')} of videos to prevent data leakage; "
            f"for example, {video_merges[0]}."
        )
