"""The built-in reader: `images/` beside `masks/`, with optional split and video directories above or below them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from surgzoo.data.dataset import Listing
from surgzoo.data.diagnosis import diagnose_layout, diagnose_pairing
from surgzoo.data.directory_names import (
    IMAGE_DIRECTORY_NAMES,
    MASK_DIRECTORY_NAMES,
    Role,
    classify_directory,
)
from surgzoo.data.directory_search import (
    DirectoryPair,
    contains_images,
    find_layout,
    find_standard_pairs,
    list_groups,
    list_subdirectories,
    split_pattern,
)
from surgzoo.data.file_index import Tree, get_relative_name
from surgzoo.data.manifest import Manifest
from surgzoo.data.mask_alternatives import find_mask_alternatives
from surgzoo.data.pairing import FileGroup, pair_groups
from surgzoo.data.split_directories import assign_splits_by_directory, check_splits_assigned
from surgzoo.errors import DatasetError

_LAYOUT_ADVICE = (
    "Expected images/ beside masks/, optionally under train/, val/ and test/. "
    "Set `images:` and `masks:` in dataset.yaml to use other directories."
)


def read_directories(root: Path, manifest: Manifest, tree: Tree | None) -> Listing:
    """List the frames of every pair of image and mask directories below `root`."""
    pairs = find_layout(root, manifest)
    groups = list_groups(pairs, manifest, tree)
    if not (any(group.images for group in groups) and any(group.masks for group in groups)):
        raise DatasetError(_diagnose_missing_files(root, pairs, groups, manifest, tree))

    listing = Listing()
    complete_pairs = [pair for pair in pairs if pair.is_complete]
    for pair, pair_listing in zip(complete_pairs, pair_groups(root, groups), strict=True):
        directory = pair.parent / (pair.split or "")
        if directory != root:
            prefix = get_relative_name(directory, root)
            pair_listing.frames = [
                replace(frame, local_path=f"{prefix}/{frame.local_path}") for frame in pair_listing.frames
            ]
        listing.include(pair_listing)
    alternatives = find_mask_alternatives(root, pairs, manifest, tree) if listing.problems else {}
    if listing.frames and len(alternatives) == 1:  # it would only hide the unpaired masks
        alternatives = {}
    files = _iterate_files([root] if tree else _list_directories(pairs), tree)
    diagnose_pairing(listing, files, manifest.skip_unlabelled, alternatives)
    listing.problems += _find_layout_problems(root, pairs, manifest, tree)
    if not manifest.masks:
        listing.notes += _describe_other_masks(complete_pairs[0])
    listing.frames = assign_splits_by_directory(listing.frames)
    check_splits_assigned(listing)
    return listing


def has_masks(tree: Tree) -> bool:
    """Return whether `tree` has images in a mask directory that is a sibling of an image directory."""
    parents = (directory for directory in tree.files if tree.find_child(directory, *IMAGE_DIRECTORY_NAMES))
    mask_directories = {
        child
        for parent in parents
        for child in tree.subdirectories[parent]
        if child.name.lower() in MASK_DIRECTORY_NAMES
    }
    return any(
        tree.list_images(directory)
        for directory in tree.files
        if not mask_directories.isdisjoint((directory, *directory.parents))
    )


def _list_directories(pairs: Sequence[DirectoryPair]) -> list[Path]:
    return list(dict.fromkeys(directory for pair in pairs for directory in (pair.images, pair.masks) if directory))


def _iterate_files(directories: Iterable[Path], tree: Tree | None) -> Iterator[Path]:
    for directory in directories:
        directory_tree = tree if tree and directory == tree.root else Tree(directory)
        yield from directory_tree.iterate_files()


def _diagnose_missing_files(
    root: Path, pairs: Sequence[DirectoryPair], groups: Sequence[FileGroup], manifest: Manifest, tree: Tree | None
) -> str:
    """Return the problem of a dataset in which no image, or no mask, was found."""
    files = list(_iterate_files([root] if tree else _list_directories(pairs), tree))
    if groups:
        role: Role = "masks" if any(group.images for group in groups) else "images"
        directory = groups[0].mask_directory if role == "masks" else groups[0].image_directory
        pattern = split_pattern(getattr(manifest, role) or "")[1]
        headline = f"{directory} contains no {role}{f' that match {pattern!r}' if pattern else ''}."
    else:
        located_pairs = [pair for pair in pairs if pair.images or pair.masks]
        headline = _format_missing_directories(located_pairs or [DirectoryPair(root, None, None)], manifest)
    alternatives = find_mask_alternatives(root, pairs, manifest, tree)
    return diagnose_layout(headline, root, files, _LAYOUT_ADVICE, alternatives)


def _find_layout_problems(
    root: Path, pairs: Sequence[DirectoryPair], manifest: Manifest, tree: Tree | None
) -> Iterator[str]:
    complete_parents = {pair.parent for pair in pairs if pair.is_complete}
    # An incomplete pair is an error only beside a complete one. Elsewhere it may be a run's predictions.
    grandparents = {parent.parent for parent in complete_parents}
    incomplete_pairs = [pair for pair in pairs if not pair.is_complete and pair.parent.parent in grandparents]
    if incomplete_pairs:
        files = list(_iterate_files((pair.parent for pair in incomplete_pairs), tree))
        fix = "Add the missing directories, or move the incomplete ones out."
        yield diagnose_layout(_format_missing_directories(incomplete_pairs, manifest), root, files, fix)
    paired_directories = set(_list_directories(pairs))
    if root not in complete_parents or (manifest.masks and pairs[0].masks == root):
        return
    nested_pairs = (
        pair
        for directory in list_subdirectories(root)
        if directory not in paired_directories
        for pair in find_standard_pairs(directory, manifest)
    )
    if nested_pair := next((pair for pair in nested_pairs if pair.is_complete), None):
        yield (
            f"Both {root} and its subdirectory {nested_pair.parent} contain image and mask directories. "
            "Move either all frames or none into split directories."
        )


def _format_missing_directories(pairs: Sequence[DirectoryPair], manifest: Manifest) -> str:
    pair = pairs[0]
    role = "masks" if pair.images else "images"
    configured_name = getattr(manifest, role)
    missing = (
        f"directory {configured_name!r}, the value of `{role}` in dataset.yaml"
        if configured_name
        else f"{role} directory"
    )
    total = f"; {len(pairs):,} directories are incomplete" if len(pairs) > 1 else ""
    return f"{pair.parent} has no {missing}{total}."


def _describe_other_masks(pair: DirectoryPair) -> Iterator[str]:
    """Yield a note for each unused mask directory."""
    if pair.split or pair.images == pair.masks:
        return
    for directory in list_subdirectories(pair.parent):
        name = directory.name
        if directory not in pair and classify_directory(name) == "masks" and contains_images(directory):
            yield f"Read {pair.masks} as the ground truth; `masks: {name}` in dataset.yaml reads {directory} instead."
