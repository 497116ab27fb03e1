"""Downloads a weights file of a third-party repository on the Hugging Face Hub."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from surgzoo.errors import ConfigError, HubError, SurgzooError
from surgzoo.hub.client import HUB_PREFIX, Repo
from surgzoo.hub.errors import translate_hub_errors
from surgzoo.utils.files import MAX_YAML_BYTES, parse_yaml, read_bytes

DEFAULT_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")

_ADDRESS_PATTERN = re.compile(
    rf"(?P<repo>{HUB_PREFIX}[^/@]+/[^/@]+)(?:/(?P<file>\w[\w.,+= -]*(?:/\w[\w.,+= -]*)*))?(?P<revision>@.*)?"
)


@dataclass(frozen=True)
class FileAddress:
    """A file in a model repository. Without `file_name`, it is the first of `DEFAULT_FILE_NAMES` that exists."""

    repo: Repo
    file_name: str | None = None

    @classmethod
    def parse(cls, address: object) -> Self:
        """Parse `hf-hub:ORG/NAME[/FILE][@REVISION]`."""
        match = _ADDRESS_PATTERN.fullmatch(str(address).strip())
        if not match:
            raise ConfigError(f"Invalid Hub address {str(address)!r}: expected {HUB_PREFIX}ORG/NAME[/FILE][@REVISION].")
        return cls(Repo.parse(match["repo"] + (match["revision"] or "")), match["file"])

    def __str__(self) -> str:
        file_suffix = f"/{self.file_name}" if self.file_name else ""
        revision_suffix = f"@{self.repo.revision}" if self.repo.revision else ""
        return f"{HUB_PREFIX}{self.repo.id}{file_suffix}{revision_suffix}"


def download_weights_file(address: FileAddress) -> tuple[Path, FileAddress]:
    """Return the file's path in the Hub cache, and its address with the file name and the commit."""
    file_names = (address.file_name,) if address.file_name else DEFAULT_FILE_NAMES
    for file_name in file_names:
        if path := download_optional_file(address.repo, file_name):
            commit = path.parts[-1 - len(PurePosixPath(file_name).parts)]  # snapshots/<commit>/<file name>
            return path, FileAddress(replace(address.repo, revision=commit), file_name)
    raise HubError(
        f"{address.repo} has no {' or '.join(file_names)}. Name its weights file, as in "
        f"{HUB_PREFIX}{address.repo.id}/FILE."
    )


def fetch_license(repo: Repo) -> str | None:
    """Return the license in the repository's model card, or None if no readable card states one."""
    try:
        path = download_optional_file(repo, "README.md")
        card = read_bytes(path, MAX_YAML_BYTES) if path else b""
        front_matter = card.removeprefix(b"---").partition(b"\n---")[0] if card.startswith(b"---") else b""
        metadata = parse_yaml(front_matter, f"README.md of {repo}")
    except SurgzooError:  # the weights are usable without it, and their license is then recorded as unknown
        return None
    license_id = metadata.get("license") if isinstance(metadata, dict) else None
    return license_id if isinstance(license_id, str) else None


def download_optional_file(repo: Repo, file_name: str) -> Path | None:
    """Return the file's path in the Hub cache, or None if the repository has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        with translate_hub_errors(FileAddress(repo, file_name)):
            return Path(hf_hub_download(repo.id, file_name, revision=repo.revision))
    except HubError as error:
        # The cache also records which files do not exist, so that the answer is the same offline.
        cache_entry = try_to_load_from_cache(repo.id, file_name, revision=repo.revision)
        is_cached_as_missing = cache_entry is not None and not isinstance(cache_entry, str)
        if is_cached_as_missing or isinstance(error.__cause__, RemoteEntryNotFoundError):
            return None
        raise
