"""Finds the local files that `data` refers to, which may require a download and the extraction of archives."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from surgzoo.data.containers.archive_formats import ARCHIVE_SUFFIX, detect_archive_format, read_header
from surgzoo.data.containers.archive_layout import ArchiveSet, extract_archives, find_archives
from surgzoo.data.containers.origins import restore_paths_in_errors
from surgzoo.data.dataset import Listing
from surgzoo.data.file_index import Tree
from surgzoo.data.manifest import MANIFEST_NAMES
from surgzoo.data.phantom import PHANTOM_NAME
from surgzoo.errors import ConfigError, DatasetError
from surgzoo.hub.datasets import download_dataset, is_dataset_address
from surgzoo.imaging.unsupported_formats import describe_unsupported_file
from surgzoo.utils.files import PathLike

_PARQUET_SIGNATURE = b"PAR1"


@dataclass(frozen=True)
class Location:
    """The local files of a dataset."""

    path: Path  # a directory, a YAML file or a Parquet file
    is_untrusted: bool = False  # from a download or an archive, so its files must not refer to the user's own
    archive_root: Path | None = None  # the archive, or the directory of archives, that `path` was extracted from
    origins: dict[str, str] = field(default_factory=dict)  # see `Listing.origins`

    @property
    def is_yaml(self) -> bool:
        return self.path.is_file() and self.path.suffix.lower() in (".yaml", ".yml")

    def follow_manifest(self, manifest_path: Path, path: str | None, images: str | None = None) -> "Location":
        """Return the dataset root for the keys `path` and `images` of a manifest, which the caller has validated."""
        is_download = is_dataset_address(path)
        root = _download_files(str(path)) if is_download else manifest_path.parent / (path or "")
        if not (root.is_dir() or _is_container(root)):
            raise ConfigError(
                f"`path` in {manifest_path} is {root}, which is not a directory, an archive or a Parquet file. "
                "Correct it."
            )
        location = replace(self, path=root, is_untrusted=self.is_untrusted or is_download)
        return location if images and (root / images).is_dir() else location.extract_archives()

    def extract_archives(self) -> "Location":
        """Return the extracted copy if `path` is an archive or a directory of archives, and else this location."""
        if self.path.is_dir():
            archive_set = find_archives(self.path)
        else:
            archive_set = ArchiveSet(self.path, [self.path], []) if _is_archive(self.path) else None
        if not archive_set:
            return self
        if self.archive_root:
            raise DatasetError(
                f"{archive_set.archives[0]} is an archive inside an archive. "
                "Extract the outer archive and pass the directory."
            )
        path, origins = extract_archives(archive_set)
        location = Location(path, is_untrusted=True, archive_root=self.path, origins=origins)
        with location.translate_errors():
            return location.extract_archives()  # raises for nested archives

    def create_tree(self) -> Tree:
        if self.path.is_file():
            return _FileTree(self.path, trust_links=self.is_untrusted)
        return Tree(self.path, trust_links=self.is_untrusted)  # the Hub cache consists of symlinks

    def annotate(self, listing: Listing) -> None:
        """Record in `listing` where its files came from."""
        listing.root = self.archive_root or self.path
        listing.origins |= self.origins

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context in which errors name the user's files instead of their copies in the cache."""
        return restore_paths_in_errors(self.origins)


class _FileTree(Tree):
    """A tree of one file, without the unrelated files in its directory."""

    def __init__(self, path: Path, *, trust_links: bool) -> None:
        self._file_name = path.name
        super().__init__(path.parent, trust_links=trust_links)

    def _index_directory(self, directory: Path, resolved_chain: tuple[Path, ...]) -> None:
        self.files[directory] = [self._file_name]
        self.subdirectories[directory] = []


def is_local_dataset(data: PathLike) -> bool:
    return data != PHANTOM_NAME and not is_dataset_address(data)


def locate_dataset(data: PathLike) -> Location:
    """Return the directory or the file that `data` refers to."""
    is_download = is_dataset_address(data)
    path = _download_files(str(data)) if is_download else Path(data).expanduser()
    location = Location(path, is_untrusted=is_download)
    if location.is_yaml or any((path / name).exists() for name in MANIFEST_NAMES):
        return location  # the manifest may select other files than the archives beside it
    if path.is_dir() or _is_container(path):
        return location.extract_archives()
    if message := describe_unsupported_file(path):
        raise DatasetError(message)
    cause = "is a file of another type" if path.exists() else "does not exist"
    raise DatasetError(
        f"The dataset {path} {cause}. Expected a directory, a zip or tar archive, a Parquet file, a dataset.yaml, "
        "hf://datasets/ORG/NAME or `phantom`."
    )


def _download_files(address: str) -> Path:
    path = download_dataset(address)
    if not (path.is_dir() or _is_container(path)):
        raise DatasetError(f"{address} is a file, but not an archive or a Parquet file. Pass its directory.")
    return path


def _is_container(path: Path) -> bool:
    if not path.is_file():
        return False
    return _is_archive(path) or path.suffix.lower() == ".parquet" or _has_parquet_signature(path)


def _has_parquet_signature(path: Path) -> bool:
    """Detect the target of a symlink into a file store, which has no suffix."""
    return not path.suffix and read_header(path).startswith(_PARQUET_SIGNATURE)


def _is_archive(path: Path) -> bool:
    return bool(ARCHIVE_SUFFIX.search(path.name) or detect_archive_format(path))
