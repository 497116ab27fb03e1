"""Finds and pairs the image and mask directories of a layout."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from surgzoo.data import (
    IMAGE_DIRECTORY_NAMES,
    MASK_DIRECTORY_NAMES,
    Listing,
    Tree,
    assign_splits_by_directory,
    check_splits_assigned,
    get_relative_name,
    pair_files,
)
from surgzoo.utils import format_count


def find_directory_pairs(tree: Tree) -> Iterator[tuple[Path, Path]]:
    """Yield each image directory with each sibling mask directory that contains images."""
    for parent, children in tree.subdirectories.items():
        image_directory = tree.find_child(parent, *IMAGE_DIRECTORY_NAMES)
        if not image_directory:
            continue
        for child in children:
            if child.name.lower() in MASK_DIRECTORY_NAMES and any(tree.iterate_images(child)):
                yield image_directory, child


def pair_directories(tree: Tree, image_directory: Path, mask_directory: Path) -> Listing:
    """Call `pair_files`, and prefix each `local_path` with the parent directories, which may name a split or video."""
    listing = pair_files(tree.root, image_directory, mask_directory, tree=tree)
    if mask_directory.parent != tree.root:
        prefix = get_relative_name(mask_directory.parent, tree.root)
        listing.frames = [replace(frame, local_path=f"{prefix}/{frame.local_path}") for frame in listing.frames]
    return listing


def assign_splits(listing: Listing) -> None:
    """Assign the splits that the directories are named for, and report the frames that are outside them."""
    listing.frames = assign_splits_by_directory(listing.frames)
    check_splits_assigned(listing)


def skip_unlabeled_images(listing: Listing, images: Collection[Path], description: str) -> None:
    """Replace the problems of `images`, for which the format requires no mask, with one note."""
    if not images:
        return
    for image in images:
        del listing.unlabelled[image]
    listing.notes.append(f"Not used: {format_count(len(images), 'image')} {description}, such as {min(images)}.")
