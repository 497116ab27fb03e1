"""A private disk cache for results that are computed from dataset files, invalidated when those files change."""

import hashlib
import json
import logging
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from surgzoo._version import __version__
from surgzoo.errors import MultipleErrors, SurgzooError, get_problems
from surgzoo.utils.files import write_files
from surgzoo.utils.parallel import map_threaded

logger = logging.getLogger(__name__)

# Part of every cache key. Increment it when the layout or the meaning of any cached value changes.
SCHEMA_VERSION = 2

# The coarsest timestamp resolution (FAT). A more recent file could change again and keep its timestamps.
MIN_FILE_AGE_NS = 2 * 10**9

DIRECTORY_SUFFIX = ".files"  # of a directory of extracted files

_DIGEST_LENGTH = 24  # hexadecimal digits
_CACHE_FILE_PATTERN = re.compile(rf"\.?[0-9a-f]{{{_DIGEST_LENGTH}}}\.")


def get_cache_directory() -> Path:
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "surgzoo")
    return Path(os.environ.get("SURGZOO_CACHE") or default_directory).expanduser() / "datasets"


def clear_cache() -> int:
    """Delete the current user's dataset cache.

    It holds validation results, contact sheets, resized frames, features, pseudo-labels, and the files extracted from
    archives, Parquet files and videos. It is in `$SURGZOO_CACHE`, by default `~/.cache/surgzoo`. Hub downloads
    are not part of it.

    Returns:
        The total size of the deleted files, in bytes.
    """
    paths = [path for directory in _list_candidate_directories() for path in _list_cached_files(directory)]
    byte_count = 0
    for path in paths:
        if path.is_dir():
            stats = ((parent / name).stat() for parent, _, names in path.walk() for name in names)
            byte_count += sum({stat.st_ino: stat.st_size for stat in stats}.values())  # hard links count once
            remove_cached_directory(path)
        else:
            byte_count += path.stat().st_size
            path.unlink()
    return byte_count


def remove_cached_directory(directory: Path) -> None:
    """Delete `directory` if it exists. It is renamed first, so that no process can see a part of it."""
    temporary_name = f"{directory.name[:_DIGEST_LENGTH]}.{secrets.token_hex(8)}.deleted{DIRECTORY_SUFFIX}"
    with suppress(FileNotFoundError):
        shutil.rmtree(directory.rename(directory.with_name(temporary_name)))


def get_cache_path(root: Path, topic: str, suffix: str) -> Path:
    """Return the path of a cache file, in a directory that only the current user can read.

    Args:
        root: Root directory of the dataset.
        topic: Name that distinguishes the cache files of one dataset.
        suffix: File extension, including the dot.

    Returns:
        A path outside the dataset. Its directory exists, but the file may not.

    Raises:
        SurgzooError: No private cache directory can be created.
    """
    for directory in _list_candidate_directories():
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(directory):
                return directory / f"{_compute_digest(str(root.resolve()), topic)}{suffix}"
        except OSError as error:
            raise SurgzooError(
                f"Cannot create {directory}: {error.strerror}. Set SURGZOO_CACHE to a writable directory."
            ) from None
    raise SurgzooError(
        f"Other users can read {directory}, so no frame is cached there. Set SURGZOO_CACHE to a private directory."
    )


def find_cache_path(root: Path, topic: str, suffix: str) -> Path | None:
    """Return the path of a cache file like `get_cache_path`, but log a warning instead of raising.

    Args:
        root: Root directory of the dataset.
        topic: Name that distinguishes the cache files of one dataset.
        suffix: File extension, including the dot.

    Returns:
        The path, or None if no private cache directory can be created.
    """
    try:
        return get_cache_path(root, topic, suffix)
    except SurgzooError as error:
        logger.warning("%s", error)
        return None


def _list_candidate_directories() -> list[Path]:
    """Return the cache directory and a per-user fallback, since SURGZOO_CACHE may be shared with other users."""
    directory = get_cache_directory()
    return [directory, directory / f"user-{_get_user_id()}"]


def _list_cached_files(directory: Path) -> list[Path]:
    paths = [path for path in directory.glob("*") if _CACHE_FILE_PATTERN.match(path.name)]
    paths = [path for path in paths if path.is_file() or (path.suffix == DIRECTORY_SUFFIX and not path.is_symlink())]
    return [path for path in paths if path.stat().st_uid == _get_user_id()]


def _is_private(directory: Path) -> bool:
    stat = directory.stat()
    # Windows ignores the mode bits, and `mkdir` has set an access control list instead.
    return os.name == "nt" or (stat.st_uid == _get_user_id() and not stat.st_mode & 0o077)


def _get_user_id() -> int:
    return 0 if os.name == "nt" else os.geteuid()


def map_cached[T](
    function: Callable[[T], Any],
    items: Sequence[T],
    get_sources: Callable[[T], Sequence[Path | str]],
    cache_path: Path | None,
    description: str,
) -> list[Any]:
    """Apply `function` to each item in a thread pool, reusing the results whose sources are unchanged.

    Args:
        function: Computes a JSON-serializable result. A cached tuple is returned as a list.
        items: Arguments for `function`.
        get_sources: Returns the files that an item's result depends on, and a string for any other input.
        cache_path: JSON file that stores the results, from `find_cache_path`. None disables caching.
        description: Label of the progress bar.

    Returns:
        The result for each item, in order. Where `function` raised a `SurgzooError`, the result is a
        `MultipleErrors` with its messages in `problems`. Errors are not cached.
    """

    def compute_result(index: int) -> Any:
        try:
            return function(items[index])
        except SurgzooError as error:
            return MultipleErrors("", get_problems(error))  # drops the traceback, which references decoded images

    keys = [compute_cache_key(get_sources(item)) for item in items]
    cached_results = _read_results(cache_path) if cache_path else {}
    results = [cached_results.get(key) for key in keys]
    missing_indices = [index for index, result in enumerate(results) if result is None]
    try:
        new_results = map_threaded(compute_result, missing_indices, description)
        for index, result in zip(missing_indices, new_results, strict=True):
            results[index] = result
    finally:  # an interrupted call keeps its progress
        if cache_path and missing_indices:
            entries = zip(keys, results, strict=True)
            cacheable_results = {key: result for key, result in entries if key and not isinstance(result, SurgzooError)}
            _write_results(cache_path, cacheable_results)
    return results


def compute_cache_key(sources: Sequence[Path | str]) -> str | None:
    """Return a key that changes with any of the files or strings, or None if a file is missing or too recent."""
    components: list[object] = [__version__, SCHEMA_VERSION]
    for source in sources:
        if isinstance(source, Path):
            try:
                stat = source.stat()
            except OSError:
                return None
            # The ctime changes even if a copy tool or an editor restores the mtime.
            if abs(time.time_ns() - stat.st_ctime_ns) < MIN_FILE_AGE_NS:
                return None
            components += [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        components.append(str(source))
    return _compute_digest(*components)


def wait_for_cache_key(sources: Sequence[Path | str]) -> str:
    """Return the key of an expensive result, waiting once for recent files to age. The fallback is a random key."""
    if key := compute_cache_key(sources):
        return key
    time.sleep(MIN_FILE_AGE_NS / 1e9)
    return compute_cache_key(sources) or secrets.token_hex(_DIGEST_LENGTH // 2)


def _compute_digest(*components: object) -> str:
    return hashlib.sha256(ascii(components).encode()).hexdigest()[:_DIGEST_LENGTH]


def _read_results(path: Path) -> dict[str | None, Any]:
    try:
        results = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return results if isinstance(results, dict) else {}


def _write_results(path: Path, results: dict[str, Any]) -> None:
    content = json.dumps(results, separators=(",", ":")).encode()
    try:
        with FileLock(path.with_suffix(".lock")):
            write_files({path: content}, durable=False)
    except (OSError, SurgzooError):
        logger.warning("Cannot write to %s, so results are not cached. Set SURGZOO_CACHE.", path.parent)
