"""Selects the reader of the dataset that `data` refers to, and applies its dataset.yaml."""

import logging
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from surgzoo import registry, schema
from surgzoo.data.dataset import DIRECTORY_FORMAT, Listing
from surgzoo.data.diagnosis import diagnose_pairing
from surgzoo.data.directory_reader import has_masks, read_directories
from surgzoo.data.file_index import Tree
from surgzoo.data.location import Location, is_local_dataset, locate_dataset
from surgzoo.data.manifest import (
    MANIFEST_NAMES,
    NO_SPLIT_LISTS,
    PATH_KEYS,
    Manifest,
    format_alternatives,
    parse_manifest,
)
from surgzoo.data.phantom import PHANTOM_NAME, create_phantom_listing
from surgzoo.data.split_lists import LIST_SUFFIXES, apply_split_lists, discover_split_lists, read_split_lists
from surgzoo.data.tool_yaml import ToolYaml, claim_yaml
from surgzoo.data.video_grouping import infer_videos
from surgzoo.errors import ConfigError, DatasetError, create_unknown_name_error
from surgzoo.hub.datasets import is_dataset_address
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.schema import to_list
from surgzoo.utils.files import PathLike, read_yaml
from surgzoo.utils.text import format_count

__all__ = ["discover_dataset", "is_local_dataset"]

log = logging.getLogger(__name__)

_DIRECTORY_KEYS = ("images", "masks")
_METADATA_SUFFIXES = (".xml", ".yaml", ".yml", ".md", ".db", ".ini", *LIST_SUFFIXES)


class _Source(NamedTuple):
    """A dataset's root directory, and the files that describe it."""

    location: Location
    manifest: Manifest
    tool_yaml: ToolYaml | None = None


def discover_dataset(data: PathLike, task: str | None = None, default_task: str | None = None) -> Listing:
    """List a dataset's frames without decoding them.

    `default_task` applies if neither `task` nor dataset.yaml names a task, and only if the dataset supports it.
    """
    if data == PHANTOM_NAME:
        listing = create_phantom_listing()
    else:
        source = _load_source(locate_dataset(data))
        task = task or source.manifest.task
        with source.location.translate_errors():
            listing = _read_dataset(source, task or default_task)
    if task and task != listing.task:
        raise create_unknown_name_error(f"task of {listing.name or data}", task, listing.tasks)
    return listing


def _load_source(location: Location) -> _Source:
    with location.translate_errors():
        yaml_path = _find_manifest(location)
        if not yaml_path:
            return _Source(location, Manifest())
        content = read_yaml(yaml_path)
        tool_yaml = claim_yaml(yaml_path, content)
        manifest = tool_yaml.read_manifest() if tool_yaml else parse_manifest(content, yaml_path)
        root = manifest.path
        if location.is_untrusted:
            _check_paths_are_internal(manifest, yaml_path)
        elif tool_yaml and location.is_yaml and not root:
            # The tool's paths may lead to another copy, so they are not followed if the user has named a directory.
            root = tool_yaml.find_root()
        return _Source(location.follow_manifest(yaml_path, root, manifest.images), manifest, tool_yaml)


def _find_manifest(location: Location) -> Path | None:
    if location.is_yaml:
        return location.path
    candidates = [location.path / name for name in MANIFEST_NAMES if (location.path / name).exists()]
    if len(candidates) > 1:
        raise DatasetError(f"Both {candidates[0]} and {candidates[1]} exist. Remove one, or pass one as the data.")
    return candidates[0] if candidates else None


def _check_paths_are_internal(manifest: Manifest, manifest_path: Path) -> None:
    """Prevent an untrusted manifest from selecting the user's own files."""
    for key in PATH_KEYS:
        path = Path(getattr(manifest, key) or ".")
        if path.anchor or ".." in path.parts or is_dataset_address(getattr(manifest, key)):
            raise ConfigError(
                f"`{key}: {getattr(manifest, key)}` in {manifest_path} leads outside the dataset. "
                "Download or extract the dataset, and correct it."
            )


def _read_dataset(source: _Source, task: str | None) -> Listing:
    location, manifest, tool_yaml = source
    root = location.path
    tree = None
    if root.is_file() and (manifest.masks or manifest.format == DIRECTORY_FORMAT):
        raise ConfigError(f"{root} has columns, not directories. In dataset.yaml, select them with `columns`.")
    if manifest.masks and manifest.format in (None, DIRECTORY_FORMAT):
        # The directories are explicit, so `root` is only the manifest's location and may contain unrelated files.
        listing = _read_directory_format(root, manifest, tree)
    else:
        tree = location.create_tree()
        listing = _read_tree(tree, source, task)
    if tool_yaml:
        listing.notes += tool_yaml.describe_unused_keys()
    location.annotate(listing)
    listing.has_manifest = manifest != Manifest()
    if not listing.public:  # a public dataset's reader knows the videos, or that there are none
        listing.frames = infer_videos(listing.frames)
    _assign_listed_splits(listing, root, tree, manifest)
    if tree and listing.frames:
        listing.notes += _describe_unused_files(tree, listing)
    diagnose_pairing(listing, tree.iterate_files() if tree else (), manifest.skip_unlabelled)
    return manifest.apply(listing)


def _read_tree(tree: Tree, source: _Source, task: str | None) -> Listing:
    """Read `tree` in the format that its YAML file states, or else in the one format that matches it."""
    manifest = source.manifest
    if manifest.format == DIRECTORY_FORMAT:
        return _read_directory_format(tree.root, manifest, tree)
    if manifest.format:
        formats = [DIRECTORY_FORMAT, *registry.list_plugins("dataset")]
        if manifest.format not in formats:
            raise create_unknown_name_error("`format` in dataset.yaml", manifest.format, formats)
        return _read_plugin_format(manifest.format, tree, source, task)
    if source.tool_yaml:
        return _read_plugin_format(source.tool_yaml.format, tree, source, task)

    # Generic export formats have a low priority: a public dataset may use one, and masks beside an export were
    # usually generated from it. A fallback format applies only if nothing else finds frames.
    formats = _find_matching_formats(tree)
    generic_formats = [name for name in formats if _has_flag(name, "generic")]
    specific_formats = [name for name in formats if name not in generic_formats]
    fallback_formats = [name for name in generic_formats if _has_flag(name, "fallback")]
    candidates = specific_formats or [name for name in generic_formats if name not in fallback_formats]
    if not candidates or (not specific_formats and has_masks(tree)):
        listing = _try_directory_format(tree, manifest, is_optional=bool(fallback_formats))
        if listing:
            listing.notes += [
                f"The masks were read; `format: {name}` in dataset.yaml reads the annotation export instead."
                for name in generic_formats
            ]
            return listing
    candidates = candidates or fallback_formats
    if len(candidates) > 1:
        alternatives = {f"format: {name}": "read only the files in this format" for name in candidates}
        raise DatasetError(
            f"{tree.root} can be read as {' or '.join(candidates)}. Pass the directory of a single dataset, "
            f"or add one of these lines to dataset.yaml:{format_alternatives(alternatives)}"
        )
    return _read_plugin_format(candidates[0], tree, source, task)


def _has_flag(format_name: str, flag: str) -> bool:
    return getattr(registry.load("dataset", format_name), flag, False)


def _try_directory_format(tree: Tree, manifest: Manifest, *, is_optional: bool) -> Listing | None:
    """Read images and masks. If that `is_optional`, return None unless there are any."""
    if not is_optional:
        return _read_directory_format(tree.root, manifest, tree)
    try:
        listing = read_directories(tree.root, manifest, tree)
    except DatasetError:
        return None
    if not listing.frames:
        return None
    _check_keys_supported(manifest, DIRECTORY_FORMAT, _DIRECTORY_KEYS)
    return listing


def _find_matching_formats(tree: Tree) -> list[str]:
    names = []
    for name in registry.list_plugins("dataset"):
        try:
            if registry.load("dataset", name).recognises(tree):
                names.append(name)
        except Exception as error:  # a broken plugin must not affect the others
            log.warning("Skipped the dataset plugin %r: %s", name, error)
    return names


def _read_plugin_format(name: str, tree: Tree, source: _Source, task: str | None) -> Listing:
    """Read `tree` with the dataset plugin `name`. A `task` that it does not support is replaced by its default."""
    location, manifest, tool_yaml = source
    reader_class = registry.load("dataset", name)
    _check_keys_supported(manifest, name, schema.get_parameters(reader_class).keys() - {"masks"})
    tasks = tuple(getattr(reader_class, "tasks", ()))
    if task not in tasks:
        task = reader_class.default_task(tree) if hasattr(reader_class, "default_task") else next(iter(tasks), None)
    injected_kwargs: dict[str, Any] = {
        "task": task,
        "images": tree.root / manifest.images if manifest.images else None,
        "on_top": to_list(manifest.on_top),
        "config": manifest.config,
        "columns": manifest.columns or {},
        "is_untrusted": location.is_untrusted,
        "yaml_file": tool_yaml and tool_yaml.path,
    }
    reader = registry.build("dataset", name, injected_kwargs)
    return replace(reader.read(tree), format=name, task=task, tasks=tasks)


def _read_directory_format(root: Path, manifest: Manifest, tree: Tree | None) -> Listing:
    _check_keys_supported(manifest, DIRECTORY_FORMAT, _DIRECTORY_KEYS)
    return read_directories(root, manifest, tree)


def _check_keys_supported(manifest: Manifest, format_name: str, supported_keys: Collection[str]) -> None:
    for key in ("images", "masks", "on_top", "config", "columns"):
        if getattr(manifest, key) and key not in supported_keys:
            raise ConfigError(f"`{key}` in dataset.yaml has no effect on the format {format_name!r}. Remove it.")


def _assign_listed_splits(listing: Listing, root: Path, tree: Tree | None, manifest: Manifest) -> None:
    """Apply the manifest's `split_lists`, or else discovered lists, unless a reader plugin has defined the split."""
    if manifest.split_lists == NO_SPLIT_LISTS:
        return
    uses_directories = listing.format == DIRECTORY_FORMAT or listing.refines_directories
    if manifest.split_lists:
        directory = root / manifest.split_lists
        split_lists = read_split_lists(listing, directory)
        if not split_lists:
            raise ConfigError(
                f"`split_lists` in dataset.yaml is {directory}, which contains no split list such as val.txt. "
                "Correct the path."
            )
        listing.frames = [replace(frame, split=None) for frame in listing.frames]
        listing.split_problems = []
        apply_split_lists(listing, split_lists)
    elif uses_directories or not (listing.public or any(frame.split for frame in listing.frames)):
        apply_split_lists(listing, discover_split_lists(listing, root, tree))


def _describe_unused_files(tree: Tree, listing: Listing) -> Iterator[str]:
    """Yield notes, so that no reader silently skips a directory of images or a file among the frames."""
    used_paths = list(listing.unlabelled)
    for frame in listing.frames:
        used_paths += (frame.image, frame.mask)
        if frame.painter:
            used_paths += [source for source in frame.sources if isinstance(source, Path)]
    parent_names = {str(path).rpartition(os.sep)[0] for path in used_paths}  # much faster than `Path.parent`
    used_directories = set(map(Path, parent_names))

    image_counts = {path: len(tree.list_images(path)) for path in tree.files if path not in used_directories}
    directory_count = sum(count > 0 for count in image_counts.values())
    if directory_count:
        images = format_count(sum(image_counts.values()), "image")
        directories = "1 other directory" if directory_count == 1 else f"{directory_count:,} other directories"
        largest_directory = max(image_counts, key=image_counts.__getitem__)
        yield f"Not used: {images} in {directories}, such as {largest_directory}."

    known_suffixes = (*IMAGE_SUFFIXES, *_METADATA_SUFFIXES)
    unsupported_files = [
        directory / name
        for directory in sorted((used_directories & tree.files.keys()) - {tree.root})
        for name in tree.files[directory]
        if not name.lower().endswith(known_suffixes)
    ]
    if unsupported_files:
        files = format_count(len(unsupported_files), "file")
        yield f"Not used: {files} in an unsupported format, such as {unsupported_files[0]}."
