"""Combines resolved datasets into one `Dataset`, whose frame keys start with the name of their dataset."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from surgzoo.checkpoint.licenses import combine_licenses
from surgzoo.data.dataset import Dataset, DatasetPart, Duplicate, Frame, Inspection, Listing
from surgzoo.data.fingerprint import compute_fingerprint
from surgzoo.data.manifest import format_alternatives
from surgzoo.data.masks import MaskStatistics
from surgzoo.data.union.classes import combine_classes, has_class_list
from surgzoo.data.union.videos import link_videos
from surgzoo.data.video_merging import find_duplicates, merge_videos
from surgzoo.errors import DatasetError
from surgzoo.imaging.io import BitDepth
from surgzoo.utils.text import format_count


def combine_datasets(datasets: Mapping[str, Dataset]) -> Dataset:
    """Return the union of `datasets`, by name, to each of which its own class mapping has been applied."""
    _check_distinct(datasets)
    classes = combine_classes(datasets)
    listing = _combine_listings({name: dataset.listing for name, dataset in datasets.items()})
    table = replace(classes.table, task=listing.task)
    if any(map(has_class_list, datasets.values())):
        listing.classes = table.classes

    parts = []
    frames = []
    duplicates = []
    pixel_counts: dict[str, np.ndarray] = {}
    inspections: dict[str, Inspection] = {}
    mask_statistics: dict[str, MaskStatistics] = {}
    for part_index, (name, dataset) in enumerate(datasets.items()):
        remapped = dataset.remap_classes(table, classes.class_ids[name], classes.unknown_ids[name])
        parts.append(DatasetPart(name, dataset.listing, remapped.decoding))
        frames += [_assign_to_part(frame, name, part_index) for frame in dataset.frames]
        for first, second, is_identical in dataset.duplicates:
            pair = _assign_to_part(first, name, part_index), _assign_to_part(second, name, part_index)
            duplicates.append(Duplicate(*pair, is_identical))
        pixel_counts |= _prefix_keys(remapped.pixel_counts, name)
        inspections |= _prefix_keys(dataset.inspections, name)
        mask_statistics |= _prefix_keys(dataset.mask_statistics, name)

    frames = link_videos(frames, parts)
    cross_duplicates = [
        duplicate
        for duplicate in find_duplicates(listing, frames, inspections)
        if duplicate.first.part_index != duplicate.second.part_index
    ]
    union = Dataset(
        listing=listing,
        frames=merge_videos(frames, cross_duplicates),
        table=table,
        decoding=replace(parts[0].decoding, id_by_code=table.ids, background_codes=(), unknown_ids=()),
        bit_depth=_combine_bit_depths(datasets),
        pixel_counts=pixel_counts,
        inspections=inspections,
        mask_statistics=mask_statistics,
        duplicates=duplicates + cross_duplicates,
        notes=[],
        parts=tuple(parts),
    )
    return replace(union, notes=[*_describe_parts(union, datasets), *_describe_overlap(union, cross_duplicates)])


def _check_distinct(datasets: Mapping[str, Dataset]) -> None:
    name_by_fingerprint: dict[str, str] = {}
    for name, dataset in datasets.items():
        first_name = name_by_fingerprint.setdefault(compute_fingerprint(dataset), name)
        if first_name != name:
            raise DatasetError(f"`data=` has the dataset {first_name} twice: {name} is identical. Remove one.")


def _assign_to_part(frame: Frame, name: str, part_index: int) -> Frame:
    return replace(frame, key=f"{name}/{frame.key}", local_path=frame.local_path or frame.key, part_index=part_index)


def _prefix_keys[T](values: Mapping[str, T], name: str) -> dict[str, T]:
    return {f"{name}/{key}": value for key, value in values.items()}


def _combine_listings(listing_by_name: Mapping[str, Listing]) -> Listing:
    listings = list(listing_by_name.values())
    tasks = {listing.task for listing in listings} - {None}
    licenses = [listing.license for listing in listings]
    union = Listing(
        drawn=all(listing.drawn for listing in listings),
        public=all(listing.public for listing in listings),
        license=combine_licenses(licenses) if any(licenses) else None,
        credit="; ".join(dict.fromkeys(listing.credit for listing in listings if listing.credit)) or None,
        synthetic=any(listing.synthetic for listing in listings),
        root=(listings[0].root or Path(os.sep)) / " + ".join(listing_by_name),  # only identifies the cache files
        format=" + ".join(listing.format for listing in listings),
        task=tasks.pop() if len(tasks) == 1 else None,
        tasks=tuple(dict.fromkeys(task for listing in listings for task in listing.tasks)),
        shared_videos="allow" if all(listing.shared_videos == "allow" for listing in listings) else None,
        near_duplicates=all(listing.near_duplicates for listing in listings),
    )
    if any(listing.name for listing in listings):  # a directory's name is private, and must not reach the card
        union.name = " + ".join(dict.fromkeys(listing.name or "unnamed" for listing in listings))
    for listing in listings:
        union.include(listing)
        union.origins |= listing.origins
    return union


def _combine_bit_depths(datasets: Mapping[str, Dataset]) -> BitDepth | None:
    """Return the depth that all 16-bit frames share, if any. Raise if a smaller one is only inferred."""
    depths = {name: dataset.bit_depth for name, dataset in datasets.items() if dataset.bit_depth}
    max_depth = max(depths.values(), default=0)
    for name, depth in depths.items():
        if depth < max_depth and not datasets[name].listing.bit_depth:
            alternatives = {
                f"bit_depth: {max_depth}": "dark frames with the bit depth of the other dataset",
                f"bit_depth: {depth}": "frames with a different bit depth",
            }
            raise DatasetError(
                f"The frames of {name} fit in {depth} bits, but another dataset has {max_depth}-bit frames. "
                f"Add one line to the dataset.yaml of {name}:{format_alternatives(alternatives)}"
            )
    distinct_depths = set(depths.values())
    return distinct_depths.pop() if len(distinct_depths) == 1 else None


def _describe_parts(union: Dataset, datasets: Mapping[str, Dataset]) -> Iterator[str]:
    for part in union.parts:
        dataset = datasets[part.name]
        properties = [format_count(len(dataset.frames), "frame")]
        if part.listing.license:
            properties.append(f"license {part.listing.license}")
        if not has_class_list(dataset):
            properties.append("classes matched by mask value")
        if unknown_names := [union.table.names[class_id] for class_id in part.decoding.unknown_ids]:
            properties.append(f"not labeled, and so neither background nor scored there: {', '.join(unknown_names)}")
        yield f"{part.name}: {'; '.join(properties)}."
        yield from (f"{part.name}: {note}" for note in dataset.notes)


def _describe_overlap(union: Dataset, duplicates: Sequence[Duplicate]) -> Iterator[str]:
    first_frames: dict[str, Frame] = {}
    repeated_frames = []
    for frame in union.frames:
        if frame.digest:
            first_frame = first_frames.setdefault(union.inspections[frame.key].pixel_digest, frame)
            if first_frame.part_index != frame.part_index:
                repeated_frames.append(frame)
    if repeated_frames:
        yield (
            f"Labeled in several datasets, and used with each mask: {format_count(len(repeated_frames), 'frame')}, "
            f"such as {repeated_frames[0].key}. If one mask corrects another, remove the older frame."
        )
    if merges := [duplicate for duplicate in duplicates if duplicate.first.video != duplicate.second.video]:
        yield (
            f"Merged {format_count(len(merges), 'pair')} of videos of different datasets to prevent data leakage; "
            f"for example, {merges[0].first.key} and {merges[0].second.key} are duplicates."
        )
