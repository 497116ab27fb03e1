"""The overwrite rule: an output file is replaced only if surgzoo wrote it, for the same input, and it is unedited.

An empty file may be replaced too, and an input never. The evidence is a hidden manifest in the output directory, so
the rule is the same for every file format.
"""

import hashlib
import json
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from surgzoo.errors import MultipleErrors, SurgzooError
from surgzoo.utils.files import PathLike, compute_sha256, write_files

MANIFEST_NAME = ".surgzoo-outputs"

_HASH_LENGTH = 24  # hex digits

_COMPACTION_SLACK = 64  # lines

_LOCK_POLL_SECONDS = 0.002

_LEASE_SECONDS = 10

_LEASE_RENEWAL_SECONDS = 1


class Conflict(StrEnum):
    IS_INPUT = "is an input of this command"
    UNRECORDED = "is not recorded as written by surgzoo"
    OTHER_INPUT = "was written for a different input or command"
    EDITED = "was edited after surgzoo wrote it"


def compute_input_id(command: str, *inputs: object) -> str:
    """Hash a command and its inputs: paths, names, in-memory models, or lists of these."""
    groups = [value if isinstance(value, list | tuple) else [value] for value in inputs]
    descriptions = [[_describe_input(item) for item in group] for group in groups]
    return _hash_bytes(json.dumps([command, descriptions]).encode())


class OutputDirectory:
    """Checks and writes files at any depth below `path`. Threads and processes may share one directory.

    `option` is the parameter that error messages name, such as "`out=`".
    """

    def __init__(self, path: Path, option: str) -> None:
        self.path = path
        self._option = option
        self._manifest = _Manifest(path)

    def check_overwrite(self, input_ids: Mapping[Path, str], inputs: Iterable[Path] = ()) -> None:
        """Raise unless each path may be written for its input id. `inputs` are the files that the command reads."""
        with _translate_errors(self.path):
            self._check_writable()
            existing = {path: input_id for path, input_id in input_ids.items() if path.exists()}
            input_inodes = {_get_inode(path) for path in inputs if path.is_file()} if existing else set()
            problems = []
            for path, input_id in existing.items():
                is_input = _get_inode(path) in input_inodes
                conflict = Conflict.IS_INPUT if is_input else self.find_conflict(path, input_id)
                if conflict:
                    problems.append(f"{path} {conflict}.")
        if problems:
            headline = f"These files would be overwritten. Move or delete them, or choose another {self._option}:"
            raise MultipleErrors(headline, problems)

    def find_conflict(self, path: Path, input_id: str) -> Conflict | None:
        with _translate_errors(path):
            if not path.exists() or (path.is_file() and path.stat().st_size == 0):
                return None
            record = self._manifest.get_record(path)
            if record is None or not path.is_file():
                return Conflict.UNRECORDED
            if record.input_id != input_id:
                return Conflict.OTHER_INPUT
            is_pending = record.lease_expiry is not None and path.stat().st_mtime <= record.lease_expiry
            if is_pending or _hash_file(path) in record.content_hashes:
                return None
            return Conflict.EDITED

    def has_manifest(self) -> bool:
        return self._manifest.get_path().is_file()

    def is_recorded(self, path: Path) -> bool:
        """Return whether surgzoo wrote a file at `path`, for any input."""
        with _translate_errors(path):
            return self._manifest.get_record(path) is not None

    def write_files(self, contents: Mapping[Path, bytes], input_id: str, *, durable: bool = True) -> None:
        """Replace the files atomically. The rule is applied again, since they may have changed after the check."""
        new_hashes = {path: _hash_bytes(content) for path, content in contents.items()}
        with self._lock_for_writing(contents, input_id):
            records = {}
            for path, new_hash in new_hashes.items():
                # A kill leaves either the old or the new content, so the record accepts both.
                old_hash = _hash_file(path) if path.exists() else new_hash
                records[path] = _Record(input_id, sorted({old_hash, new_hash}))
            self._manifest.append_records(records, durable=durable)
            write_files(contents, durable=durable)

    @contextmanager
    def write_in_place(self, paths: Sequence[Path], input_id: str) -> Iterator[Callable[[], None]]:
        """Create empty files that the caller fills incrementally, and yield a function to call before each write.

        That function renews a lease. After a kill the content is unknown, so the files count as unedited unless they
        were modified after the lease expired.
        """
        next_renewal = time.monotonic()

        def renew_lease() -> None:
            nonlocal next_renewal
            if time.monotonic() < next_renewal:
                return
            with _translate_errors(self.path), self._manifest.lock():
                next_renewal = time.monotonic() + _LEASE_RENEWAL_SECONDS
                paths[0].touch()  # reads the file system's clock, which may be a server's
                record = _Record(input_id, [], paths[0].stat().st_mtime + _LEASE_SECONDS)
                self._manifest.append_records(dict.fromkeys(paths, record), durable=False)

        self.write_files(dict.fromkeys(paths, b""), input_id, durable=False)
        try:
            yield renew_lease
        finally:
            with _translate_errors(self.path):
                records = {path: _Record(input_id, [_hash_file(path)]) for path in paths if path.exists()}
                with self._manifest.lock():
                    self._manifest.append_records(records, durable=False)

    def delete_files(self, paths: Sequence[Path], input_id: str) -> None:
        with self._lock_for_writing(paths, input_id):
            for path in paths:
                path.unlink(missing_ok=True)

    def _check_writable(self) -> None:
        ancestor = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise SurgzooError(f"{ancestor} is not a writable directory. Choose another {self._option}.")

    @contextmanager
    def _lock_for_writing(self, paths: Iterable[Path], input_id: str) -> Iterator[None]:
        with _translate_errors(self.path), self._manifest.lock():
            self.check_overwrite(dict.fromkeys(paths, input_id))
            yield


class OutputFile:
    """A single output, such as that of `--json`. The constructor applies the rule, so call it before the slow work."""

    def __init__(self, path: PathLike, option: str, command: str, *inputs: object) -> None:
        self.path = Path(path).expanduser()
        self._input_id = compute_input_id(command, *inputs)
        self._directory = OutputDirectory(self.path.parent, option)
        input_paths = [Path(value).expanduser() for value in inputs if isinstance(value, str | os.PathLike)]
        self._directory.check_overwrite({self.path: self._input_id}, input_paths)

    def write_bytes(self, content: bytes) -> None:
        self._directory.write_files({self.path: content}, self._input_id)


class _Record(NamedTuple):
    input_id: str
    content_hashes: list[str]
    lease_expiry: float | None = None  # a modification time; set while the file is written in place


class _Manifest:
    """An append-only log of JSON lines, in which the last record of a file name wins.

    The header holds a random token and the record count of the last compaction. A new token tells other processes to
    read the log from its start.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._thread_lock = threading.RLock()
        self._reset(b"")

    def get_record(self, path: Path) -> _Record | None:
        with self._thread_lock:
            self._read_new_lines()
            return self._records.get(self._get_name(path))

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._thread_lock:
            self._directory.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.get_path()}.lock", poll_interval=_LOCK_POLL_SECONDS):
                yield

    def append_records(self, records: Mapping[Path, _Record], *, durable: bool) -> None:
        """The caller holds the lock."""
        self._read_new_lines()
        if self._line_count >= self._line_limit:
            self._compact()
        named_records = {self._get_name(path): record for path, record in records.items()}
        with self.get_path().open("ab") as file:
            if file.tell() > self._offset:  # a killed process left an incomplete line
                file.write(b"\n")
            file.write(_encode_records(named_records))
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def _compact(self) -> None:
        """Drop superseded records and those of deleted files. The log doubles between calls, so the cost is linear."""
        records = {name: record for name, record in self._records.items() if (self._directory / name).exists()}
        header = f"{secrets.token_hex(8)} {len(records)}\n".encode()
        write_files({self.get_path(): header + _encode_records(records)})
        self._read_new_lines()

    def _read_new_lines(self) -> None:
        try:
            file = self.get_path().open("rb")
        except FileNotFoundError:
            self._reset(b"")
            return
        with file:
            header = file.readline()
            if header != self._header:
                self._reset(header)
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._line_count += 1
                with suppress(ValueError, TypeError):  # a corrupt line only makes its file unrecorded
                    name, input_id, content_hashes, lease_expiry = json.loads(line)
                    record = _Record(input_id, list(content_hashes), lease_expiry and float(lease_expiry))
                    self._records[str(name)] = record

    def _reset(self, header: bytes) -> None:
        self._header = header
        self._offset = len(header)
        self._records: dict[str, _Record] = {}
        self._line_count = 0
        self._line_limit = 0  # without a valid header, the next append rewrites the log
        with suppress(ValueError):
            _, record_count = header.split()
            self._line_limit = 2 * int(record_count) + _COMPACTION_SLACK

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self._directory).as_posix()

    def get_path(self) -> Path:
        # In a shared directory such as /tmp, one user cannot append to another's manifest.
        if os.name == "posix" and self._directory.stat().st_uid != os.getuid():
            return self._directory / f"{MANIFEST_NAME}-{os.getuid()}"
        return self._directory / MANIFEST_NAME


def _encode_records(records: Mapping[str, _Record]) -> bytes:
    return "".join(json.dumps([name, *record]) + "\n" for name, record in records.items()).encode()


def _describe_input(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        path = Path(value).expanduser()
        return str(path.resolve()) if path.exists() else os.fspath(value)
    config = getattr(value, "config", None)
    return f"<in-memory {getattr(config, 'name', type(value).__name__)}>"


def _get_inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_LENGTH]


def _hash_file(path: Path) -> str:
    return compute_sha256(path)[:_HASH_LENGTH]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SurgzooError(f"Cannot write {error.filename or path}: {error.strerror}.") from error
