"""Detects annotation files by name and by content, without parsing them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from surgzoo.data import Tree
from surgzoo.errors import DatasetError
from surgzoo.utils import read_bytes

MAX_SAMPLED_FILES = 12  # per directory, when detecting a format

_SAMPLE_BYTES = 1 << 14
_MIN_SIGNATURE_COUNT = 2

_EMPTY_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?(<\?xml[^>]*>)?(\{\}|\[\]|<annotations/>)?")


def find_files_by_signature(
    tree: Tree, suffix: str, signatures: Sequence[bytes], max_files: int | None = None
) -> Iterator[Path]:
    """Yield the files with `suffix` whose head and tail together contain at least two of `signatures`.

    Only the first `max_files` of each directory are read.
    """
    for directory in tree.files:
        for name in list_filenames(tree, directory, suffix)[:max_files]:
            path = directory / name
            sample = read_head_and_tail(path)
            if sum(signature in sample for signature in signatures) >= _MIN_SIGNATURE_COUNT:
                yield path


def find_empty_files(tree: Tree, name_pattern: re.Pattern[str]) -> list[Path]:
    """Return the files that match `name_pattern` and are empty documents, which have no signature to detect."""
    paths = []
    for directory, names in tree.files.items():
        paths += [directory / name for name in filter(name_pattern.fullmatch, names)]
    return [path for path in paths if _is_empty_document(path)]


def list_filenames(tree: Tree, directory: Path, suffix: str) -> list[str]:
    """Return the names in `directory` that end with the lowercase `suffix`, in any case."""
    return [name for name in tree.files[directory] if name.lower().endswith(suffix)]


def read_head_and_tail(path: Path) -> bytes:
    """Return a sample of a file of any size. It contains a small file twice."""
    try:
        with path.open("rb") as file:
            head = file.read(_SAMPLE_BYTES)
            file_size = file.seek(0, os.SEEK_END)
            file.seek(max(0, file_size - _SAMPLE_BYTES))
            tail = file.read()
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    return (head + tail).replace(b"\0", b"")  # so that ASCII signatures also match UTF-16


def _is_empty_document(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > _SAMPLE_BYTES:
        return False
    content = b"".join(read_bytes(path, _SAMPLE_BYTES).split())
    return _EMPTY_DOCUMENT.fullmatch(content) is not None
