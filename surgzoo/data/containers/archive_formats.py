"""Detects the format of an archive, and iterates over the members of zip and tar archives."""

import bz2
import gzip
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from surgzoo.data.containers.budget import ExtractionBudget
from surgzoo.errors import DatasetError

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz|7z|rar)$", re.IGNORECASE)

# What the standard library raises for invalid content, besides an `OSError` without an errno.
CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RecursionError)

MAX_TAR_HEADER_BYTES = 16 << 20

_SIGNATURES = {
    "zip": rb"PK[\x03\x05\x07]",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d",
    "xz": rb"\xfd7zXZ",
    "7z": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "tar": rb".{257}ustar",
}
_TAR_OPENERS: dict[str, Callable[..., Any]] = {"tar": open, "gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}

_ZIP_ENCRYPTED_FLAG = 0x1
_ZIP_UTF8_FLAG = 0x800
_MAX_LINK_BYTES = 4096


class Member(NamedTuple):
    """An entry of an archive. Its `name` and `target` are unvalidated, with `/` as the separator."""

    name: str
    kind: Literal["file", "directory", "symlink", "hard link", "device or pipe"]
    open: Callable[[], Any]  # returns the binary stream of a file
    target: str = ""  # of a link


def detect_archive_format(path: Path) -> str | None:
    """Return the format by content, since the target of a symlink into a file store has no suffix."""
    header = read_header(path)
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.DOTALL)), None)


def read_header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(tarfile.BLOCKSIZE)
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


def iterate_members(path: Path, budget: ExtractionBudget) -> Generator[Member, None, None]:
    """Yield each member after reserving it in `budget`. It can be opened until the next one is requested."""
    format_name = detect_archive_format(path)
    if format_name == "zip":
        return _iterate_zip(path, budget)
    if format_name in _TAR_OPENERS:
        return _iterate_tar(path, _TAR_OPENERS[format_name], budget)
    if format_name:
        raise DatasetError(
            f"{path} is a {format_name} archive, expected zip or tar. Extract it and pass the directory."
        )
    raise DatasetError(
        f"{path} is not a zip or tar archive: it starts with {read_header(path)[:40]!r}. Download it again."
    )


def _iterate_zip(path: Path, budget: ExtractionBudget) -> Generator[Member, None, None]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise DatasetError(f"{path} is encrypted. Extract it with its password and pass the directory.")
            budget.reserve_file(path, entry.file_size)  # `zipfile` reads no more than this declared size
        for entry in archive.infolist():
            name = entry.filename
            if not entry.flag_bits & _ZIP_UTF8_FLAG:
                with suppress(UnicodeError):  # macOS and Linux write UTF-8 without the flag
                    name = name.encode("cp437").decode()
            name = name.replace("\\", "/")
            open_entry = partial(archive.open, entry)
            if stat.S_ISLNK(entry.external_attr >> 16):
                with open_entry() as file:
                    target = _decode_name(file.read(_MAX_LINK_BYTES))
                yield Member(name, "symlink", open_entry, target)
            else:
                yield Member(name, "directory" if name.endswith("/") else "file", open_entry)


def _iterate_tar(path: Path, open_file: Callable[..., Any], budget: ExtractionBudget) -> Generator[Member, None, None]:
    with open_file(path, "rb") as file:
        stream: Any = _TarStream(file)
        with tarfile.TarFile(fileobj=stream, encoding="utf-8", errors="surrogateescape") as archive:
            while entry := archive.next():
                if entry.size < 0:
                    raise tarfile.ReadError("negative size")
                budget.reserve_file(path, stream.read_count + entry.size)
                stream.read_limit = None
                yield _convert_tar_entry(archive, entry)
                stream.start_header()
                archive.members.clear()  # type: ignore[attr-defined]  # keeps the memory use constant
        stream.check_end()


def _convert_tar_entry(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> Member:
    name, target = (_decode_name(text.encode(errors="surrogateescape")) for text in (entry.name, entry.linkname))
    open_entry = partial(archive.extractfile, entry)
    if entry.issym() or entry.islnk():
        return Member(name, "symlink" if entry.issym() else "hard link", open_entry, target)
    if entry.isdir():
        return Member(name, "directory", open_entry)
    return Member(name, "file" if entry.isfile() else "device or pipe", open_entry)


def _decode_name(name: bytes) -> str:
    try:
        text = name.decode()
    except UnicodeError:
        text = name.decode("latin-1")
    return text.replace("\\", "/")


class _TarStream:
    """Adds what `tarfile` lacks: a limit on the size of headers, and the detection of a premature end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._last_data = b""
        self.start_header()

    def start_header(self) -> None:
        self.read_count = 0
        self.read_limit: int | None = MAX_TAR_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.read_count += size
        if self.read_limit and not 0 <= size <= self.read_count <= self.read_limit:
            raise tarfile.ReadError(f"a header is over the limit of {self.read_limit >> 20} MB")
        self._last_data = self._file.read(size)
        return self._last_data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def check_end(self) -> None:
        """Require the end-of-archive marker. Reading the padding after it also verifies a compressor's checksum."""
        if self._last_data != bytes(tarfile.BLOCKSIZE) or self._file.read(MAX_TAR_HEADER_BYTES).strip(b"\0"):
            raise tarfile.ReadError("no valid end-of-archive marker")
