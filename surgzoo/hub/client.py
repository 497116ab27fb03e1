"""Model addresses on the Hugging Face Hub, and verified downloads of a single commit."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from surgzoo.errors import ConfigError, HubError
from surgzoo.hub.errors import HubUnavailableError, translate_hub_errors
from surgzoo.utils.files import compute_sha256, write_files

if TYPE_CHECKING:
    from huggingface_hub import ModelInfo
    from huggingface_hub.hf_api import RepoSibling

logger = logging.getLogger(__name__)

HUB_PREFIX = "hf-hub:"
LIBRARY_NAME = "surgzoo"  # the model card's tag, by which `search` filters
REQUEST_TIMEOUT = 15  # seconds

_DEFAULT_REVISION = "main"
_DOWNLOAD_COUNTER_FILE = "config.json"  # the Hub counts each GET and HEAD request for it as a download
_ADDRESS_PATTERN = re.compile(rf"(?:{HUB_PREFIX})?(?P<id>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w./+-]*))?", re.ASCII)


@dataclass(frozen=True)
class Repo:
    """A model repository, with an optional branch, tag or commit."""

    id: str
    revision: str | None = None

    @classmethod
    def parse(cls, address: object) -> Self:
        """Parse `[hf-hub:]ORG/NAME[@REVISION]`."""
        match = _ADDRESS_PATTERN.fullmatch(str(address).strip())
        if not match or ".." in match[0]:
            raise ConfigError(
                f"Invalid Hub address {str(address)!r}: expected {HUB_PREFIX}ORG/NAME or {HUB_PREFIX}ORG/NAME@REVISION."
            )
        return cls(match["id"], match["revision"])

    def __str__(self) -> str:
        suffix = f"@{self.revision}" if self.revision else ""
        return f"{HUB_PREFIX}{self.id}{suffix}"


def is_model_address(model: object) -> bool:
    return str(model).startswith(HUB_PREFIX)


def fetch_model_info(repo: Repo) -> ModelInfo:
    """Request the commit hash, the visibility and the file list of `repo`."""
    from huggingface_hub import model_info

    revision = repo.revision or _DEFAULT_REVISION
    with translate_hub_errors(repo):
        info = model_info(repo.id, revision=revision, files_metadata=True, timeout=REQUEST_TIMEOUT)
    if not re.fullmatch("[0-9a-f]{40}", info.sha or ""):  # it becomes a directory name in the cache
        raise HubError(f"The Hub returned an invalid commit hash for {repo}: {info.sha!r:.80}. Check HF_ENDPOINT.")
    return info


def download_snapshot(repo: Repo, size_limits: Mapping[str, int], required_names: tuple[str, ...]) -> Path:
    """Download the files in `size_limits` from one commit, and return their directory in the Hub cache.

    No other file is fetched. If the Hub is unavailable, the last complete download is returned.
    """
    cached_directory = _find_cached_snapshot(repo, required_names)
    cached_commit = cached_directory.name if cached_directory else None
    if cached_directory and cached_commit == repo.revision:  # a commit is immutable
        return cached_directory

    try:
        info = fetch_model_info(repo)
    except HubUnavailableError as error:
        if not cached_directory:
            raise HubUnavailableError(f"{error} There is no copy in the cache.") from error
        logger.warning("%s Using the cached copy of commit %.7s.", error, cached_commit)
        return cached_directory

    missing_names = set(required_names) - {file.rfilename for file in info.siblings or ()}
    if missing_names:
        raise HubError(f"{repo} has no {min(missing_names)}, so it is not a surgzoo model. Check the repository name.")
    paths = download_files(repo, info, size_limits)
    commit = str(info.sha)
    if commit not in (cached_commit, repo.revision):
        # Written last, so that a failed download leaves the revision pointing at the previous commit.
        _write_cache_file(repo, f"refs/{repo.revision or _DEFAULT_REVISION}", commit.encode())
    return paths[required_names[0]].parent


def download_files(repo: Repo, info: ModelInfo, size_limits: Mapping[str, int]) -> dict[str, Path]:
    """Download each file of commit `info.sha` that is in `size_limits`, which maps names to maximum byte counts."""
    files = [file for file in info.siblings or () if file.rfilename in size_limits]
    for file in files:
        size_limit = size_limits[file.rfilename]
        if (file.size or 0) > size_limit:
            raise HubError(
                f"{file.rfilename} in {repo} is over the limit of {size_limit >> 20:,} MB. Check the repository name."
            )
    commit = str(info.sha)
    return {
        file.rfilename: _find_cached_file(repo.id, file.rfilename, commit) or _download_file(repo, commit, file)
        for file in files
    }


def download_without_cache(repo: Repo, filenames: Sequence[str], directory: Path, *, uses_token: bool) -> None:
    """Download files from the Hub itself into the empty `directory`, even if the Hub cache has them."""
    from huggingface_hub import hf_hub_download

    for filename in filenames:
        with translate_hub_errors(f"the download of {filename} from {repo}"):
            hf_hub_download(
                repo.id, filename, revision=repo.revision, local_dir=directory, force_download=True, token=uses_token
            )


def _download_file(repo: Repo, commit: str, file: RepoSibling) -> Path:
    from huggingface_hub import hf_hub_download

    subject = f"the download of {file.rfilename} from {repo}"
    with translate_hub_errors(subject):
        if file.rfilename == _DOWNLOAD_COUNTER_FILE:
            content = _request_file(repo, commit, file.rfilename)
            if len(content) != file.size:
                raise HubError(f"Discarded {subject}: expected {file.size} bytes, got {len(content)}. Retry.")
            path = _write_cache_file(repo, f"snapshots/{commit}/{file.rfilename}", content)
        else:
            path = Path(hf_hub_download(repo.id, file.rfilename, revision=commit))
    if file.lfs:  # huggingface_hub verifies only the size
        digest = compute_sha256(path)
        if digest != file.lfs.sha256:
            path.resolve().unlink()
            path.unlink(missing_ok=True)
            raise HubError(f"Discarded {subject}: its SHA-256 checksum does not match. Retry.")
    return path


def _request_file(repo: Repo, commit: str, filename: str) -> bytes:
    """Return a file's content with one GET request; `hf_hub_download` sends a HEAD request first."""
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    url = hf_hub_url(repo.id, filename, revision=commit)
    headers = build_hf_headers(headers={"X-HF-Download-Counter": "1"})  # as huggingface_hub tags its downloads
    response = get_session().get(url, headers=headers, timeout=REQUEST_TIMEOUT)
    hf_raise_for_status(response)
    return response.content


def _write_cache_file(repo: Repo, relative_path: str, content: bytes) -> Path:
    """Store a file in the Hub cache, whose layout accepts regular files instead of symlinks to blobs."""
    from filelock import FileLock
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    cache_directory = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    directory_name = repo_folder_name(repo_id=repo.id, repo_type="model")
    path = cache_directory / directory_name / relative_path
    lock_path = cache_directory / ".locks" / directory_name / f"{LIBRARY_NAME}.lock"
    with FileLock(lock_path):  # the runs of a study load a model concurrently
        write_files({path: content})
    return path


def _find_cached_snapshot(repo: Repo, required_names: tuple[str, ...]) -> Path | None:
    """Return the cached directory of the revision, if it contains every required file."""
    paths = [_find_cached_file(repo.id, filename, repo.revision) for filename in required_names]
    return paths[0].parent if paths[0] and all(paths) else None


def _find_cached_file(repo_id: str, filename: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo_id, filename, revision=revision)
    return Path(path) if isinstance(path, str) else None
