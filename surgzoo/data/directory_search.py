"""Finds the image and mask directories of the built-in reader."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from surgzoo.data.directory_names import (
    IMAGE_DIRECTORY_NAMES,
    MASK_DIRECTORY_NAMES,
    Role,
    classify_directory,
    is_derived_directory,
)
from surgzoo.data.file_index import Tree
from surgzoo.data.manifest import Manifest, format_alternatives
from surgzoo.data.pairing import MASK_AFFIX, FileGroup, get_stem, list_file_group
from surgzoo.data.split_directories import SPLIT_BY_NAME, parse_split_name
from surgzoo.errors import DatasetError
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.utils.files import is_visible

MAX_SEARCH_DEPTH = 4


class DirectoryPair(NamedTuple):
    """The image directory and the mask directory in one parent directory. Either may be missing."""

    parent: Path
    images: Path | None
    masks: Path | None
    split: str | None = None  # from their own names, as in `train_images` and `train_masks`

    @property
    def is_complete(self) -> bool:
        return bool(self.images and self.masks)


type PairFinder = Callable[[Path, Manifest], list[DirectoryPair]]


def find_layout(root: Path, manifest: Manifest) -> list[DirectoryPair]:
    """Return the pairs of the first rule that finds masks, so that a later rule never changes an earlier one's."""
    pairs = list(_search_pairs(root, manifest, find_standard_pairs))
    if any(pair.images and pair.masks and contains_images(pair.masks) for pair in pairs):
        return pairs
    directory = next((pair.images for pair in pairs if pair.parent == root), None) or root
    if not manifest.masks and _is_mixed_directory(directory):
        return [DirectoryPair(root, directory, directory)]
    for find_pairs in (_find_keyword_pairs, _find_unnamed_pairs):
        other_pairs = list(_search_pairs(root, manifest, find_pairs))
        if any(pair.is_complete for pair in other_pairs):
            return other_pairs
        pairs = pairs or other_pairs
    return pairs


def list_groups(pairs: Sequence[DirectoryPair], manifest: Manifest, tree: Tree | None) -> list[FileGroup]:
    """List the files of each complete pair."""
    _, image_pattern = split_pattern(manifest.images or "")
    _, mask_pattern = split_pattern(manifest.masks or "")
    return [
        list_file_group(pair.images, pair.masks, tree, image_pattern, mask_pattern)
        for pair in pairs
        if pair.images and pair.masks
    ]


def _search_pairs(
    parent: Path, manifest: Manifest, find_pairs: PairFinder, max_depth: int = MAX_SEARCH_DEPTH
) -> Iterator[DirectoryPair]:
    """Yield the pairs in and below `parent`, and an empty pair for each split directory that has none."""
    pairs = find_pairs(parent, manifest)
    nested_pairs: list[DirectoryPair] = []
    if max_depth and not any(pair.is_complete for pair in pairs):
        paired_directories = {directory for pair in pairs for directory in (pair.images, pair.masks)}
        for directory in list_subdirectories(parent):
            # A keyword may also be in the name of a whole dataset, such as `polyp_segmentation`.
            if directory not in paired_directories or find_pairs is not find_standard_pairs:
                nested_pairs += _search_pairs(directory, manifest, find_pairs, max_depth - 1)
    if parent.name.lower() in SPLIT_BY_NAME and not (pairs or nested_pairs):
        yield DirectoryPair(parent, None, None)
    yield from pairs
    yield from nested_pairs


def find_standard_pairs(parent: Path, manifest: Manifest) -> list[DirectoryPair]:
    """Return the pair of subdirectories that have the names in dataset.yaml or the standard names, if either exists."""
    images = _find_directory(parent, "images", manifest.images, IMAGE_DIRECTORY_NAMES)
    masks = _find_directory(parent, "masks", manifest.masks, MASK_DIRECTORY_NAMES)
    if masks == parent:  # `masks` in dataset.yaml is only a pattern
        images = images or parent
    return [DirectoryPair(parent, images, masks)] if images or masks else []


def _find_keyword_pairs(parent: Path, manifest: Manifest) -> list[DirectoryPair]:
    """Return a pair for each split in the names of the subdirectories that `classify_directory` recognizes."""
    images = _list_candidates(parent, "images", manifest.images)
    return _pair_by_split(parent, images, _list_candidates(parent, "masks", manifest.masks))


def _find_unnamed_pairs(parent: Path, manifest: Manifest) -> list[DirectoryPair]:
    """Pair the mask directories with their siblings that have images, such as `CXR_png`, whose names say nothing."""
    masks = _list_candidates(parent, "masks", manifest.masks)
    siblings = [directory for directory in list_subdirectories(parent) if directory not in masks]
    if manifest.images or not masks or any(classify_directory(sibling.name) == "images" for sibling in siblings):
        return []
    images = [
        sibling
        for sibling in siblings
        if not (classify_directory(sibling.name) or is_derived_directory(sibling.name)) and contains_images(sibling)
    ]
    return _pair_by_split(parent, images, masks)


def list_subdirectories(directory: Path) -> list[Path]:
    with os.scandir(directory) as entries:
        return sorted(directory / entry.name for entry in entries if entry.is_dir() and is_visible(entry.name))


def contains_images(directory: Path) -> bool:
    """Stop at the first image. Only a directory that has none of its own is indexed."""
    with suppress(OSError), os.scandir(directory) as entries:
        if any(entry.name.lower().endswith(IMAGE_SUFFIXES) and is_visible(entry.name) for entry in entries):
            return True
    return any(Tree(directory).iterate_images())


def split_pattern(configured_name: str) -> tuple[str, str]:
    """Split `images` or `masks` of dataset.yaml into the directory and the file name pattern, which may be empty."""
    directory, name = os.path.split(configured_name)
    return (directory, name) if "*" in name else (configured_name, "")


def _is_mixed_directory(root: Path) -> bool:
    """Return whether a directory below `root` has both images and masks, such as frame_1.png and frame_1_mask.png."""
    tree = Tree(root)
    return any(
        len({bool(MASK_AFFIX.search(get_stem(name))) for name in tree.list_images(directory)}) == 2
        for directory in tree.files
    )


def _find_directory(parent: Path, role: Role, configured_name: str | None, default_names: Sequence[str]) -> Path | None:
    if configured_name:
        directory = parent / split_pattern(configured_name)[0]
        return directory if directory.is_dir() else None
    candidates = [directory for directory in list_subdirectories(parent) if directory.name.lower() in default_names]
    if candidates and role == "masks":  # in DRIVE, `mask` is the field of view and `1st_manual` the ground truth
        candidates += [directory for directory in list_subdirectories(parent) if directory.name.endswith("_manual")]
    if len(candidates) > 1:  # for example, YOLO's text labels beside the masks
        candidates = list(filter(contains_images, candidates)) or candidates[:1]
    return _select_directory(role, candidates) if candidates else None


def _list_candidates(parent: Path, role: Role, configured_name: str | None) -> list[Path]:
    if configured_name:
        directory = _find_directory(parent, role, configured_name, ())
        return [directory] if directory else []
    return [
        path for path in list_subdirectories(parent) if classify_directory(path.name) == role and contains_images(path)
    ]


def _pair_by_split(parent: Path, images: Sequence[Path], masks: Sequence[Path]) -> list[DirectoryPair]:
    """Return a pair for each split that directories of both sides are named for, or else an incomplete pair."""
    images_by_split = _group_by_split(images)
    masks_by_split = _group_by_split(masks)
    pairs = [
        DirectoryPair(
            parent, _select_directory("images", candidates), _select_directory("masks", masks_by_split[split]), split
        )
        for split, candidates in images_by_split.items()
        if split in masks_by_split
    ]
    if pairs or not (images or masks):
        return pairs
    return [DirectoryPair(parent, images[0], None) if images else DirectoryPair(parent, None, masks[0])]


def _group_by_split(directories: Sequence[Path]) -> dict[str | None, list[Path]]:
    directories_by_split = defaultdict(list)
    for directory in directories:
        directories_by_split[parse_split_name(directory.name)].append(directory)
    return directories_by_split


def _select_directory(role: Role, candidates: Sequence[Path]) -> Path:
    if len(candidates) > 1:
        alternatives = {f"{role}: {directory.name}": str(directory) for directory in candidates}
        raise DatasetError(
            f"Several directories could contain the {role}. "
            f"Add one of these lines to dataset.yaml:{format_alternatives(alternatives)}"
        )
    return candidates[0]
