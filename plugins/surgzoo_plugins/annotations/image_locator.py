"""Resolves the image paths in annotation files. A path can resolve only to a file of the dataset."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from surgzoo.data import MASK_DIRECTORY_NAMES, Tree, parse_split_name
from surgzoo.errors import DatasetError
from surgzoo.utils import normalize_unicode

# Supervisely and CVAT write masks there, under the names of their images.
_EXCLUDED_DIRECTORY_NAMES = {
    "masks_machine",
    "masks_human",
    "masks_instances",
    "segmentationclass",
    "segmentationobject",
}

_RANKING_CACHE_SIZE = 256

PathComponents = tuple[str, ...]
ImagesByDirectory = dict[PathComponents, list[Path]]


class _DirectoryScore(NamedTuple):
    """How well a directory matches an image reference. Higher is better, and earlier fields take precedence."""

    common_suffix_length: int  # with the directory in the reference
    is_outside_mask_directory: bool
    common_prefix_length: int  # with the directory of the annotation file
    is_named_in_file_stem: bool
    has_same_split: bool
    contains_annotation_file: bool


class ImageLocator:
    """An index of a dataset's images by file name and by stem."""

    def __init__(self, tree: Tree, images: Path | None) -> None:
        """`images` is the directory that dataset.yaml names, which may be outside `tree`."""
        self.dataset_root = tree.root
        self.image_tree = open_image_tree(tree, images)
        self._images_by_name = defaultdict[str, ImagesByDirectory](dict)
        for relative_name, path in self.image_tree.iterate_images():
            *directory_names, filename = relative_name.casefold().split("/")
            if _EXCLUDED_DIRECTORY_NAMES.isdisjoint(directory_names):
                for key in (filename, filename.rpartition(".")[0]):
                    self._images_by_name[key].setdefault(path.parts[:-1], []).append(path)
        directories = (directory for candidates in self._images_by_name.values() for directory in candidates)
        self._directories = list(dict.fromkeys(directories))
        # The images of one annotation file share a ranking, and there may be a directory for each of many videos.
        self._get_ranking = lru_cache(_RANKING_CACHE_SIZE)(self._rank_directories)

    def find_image(self, reference: str, annotation_file: Path) -> Path:
        """Return the image whose path best matches the end of `reference`.

        Exports contain paths from the annotator's machine, and the images may have been converted to another format.
        """
        *directory_names, filename = re.split(r"[/\\]", normalize_unicode(reference).casefold())
        candidates = self._images_by_name.get(filename) or self._find_converted_images(filename)
        matches = self._select_best_matches(candidates, tuple(directory_names), annotation_file)
        if not matches:
            raise DatasetError(
                f"{annotation_file} references the image {reference!r}, which is not in {self.image_tree.root}; paths "
                "outside that directory are not followed. Add the image, or set `images:` in dataset.yaml to its "
                "directory."
            )
        if len(matches) > 1:
            raise DatasetError(
                f"{annotation_file} references the image {reference!r}, which matches both {matches[0]} and "
                f"{matches[1]}. Rename one."
            )
        image = matches[0]
        if self.image_tree.escapes_root(image):
            raise DatasetError(
                f"{annotation_file} references {image}, which a symlink resolves to a path outside the dataset. Copy "
                "the image into the dataset, or set `images:` in dataset.yaml to the symlink's target directory."
            )
        return image

    def find_sibling_image(self, annotation_file: Path) -> Path | None:
        """Return the image with the directory and stem of `annotation_file`, if there is exactly one."""
        stem = normalize_unicode(annotation_file.stem).casefold()
        matches = self._images_by_name.get(stem, {}).get(annotation_file.parts[:-1], [])
        return matches[0] if len(matches) == 1 else None

    def list_candidate_images(self, annotation_file: Path) -> list[Path]:
        """Return the images under `images` of dataset.yaml, or else under the directory of `annotation_file`."""
        tree = self.image_tree
        if tree.root == self.dataset_root:
            tree = tree.create_subtree(annotation_file.parent)
        return [path for _, path in tree.iterate_images()]

    def _find_converted_images(self, filename: str) -> ImagesByDirectory:
        """Return the images with the stem of `filename`, except masks, which share the stem of their image."""
        candidates = self._images_by_name.get(filename.rpartition(".")[0], {})
        return {directory: paths for directory, paths in candidates.items() if not self._is_mask_directory(directory)}

    def _select_best_matches(
        self, candidates: ImagesByDirectory, referenced_directory: PathComponents, annotation_file: Path
    ) -> list[Path]:
        if len(candidates) <= 1:
            return next(iter(candidates.values()), [])
        ranking = self._get_ranking(referenced_directory, annotation_file.parts[:-1], annotation_file.stem.casefold())
        for tied_directories in ranking:
            matches = [path for directory in tied_directories for path in candidates.get(directory, ())]
            if matches:
                return matches
        return []

    def _rank_directories(
        self, referenced_directory: PathComponents, file_directory: PathComponents, file_stem: str
    ) -> list[list[PathComponents]]:
        """Return the image directories grouped by `_DirectoryScore`, best first."""
        directories_by_score = defaultdict(list)
        for directory in self._directories:
            reversed_names = [normalize_unicode(name).casefold() for name in reversed(directory)]
            prefix_length = _count_common_prefix(file_directory, directory)
            remainder = "/".join(directory[prefix_length:])
            score = _DirectoryScore(
                common_suffix_length=_count_common_prefix(referenced_directory[::-1], reversed_names),
                is_outside_mask_directory=not self._is_mask_directory(directory),
                common_prefix_length=prefix_length,
                is_named_in_file_stem=bool(remainder) and reversed_names[0] in file_stem,
                has_same_split=parse_split_name(remainder) == parse_split_name(file_stem),
                contains_annotation_file=not remainder,
            )
            directories_by_score[score].append(directory)
        return [directories_by_score[score] for score in sorted(directories_by_score, reverse=True)]

    def _is_mask_directory(self, directory: PathComponents) -> bool:
        relative_names = directory[len(self.image_tree.root.parts) :]
        return any(name.lower() in MASK_DIRECTORY_NAMES for name in relative_names)


def check_image_directory(images: Path | None) -> None:
    """Raise `DatasetError` if `images` of dataset.yaml is set, but is not a directory."""
    if images and not images.is_dir():
        raise DatasetError(f"`images` in dataset.yaml is {images}, which is not a directory. Correct the path.")


def open_image_tree(tree: Tree, images: Path | None) -> Tree:
    """Return the tree of `images` if dataset.yaml sets it, or else `tree`."""
    check_image_directory(images)
    return tree.create_subtree(images) if images else tree


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    length = 0
    for first_name, second_name in zip(first, second, strict=False):
        if first_name != second_name:
            break
        length += 1
    return length
