"""Decides which archives make up a dataset, and arranges their content as one directory."""

import filecmp
import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypedDict

from surgzoo.data.containers.archive_extraction import extract_archive
from surgzoo.data.containers.archive_formats import ARCHIVE_SUFFIX
from surgzoo.data.containers.budget import ExtractionBudget
from surgzoo.data.containers.cached_directory import extract_once
from surgzoo.data.directory_names import IMAGE_DIRECTORY_NAMES, MASK_DIRECTORY_NAMES, classify_directory
from surgzoo.data.frame_names import NAMED_ID
from surgzoo.data.manifest import MANIFEST_NAMES
from surgzoo.data.split_directories import SPLIT_BY_NAME, parse_split_name
from surgzoo.errors import DatasetError
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.utils import overwrite
from surgzoo.utils.files import MAX_TEXT_FILE_BYTES, is_visible, read_bytes, write_files
from surgzoo.utils.text import format_count

log = logging.getLogger(__name__)

MAX_OTHER_FILES = 16  # in a directory of archives

_SIDECAR_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".xml", ".yaml", ".yml")  # annotations, class names and lists
_OUTPUT_MARKERS = {overwrite.MANIFEST_NAME, "settings.yaml"}  # of predictions, reports and runs
_LAYOUT_NAMES = {*IMAGE_DIRECTORY_NAMES, *MASK_DIRECTORY_NAMES, *SPLIT_BY_NAME}


class ArchiveSet(NamedTuple):
    """The archives of a dataset."""

    root: Path  # the only archive, or the directory that contains them
    archives: list[Path]
    sidecars: list[Path]  # text files beside the archives, which belong to the dataset


class _Layout(TypedDict):
    """The cached description of the extracted files."""

    root_name: str
    origins: dict[str, str]  # by directory in the copy, its path through an archive; both relative to their roots
    broken_links: dict[str, tuple[int, str]]  # by archive, their count and an example


def find_archives(directory: Path) -> ArchiveSet | None:
    """Return the archives below `directory`, unless it also has extracted frames, which then are the dataset."""
    readme_path = directory / "README.md"
    archives: list[Path] = []
    other_files: list[Path] = []
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        if parent != directory and not _OUTPUT_MARKERS.isdisjoint(file_names):
            directory_names.clear()
            continue
        for name in sorted(filter(is_visible, file_names)):
            (archives if ARCHIVE_SUFFIX.search(name) else other_files).append(parent / name)
        if len(other_files) > MAX_OTHER_FILES:
            return None
        directory_names[:] = sorted(
            name for name in directory_names if is_visible(name) and not _is_cycle(parent / name)
        )
    if not archives:
        return None
    readme = read_bytes(readme_path, MAX_TEXT_FILE_BYTES) if readme_path.is_file() else b""
    for path in other_files:
        is_illustration = path.relative_to(directory).as_posix().encode(errors="replace") in readme
        if path.suffix.lower() == ".parquet" or (path.suffix.lower() in IMAGE_SUFFIXES and not is_illustration):
            return None
    # The manifest is read in place, so that editing it does not extract the archives again.
    other_files = [path for path in other_files if path.name not in MANIFEST_NAMES]
    sidecars = [path for path in other_files if path.suffix.lower() in _SIDECAR_SUFFIXES]
    return ArchiveSet(directory, archives, sidecars)


def _is_cycle(directory: Path) -> bool:
    return directory.is_symlink() and any(
        parent.resolve().is_relative_to(directory.resolve()) for parent in directory.parents
    )


def extract_archives(archive_set: ArchiveSet) -> tuple[Path, dict[str, str]]:
    """Return the root directory of the cached copy, and its `Listing.origins`."""
    root, archives, sidecars = archive_set
    extract = partial(_write_layout, archive_set)
    directory, layout = extract_once(root, f"archives {root.absolute().name}", archives + sidecars, extract)
    copy_root = directory / layout["root_name"]
    for name, (link_count, example) in layout["broken_links"].items():
        links = format_count(link_count, "link")
        log.warning(
            "Not followed: %s in %s whose target is not in that archive, such as %s.", links, root / name, example
        )
    origins = {str(copy_root / name): str(root / origin) for name, origin in layout["origins"].items()}
    return copy_root, {str(copy_root): str(root)} | origins


def _write_layout(archive_set: ArchiveSet, directory: Path, budget: ExtractionBudget) -> _Layout:
    root, archives, sidecars = archive_set
    layout = _Layout(root_name=root.resolve().name or "dataset", origins={}, broken_links={})
    staging_directory = directory / ".staging"
    origins = []
    for archive in archives:
        name = archive.relative_to(root)
        if broken_links := extract_archive(archive, staging_directory, budget):
            layout["broken_links"][str(name)] = (len(broken_links), broken_links[0])
        stem = ARCHIVE_SUFFIX.sub("", archive.name).strip(". ") or "dataset"
        chain = _list_single_directories(staging_directory)
        if len(archives) == 1:
            wrappers = _find_root_wrappers(staging_directory, chain, stem)
            layout["root_name"] = wrappers[-1] if wrappers else stem  # some readers parse the root's name
            destination = Path()
            origins.append((destination, name.joinpath(*wrappers)))
        else:
            wrappers, subdirectory = _place_content(chain, stem)
            destination = name.parent / subdirectory
            origins.append((destination.joinpath(*chain[len(wrappers) :]), name.joinpath(*chain)))
        _merge_directory(staging_directory.joinpath(*wrappers), directory / layout["root_name"] / destination, archive)
        shutil.rmtree(staging_directory)

    archive_counts = Counter(path for path, _ in origins)
    layout["origins"] = {str(path): str(origin) for path, origin in origins if archive_counts[path] == 1}
    for sidecar in sidecars:
        name = sidecar.relative_to(root)
        budget.reserve_file(sidecar, sidecar.stat().st_size)
        write_files({directory / layout["root_name"] / name: read_bytes(sidecar, MAX_TEXT_FILE_BYTES)}, durable=False)
        layout["origins"][str(name)] = str(name)
    return layout


def _list_single_directories(directory: Path) -> list[str]:
    """Return the names of the nested directories that are each the only visible entry of their parent."""
    children = [child for child in directory.iterdir() if is_visible(child.name)]
    if len(children) != 1 or not children[0].is_dir():
        return []
    return [children[0].name, *_list_single_directories(children[0])]


def _is_wrapper(name: str) -> bool:
    """Return whether a directory's name says nothing about the split, the video or the role of its files."""
    return name.lower() not in _LAYOUT_NAMES and not NAMED_ID.search(name.lower())


def _find_root_wrappers(directory: Path, chain: Sequence[str], stem: str) -> Sequence[str]:
    """Return the path from the top of a single archive to the dataset's root, which is a prefix of `chain`."""
    if any(directory.joinpath(*chain, name).exists() for name in MANIFEST_NAMES):
        return chain
    if stem in chain:
        return chain[: chain.index(stem) + 1]
    return list(takewhile(_is_wrapper, chain))


def _place_content(chain: Sequence[str], stem: str) -> tuple[Sequence[str], str]:
    """Return the wrappers to remove from one of several archives, and a directory to add instead.

    Like `unzip`, this extracts beside the archive. It adds a directory where the archive's name would be lost, as for
    train.zip or images.zip, or where the files of several archives would be mixed.
    """
    if _is_wrapper(stem) and not (parse_split_name(stem) or classify_directory(stem)):
        return [], "" if chain else stem
    lowercase_chain = [name.lower() for name in chain]
    wrappers = list(takewhile(lambda name: _is_wrapper(name) and name.lower() != stem.lower(), chain))
    return wrappers, "" if stem.lower() in lowercase_chain else stem


def _merge_directory(source: Path, destination: Path, archive: Path) -> None:
    """Move the visible entries of `source` into `destination`, which earlier archives may have filled."""
    destination.mkdir(parents=True, exist_ok=True)
    for entry in [entry for entry in source.iterdir() if is_visible(entry.name)]:
        target = destination / entry.name
        if not target.exists():
            entry.rename(target)
        elif entry.is_dir() and target.is_dir():
            _merge_directory(entry, target, archive)
        elif not filecmp.cmp(entry, target, shallow=False):
            raise DatasetError(
                f"{archive} and another archive beside it have different files named {source.name}/{entry.name}. "
                "Pass one archive, or extract them into separate directories."
            )
