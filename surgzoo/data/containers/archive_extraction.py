"""Extracts one archive. It creates only directories, regular files and hard links, so nothing can lead outside."""

import hashlib
import posixpath
import shutil
import tarfile
from contextlib import closing
from errno import EEXIST, EINVAL, EISDIR, EMLINK, ENAMETOOLONG, ENOTDIR
from pathlib import Path

from surgzoo.data.containers.archive_formats import CORRUPTION_ERRORS, Member, iterate_members
from surgzoo.data.containers.budget import ExtractionBudget
from surgzoo.data.file_index import MAX_DEPTH
from surgzoo.errors import DatasetError, SurgzooError
from surgzoo.utils.console import track_progress
from surgzoo.utils.files import compute_sha256
from surgzoo.utils.text import get_first_line

MAX_LINK_CHAIN = 40  # as in Linux

_CONTENT_ERRNOS = (None, EINVAL, EMLINK)  # the other errors are about the cache's disk
_NAME_ERRNOS = (EEXIST, EISDIR, ENOTDIR, ENAMETOOLONG)


def extract_archive(archive: Path, directory: Path, budget: ExtractionBudget) -> list[str]:
    """Extract `archive` into the new `directory`, and describe each link whose target is not in the archive."""
    directory.mkdir()
    extraction = _Extraction(archive, directory, budget)
    try:
        with closing(iterate_members(archive, budget)) as members:
            for member in track_progress(members, None, "Extracting"):
                extraction.write_member(member)
        return extraction.resolve_links()
    except SurgzooError:
        raise
    except NotImplementedError as error:
        raise DatasetError(
            f"{archive} uses an unsupported zip feature ({get_first_line(error)}). Extract it and pass the directory."
        ) from None
    except (*CORRUPTION_ERRORS, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in _CONTENT_ERRNOS:
            raise
        raise DatasetError(
            f"{archive} is truncated, corrupt, or not a complete zip or tar archive ({get_first_line(error)}). "
            "Download or create it again, as a single file."
        ) from None


class _Extraction:
    """The state of one extraction. A name is a normalized POSIX path relative to `directory`."""

    def __init__(self, archive: Path, directory: Path, budget: ExtractionBudget) -> None:
        self._archive = archive
        self._directory = directory
        self._budget = budget
        self._link_targets: dict[str, str] = {}

    def write_member(self, member: Member) -> None:
        try:
            name = self._validate_name(member)
            self._write_entry(member, name)
        except OSError as error:
            if error.errno not in _NAME_ERRNOS:
                raise
            cause = "is too long" if error.errno == ENAMETOOLONG else "conflicts with an earlier member's"
            raise self._create_error(member, f"whose name {cause}") from None

    def resolve_links(self) -> list[str]:
        """Replace each link with the content of its target, and describe those that have none."""
        broken_links = []
        for name, target in self._link_targets.items():
            if self._resolve_name(name) is None:
                broken_links.append(f"{name!r} -> {target!r}")
            else:
                (self._directory / name).unlink()
                self._link_content(name, name, ancestors=[posixpath.dirname(name)])
        return broken_links

    def _write_entry(self, member: Member, name: str) -> None:
        path = self._directory / name
        if member.kind == "directory":
            path.mkdir(parents=True, exist_ok=True)
            return
        if member.kind == "file" and name not in self._link_targets and path.is_file():
            with member.open() as source:
                if hashlib.file_digest(source, "sha256").hexdigest() == compute_sha256(path):
                    return  # the same file was added twice
        elif member.kind == "hard link":
            target = posixpath.normpath(member.target.lstrip("/"))
            if target == name:  # tar's entry for a file that it was given twice
                return
            self._link_targets[name] = target
        elif member.kind == "symlink":
            self._link_targets[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), member.target))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            if member.kind == "file":
                with member.open() as source:
                    shutil.copyfileobj(source, file)
            else:
                file.write(member.target.encode())  # stays if the target is missing, as in `zipfile`

    def _validate_name(self, member: Member) -> str:
        if member.kind == "device or pipe":
            raise self._create_error(member, "which is a device or a pipe")
        if member.name.strip("/").count("/") >= MAX_DEPTH:
            raise self._create_error(member, f"which is over the limit of {MAX_DEPTH} levels")
        if ".." in member.name.split("/"):
            raise self._create_error(member, "whose `..` could lead outside the archive")
        try:
            # This removes a leading slash, and rejects a drive letter on Windows.
            return posixpath.normpath(tarfile.data_filter(tarfile.TarInfo(member.name), str(self._directory)).name)
        except tarfile.FilterError:
            raise self._create_error(member, "which leads outside the archive") from None

    def _resolve_name(self, name: str) -> str | None:
        """Return the name of the file or directory that `name` leads to, or None if that is not in the archive."""
        for _ in range(MAX_LINK_CHAIN):
            components = name.split("/")
            if components[0] in ("", "..") or len(components) > MAX_DEPTH or ":" in components[0]:
                return None
            prefixes = ("/".join(components[:count]) for count in range(1, len(components) + 1))
            link = next((prefix for prefix in prefixes if prefix in self._link_targets), None)
            if link is None:
                return name if posixpath.exists(self._directory / name) else None
            name = posixpath.normpath(self._link_targets[link] + name.removeprefix(link))
        return None

    def _link_content(self, source: str, destination: str, ancestors: list[str]) -> None:
        """Hard-link `source` recursively. A link to one of the `ancestors` or above is a cycle, which `Tree` skips."""
        target = self._resolve_name(source)
        if target is None or target == "." or any(f"{name}/".startswith(f"{target}/") for name in ancestors):
            return
        target_path = self._directory / target
        if not target_path.is_dir():
            (self._directory / destination).hardlink_to(target_path)
            return
        child_names = sorted(child.name for child in target_path.iterdir())
        (self._directory / destination).mkdir()
        for child_name in child_names:
            self._budget.reserve_file(self._archive, 0)
            self._link_content(f"{target}/{child_name}", f"{destination}/{child_name}", [*ancestors, target])

    def _create_error(self, member: Member, cause: str) -> DatasetError:
        return DatasetError(f"{self._archive} contains {member.name!r:.200}, {cause}. Create the archive without it.")
