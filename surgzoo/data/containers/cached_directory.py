"""Directories in the private cache that hold the extracted content of container files."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from surgzoo._version import __version__
from surgzoo.data.cache import DIRECTORY_SUFFIX, SCHEMA_VERSION, get_cache_path, map_cached, remove_cached_directory
from surgzoo.data.containers.budget import ExtractionBudget
from surgzoo.errors import DatasetError, SurgzooError
from surgzoo.utils.files import compute_sha256, encode_json

_CONTENT_NAME = "content"
_INDEX_NAME = "index.json"
_KEY_LENGTH = 16  # hexadecimal digits

type Extractor = Callable[[Path, ExtractionBudget], Any]


def extract_once(root: Path, topic: str, sources: Sequence[Path], extract: Extractor) -> tuple[Path, Any]:
    """Extract container files into the private cache, unless it has a complete copy of their current content.

    The copy appears atomically, and replaces the earlier one for `root` and `topic`. Concurrent callers wait for it.

    Args:
        root: The dataset's directory or file.
        topic: Name that distinguishes the copies of one dataset. It must include every option of `extract`.
        sources: The files that `extract` reads, which are `root` or below it.
        extract: Fills an empty directory within a budget, and returns a JSON-serializable result.

    Returns:
        The directory, and the result of `extract` as read from JSON.

    Raises:
        SurgzooError: A source cannot be read, the cache cannot be written, or `extract` raised it.
    """
    lock_path = get_cache_path(root, topic, ".lock")
    key = _compute_content_key(root, topic, sources)
    directory = lock_path.with_suffix(f".{key}{DIRECTORY_SUFFIX}")
    try:
        with FileLock(lock_path):
            index = _read_index(directory)
            if not index:
                for stale_directory in list(lock_path.parent.glob(f"{lock_path.stem}.*{DIRECTORY_SUFFIX}")):
                    remove_cached_directory(stale_directory)
                index = _write_directory(directory, sources, extract)
    except OSError as error:
        raise SurgzooError(
            f"Cannot extract {root} into {lock_path.parent}: {error.strerror}. "
            "Try again, or set SURGZOO_CACHE to a writable directory with enough space."
        ) from error
    return directory / _CONTENT_NAME, index["result"]


def _compute_content_key(root: Path, topic: str, sources: Sequence[Path]) -> str:
    """Hash the content, so that a new timestamp alone does not delete a copy that another process is reading."""
    cache_path = get_cache_path(root, f"{topic} checksums", ".json")
    try:
        checksums = map_cached(compute_sha256, sources, lambda source: [source], cache_path, "Hashing files")
    except OSError as error:
        raise DatasetError(f"Cannot read {error.filename or root}: {error.strerror}. Check its permissions.") from None
    names = [source.relative_to(root).as_posix() for source in sources]
    return hashlib.sha256(ascii((__version__, SCHEMA_VERSION, names, checksums)).encode()).hexdigest()[:_KEY_LENGTH]


def _read_index(directory: Path) -> dict[str, Any] | None:
    """Return the index of a complete copy. A cleanup job or a power failure may have damaged it."""
    try:
        index = json.loads((directory / _INDEX_NAME).read_bytes())
        return index if index["size"] == _measure_files(directory / _CONTENT_NAME) else None
    except (OSError, ValueError):
        return None


def _write_directory(directory: Path, sources: Sequence[Path], extract: Extractor) -> dict[str, Any]:
    partial_directory = directory.with_suffix(f".partial{DIRECTORY_SUFFIX}")
    content_directory = partial_directory / _CONTENT_NAME
    index_path = partial_directory / _INDEX_NAME
    try:
        content_directory.mkdir(parents=True)
        index_path.touch()
        result = extract(content_directory, ExtractionBudget(sources, partial_directory))
        index_content = encode_json({"size": _measure_files(content_directory), "result": result}, indent=None)
        with index_path.open("r+b") as file:  # fails if `clear_cache` has removed the files so far
            file.write(index_content)
        partial_directory.rename(directory)
    finally:
        remove_cached_directory(partial_directory)
    return json.loads(index_content)


def _measure_files(directory: Path) -> list[int]:
    """Return the number of files below `directory`, and their total size."""
    sizes = [(parent / name).stat().st_size for parent, _, names in directory.walk() for name in names]
    return [len(sizes), sum(sizes)]
