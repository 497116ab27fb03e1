"""An index of a directory tree, built in one traversal and shared by all dataset readers."""

import os
import re
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

from surgzoo.errors import DatasetError
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.utils.files import is_visible
from surgzoo.utils.text import normalize_unicode

MAX_FILES = 2_000_000
MAX_DEPTH = 32


class Tree:
    """An index of the files below a directory, sorted by name. A dataset reader receives one.

    Hidden files and operating system metadata are excluded. Symlinks are followed, unless they point to one of their
    own ancestors.

    Args:
        root: The directory to index.
        trust_links: Whether symlinks may point outside `root`, as in the Hub cache. See `escapes_root`.

    Attributes:
        root: The indexed directory.
        files: The file names in each directory. A directory precedes its subdirectories.
        subdirectories: The paths of each directory's subdirectories.

    Raises:
        DatasetError: A directory cannot be listed, or the tree exceeds 2,000,000 files or 32 levels.
    """

    def __init__(self, root: Path, *, trust_links: bool = False) -> None:
        self.root = root
        self.files: dict[Path, list[str]] = {}
        self.subdirectories: dict[Path, list[Path]] = {}
        self._resolved_root = root.resolve()
        self._trust_links = trust_links
        self._symlinks: set[Path] = set()
        self._entry_count = 0
        self._index_directory(root, (self._resolved_root,))

    def find(self, pattern: str) -> list[Path]:
        """Find directories by name.

        Args:
            pattern: A regular expression that must match a directory's entire name, ignoring case.

        Returns:
            The matching directories, which may include `root`.
        """
        compiled_pattern = re.compile(pattern, re.IGNORECASE)
        return [directory for directory in self.files if compiled_pattern.fullmatch(self.get_name(directory))]

    def create_subtree(self, directory: Path) -> "Tree":
        """Index another directory with the same `trust_links`.

        Args:
            directory: The new root, which need not be below `root`.

        Returns:
            A new tree.

        Raises:
            DatasetError: A directory cannot be listed, or the tree exceeds the limits.
        """
        return Tree(directory, trust_links=self._trust_links)

    def get_name(self, directory: Path) -> str:
        """Get a directory's name, even if its path is ".".

        Args:
            directory: A directory in the tree.

        Returns:
            The last component of its path.
        """
        return directory.name or self._resolved_root.name

    def find_child(self, directory: Path, *names: str) -> Path | None:
        """Find a direct subdirectory by name, ignoring case.

        Args:
            directory: A directory in the tree.
            *names: The accepted names, in lowercase.

        Returns:
            The first matching subdirectory in name order, or None.
        """
        return next((child for child in self.subdirectories[directory] if child.name.lower() in names), None)

    def list_images(self, directory: Path) -> list[str]:
        """List the image files directly in a directory.

        Args:
            directory: A directory in the tree.

        Returns:
            The sorted names of the files that have an image suffix.
        """
        return [name for name in self.files[directory] if name.lower().endswith(IMAGE_SUFFIXES)]

    def iterate_images(self, directory: Path | None = None) -> Iterator[tuple[str, Path]]:
        """Iterate recursively over the image files below a directory.

        Args:
            directory: A directory in the tree. None means `root`.

        Yields:
            Each image's POSIX path relative to `directory`, in Unicode NFC form, and its full path.
        """
        directory = directory or self.root
        stack = [directory]
        while stack:
            current = stack.pop()
            stack += reversed(self.subdirectories[current])
            prefix = "" if current == directory else f"{get_relative_name(current, directory)}/"
            for name in self.list_images(current):
                yield prefix + normalize_unicode(name), current / name

    def iterate_files(self) -> Iterator[Path]:
        """Iterate over all files in the tree.

        Yields:
            Each file's full path.
        """
        for directory, names in self.files.items():
            yield from map(directory.joinpath, names)

    def escapes_root(self, path: Path) -> bool:
        """Check whether a file resolves outside `root` through an untrusted symlink.

        Args:
            path: A file in the tree.

        Returns:
            True if it does. Always False with `trust_links=True`.
        """
        if self._trust_links or not self._symlinks or self._symlinks.isdisjoint((path, *path.parents)):
            return False
        return not path.resolve().is_relative_to(self._resolved_root)

    def _index_directory(self, directory: Path, resolved_chain: tuple[Path, ...]) -> None:
        """Add `directory` recursively. `resolved_chain` has the real path of each directory from `root` down to it."""
        try:
            with os.scandir(directory) as iterator:
                entries = sorted((entry for entry in iterator if is_visible(entry.name)), key=attrgetter("name"))
        except OSError as error:
            raise DatasetError(f"Cannot list {directory}: {error.strerror}. Check its permissions.") from None
        self._entry_count += len(entries)
        if self._entry_count > MAX_FILES or len(resolved_chain) > MAX_DEPTH:
            raise DatasetError(
                f"{self.root} is over the limit of {MAX_FILES:,} files or {MAX_DEPTH} levels. "
                "Check that it is the intended directory."
            )
        file_names = self.files[directory] = []
        self.subdirectories[directory] = []
        for entry in entries:
            is_symlink = entry.is_symlink()
            if is_symlink:
                self._symlinks.add(directory / entry.name)
            if not entry.is_dir():
                file_names.append(entry.name)
                continue
            target = Path(entry).resolve() if is_symlink else resolved_chain[-1] / entry.name
            is_cycle = is_symlink and any(ancestor.is_relative_to(target) for ancestor in resolved_chain)
            if not is_cycle:
                subdirectory = directory / entry.name
                self.subdirectories[directory].append(subdirectory)
                self._index_directory(subdirectory, (*resolved_chain, target))


def get_relative_name(path: Path, directory: Path) -> str:
    """Get a path's portable name, as used in `Frame.key`.

    Args:
        path: A path below `directory`.
        directory: The directory that the name is relative to.

    Returns:
        The relative POSIX path, in Unicode NFC form.
    """
    return normalize_unicode(path.relative_to(directory).as_posix())
