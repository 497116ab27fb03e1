"""The manifest, `dataset.yaml`: the metadata that cannot be inferred from a dataset's files."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from surgzoo import schema
from surgzoo.classes import Class, Color, MaskValue, is_generated_name, normalize_class_name
from surgzoo.data.class_mapping import ClassMapping, ClassNames
from surgzoo.data.dataset import Frame, Listing, SharedVideos
from surgzoo.data.patterns import compile_pattern, match_frames
from surgzoo.errors import ConfigError
from surgzoo.hub.datasets import is_dataset_address
from surgzoo.imaging.io import BitDepth
from surgzoo.schema import to_list
from surgzoo.utils.text import format_count

MANIFEST_NAMES = ("dataset.yaml", "dataset.yml")
PATH_KEYS = ("path", "images", "masks", "split_lists")
NO_SPLIT_LISTS = "none"  # the value of `split_lists` that disables them


@dataclass(frozen=True)
class ClassEntry:
    """An item of `classes` in dataset.yaml."""

    name: str
    value: MaskValue | list[MaskValue] | None = None
    color: str | Color | list[str | Color] | None = None
    group: str | None = None

    def to_class(self) -> Class:
        colors = [_parse_color(color) for color in to_list(self.color)]
        labels = (*to_list(self.value), *colors)
        display_color = colors[0] if colors else None
        return Class(self.name, labels, display_color, self.group)


@dataclass(frozen=True)
class Manifest:
    """The keys of dataset.yaml, which docs/data.md describes."""

    classes: list[str | ClassEntry] | None = None
    ignore: MaskValue | str | list[MaskValue | str | Color] | None = None  # mask values, colors and class names
    keep: ClassNames | None = None
    merge: dict[str, ClassNames] | None = None
    on_top: ClassNames | None = None
    task: str | None = None
    format: str | None = None
    path: str | None = None
    video: str | None = None
    patient: str | None = None
    images: str | None = None
    masks: str | None = None
    split_lists: str | None = None
    config: str | None = None
    columns: dict[Literal["image", "mask", "video", "patient"], str] | None = None
    shared_videos: SharedVideos | None = None
    near_duplicates: bool = True
    bit_depth: BitDepth | None = None
    snap: bool = False
    skip_unlabelled: bool = False
    name: str | None = None
    license: str | None = None
    credit: str | None = None

    def __post_init__(self) -> None:
        for key, pattern in self._get_patterns().items():
            compile_pattern(key, pattern)

    def apply(self, listing: Listing) -> Listing:
        """Return a copy of `listing` in which this manifest's keys override the reader's values."""
        frames, pattern_problems = self._apply_patterns(listing.frames)
        if self.shared_videos == "distinct":
            frames = [_prefix_ids_with_split(frame) for frame in frames]

        problems = listing.problems + pattern_problems
        notes = list(listing.notes)
        if self.skip_unlabelled and listing.unlabelled:  # otherwise, `diagnose_pairing` reports them
            skipped_frames = format_count(len(listing.unlabelled), "unlabelled frame")
            notes.append(f"Skipped {skipped_frames}, because dataset.yaml sets `skip_unlabelled`.")

        ignored_names, ignored_labels = self._parse_ignore()
        has_class_values = any(
            isinstance(entry, ClassEntry) and entry.value is not None for entry in self.classes or ()
        )
        if listing.drawn and (ignored_labels or has_class_values):
            raise ConfigError(
                "This dataset's annotations identify classes by name. "
                "In `classes` and `ignore` in dataset.yaml, give names, not values."
            )
        class_mapping = ClassMapping(keep=self.keep, merge=self.merge, ignore=ignored_names)
        if listing.refines_directories and not self._fits_classes(listing.classes or ()):
            listing = replace(listing, classes=None)
        if self.classes or class_mapping.is_active:  # a model must not drop classes that the manifest refers to
            listing = replace(listing, refines_directories=False)
        values: dict[str, Any] = {
            "classes": self._resolve_classes(listing),
            "ignore": tuple(ignored_labels) if ignored_labels or self.ignore == [] else None,
            "snap": self.snap or None,
            "name": self.name,
            "license": self.license,
            "credit": self.credit,
            "bit_depth": self.bit_depth,
            "shared_videos": self.shared_videos,
            "near_duplicates": self.near_duplicates,
        }
        overrides = {key: value for key, value in values.items() if value is not None}
        return replace(listing, frames=frames, problems=problems, notes=notes, choice=class_mapping, **overrides)

    def _fits_classes(self, reader_classes: tuple[Class, ...]) -> bool:
        """Return False if this manifest describes the classes that the masks imply, rather than `reader_classes`."""
        if self.classes and len(self.classes) != len(reader_classes):
            return False
        ignored_names, ignored_labels = self._parse_ignore()
        if any(label in ignored_labels for entry in reader_classes for label in entry.labels):
            return False
        merged_names = [name for names in (self.merge or {}).values() for name in to_list(names)]
        selected_names = {*to_list(self.keep), *merged_names, *ignored_names} - set(self.merge or ())
        return not any(map(is_generated_name, selected_names - {entry.name for entry in reader_classes}))

    def _get_patterns(self) -> dict[str, str]:
        patterns = {"video": self.video, "patient": self.patient}
        return {key: pattern for key, pattern in patterns.items() if pattern is not None}

    def _apply_patterns(self, frames: list[Frame]) -> tuple[list[Frame], list[str]]:
        """Return the frames with the ids that `video` and `patient` match, and a problem for each mismatch."""
        frames = list(frames)
        problems = []
        for key, pattern in self._get_patterns().items():
            for index, matched_id in enumerate(match_frames(key, pattern, frames)):
                frame = frames[index]
                if not matched_id:
                    problems.append(
                        f"{frame.key} does not match `{key}: {pattern}` in dataset.yaml. Widen the pattern."
                    )
                elif key == "video":
                    frames[index] = replace(frame, video=matched_id, video_aliases=())
                else:
                    frames[index] = replace(frame, patient=matched_id)
        return frames, problems

    def _parse_ignore(self) -> tuple[list[str], list[int | Color]]:
        """Partition `ignore` into class names and labels (mask values and colors)."""
        names: list[str] = []
        labels: list[int | Color] = []
        for item in to_list(self.ignore):
            if isinstance(item, int):
                labels.append(item)
            elif isinstance(item, str) and not item.startswith("#"):
                names.append(item)
            else:
                labels.append(_parse_color(item))
        return names, labels

    def _resolve_classes(self, listing: Listing) -> tuple[Class, ...] | None:
        """Return the classes that override the reader's, or None to keep those."""
        if not self.classes:
            return None
        classes = tuple(Class(entry) if isinstance(entry, str) else entry.to_class() for entry in self.classes)
        if not listing.drawn and any(entry.labels for entry in classes):
            for entry in classes:
                if not entry.labels:
                    raise ConfigError(
                        f"In dataset.yaml, the class {entry.name!r} needs a `value` or a `color`, like the others."
                    )
            return classes
        if not listing.classes:
            return classes
        return _match_reader_classes(classes, listing.classes, allow_renaming=not listing.drawn)


def parse_manifest(content: dict[str, Any], path: Path) -> Manifest:
    """Parse the `content` of the dataset.yaml at `path`. Its paths may contain backslashes and `~`."""
    manifest = schema.parse(Manifest, content, str(path))
    normalized_paths: dict[str, Any] = {}
    for key in PATH_KEYS:
        value = getattr(manifest, key)
        if value and not is_dataset_address(value):
            normalized_paths[key] = str(Path(value.replace("\\", "/")).expanduser())
    return replace(manifest, **normalized_paths)


def format_alternatives(alternatives: dict[str, str]) -> str:
    """Format the end of an error message: each dataset.yaml line that would resolve it, with its meaning."""
    return "".join(f"\n      {line}  # {meaning}" for line, meaning in alternatives.items())


def _match_reader_classes(
    classes: tuple[Class, ...], reader_classes: tuple[Class, ...], *, allow_renaming: bool
) -> tuple[Class, ...]:
    """Reorder `reader_classes` by the names in `classes`, or rename them if no name changes its index."""
    class_by_name = {normalize_class_name(entry.name): entry for entry in reader_classes}
    class_by_name |= {entry.name: entry for entry in reader_classes}
    matches = [
        class_by_name.get(entry.name) or class_by_name.get(normalize_class_name(entry.name)) for entry in classes
    ]
    has_same_count = len(classes) == len(reader_classes)
    keeps_order = all(match in (entry, None) for match, entry in zip(matches, reader_classes, strict=False))
    if allow_renaming and has_same_count and keeps_order:
        matches = list(reader_classes)
    if not has_same_count or set(matches) != set(reader_classes):
        names = ", ".join(entry.name for entry in reader_classes)
        raise ConfigError(
            f"`classes` in dataset.yaml must name each of the dataset's classes once: {names}. "
            "To change them, use `keep`, `merge` and `ignore`."
        )
    return tuple(
        replace(match, name=entry.name, color=entry.color or match.color, group=entry.group or match.group)
        for match, entry in zip(filter(None, matches), classes, strict=True)
    )


def _prefix_ids_with_split(frame: Frame) -> Frame:
    if not frame.split:
        return frame
    video = frame.video and f"{frame.split}/{frame.video}"
    patient = frame.patient and f"{frame.split}/{frame.patient}"
    return replace(frame, video=video, patient=patient, video_aliases=())


def _parse_color(color: str | Color) -> Color:
    if not isinstance(color, str):
        return color
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", color):
        raise ConfigError(
            f"Invalid color {color!r} in dataset.yaml. Expected [red, green, blue], each 0 to 255, "
            "or '#rrggbb' in quotes."
        )
    red, green, blue = bytes.fromhex(color[1:])
    return red, green, blue
