"""Resolves the paths of a YOLO dataset. A path can resolve only to an entry of the dataset's `Tree`."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from surgzoo.data import Tree, parse_split_name
from surgzoo.utils import normalize_unicode

_MAX_SUFFIX_LENGTH = 32  # no tree is deeper


class YoloFiles:
    """An index of a tree by path, ignoring case and Unicode normalization."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._directory_by_key = {_get_key(directory): directory for directory in tree.files}
        # Each of these is called once per image, with few distinct arguments.
        self._resolve_directories = cache(self._list_matching_directories)
        self._get_filenames = cache(self._index_filenames)
        self.get_label_directory = cache(self._find_label_directory)

    def find_directory(self, reference: str, bases: tuple[Path, ...]) -> Path | None:
        """Return the directory at `reference`, which is relative to one of `bases`, or stale."""
        return next(iter(self._resolve_directories(reference.rstrip("/"), bases, 1)), None)

    def find_file(self, reference: str, bases: tuple[Path, ...]) -> Path | None:
        """Return the file at `reference`, like `find_directory`."""
        parent, _, name = reference.rpartition("/")
        files = (self._get_file(directory, name) for directory in self._resolve_directories(parent, bases, 0))
        return next(filter(None, files), None)

    def find_label_file(self, image: Path) -> Path | None:
        return self._get_file(self.get_label_directory(image.parent), f"{image.stem}.txt")

    def _find_label_directory(self, image_directory: Path) -> Path:
        """Replace the last `images` in the path by `labels`. Otherwise the labels are beside the images."""
        root = self.tree.root
        names = [name.lower() for name in image_directory.relative_to(root).parts]
        if "images" in names:
            names[len(names) - 1 - names[::-1].index("images")] = "labels"
            return self._directory_by_key.get(_get_key(root.joinpath(*names)), image_directory)
        return image_directory

    def _list_matching_directories(self, reference: str, bases: tuple[Path, ...], min_length: int) -> list[Path]:
        keys = (_get_key(base / suffix) for suffix in _iterate_suffixes(reference, min_length) for base in bases)
        return [self._directory_by_key[key] for key in dict.fromkeys(keys) if key in self._directory_by_key]

    def _get_file(self, directory: Path, name: str) -> Path | None:
        filenames = self._get_filenames(directory)
        filename = filenames.get(name) or filenames.get(_normalize_name(name))
        return directory / filename if filename else None

    def _index_filenames(self, directory: Path) -> dict[str, str]:
        """Map both spellings to each name, so that the exact one decides between names that differ only in case."""
        names = self.tree.files[directory]
        return {_normalize_name(name): name for name in names} | {name: name for name in names}


def _iterate_suffixes(reference: str, min_length: int) -> Iterator[str]:
    """Yield a path, and then without each leading directory, down to `min_length` names, since it may be stale.

    This stops at the split: without it, a missing `../test/images` would resolve to the `images` of another split.
    """
    yield reference
    names = reference.split("/")[-_MAX_SUFFIX_LENGTH:]
    split_indices = [index for index in range(len(names))[-2:] if parse_split_name(names[index], strict=True)]
    for index in range(min(split_indices, default=len(names) - min_length) + 1):
        yield "/".join(names[index:])


def _get_key(path: Path) -> str:
    return _normalize_name(os.path.normpath(path.absolute()))


def _normalize_name(name: str) -> str:
    return normalize_unicode(name).casefold()
