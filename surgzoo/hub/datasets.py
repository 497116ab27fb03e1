"""Downloads `hf://datasets/ORG/NAME` into the Hub cache."""

import glob
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from surgzoo.errors import ConfigError, HubError
from surgzoo.hub.errors import format_reason, translate_hub_errors

if TYPE_CHECKING:
    from huggingface_hub import HfUri


def is_dataset_address(data: object) -> bool:
    return isinstance(data, str) and data.startswith("hf://")


def download_dataset(address: str) -> Path:
    """Download a dataset repository, or one directory or file of it, and return the local path."""
    from huggingface_hub import snapshot_download

    uri = _parse_address(address)
    escaped_path = glob.escape(uri.path_in_repo)
    patterns = [escaped_path, f"{escaped_path}/*"] if escaped_path else None
    with translate_hub_errors(address):
        snapshot = snapshot_download(uri.id, repo_type="dataset", revision=uri.revision, allow_patterns=patterns)
    path = Path(snapshot, uri.path_in_repo)
    if not path.exists():
        raise HubError(f"{address} has no directory or file {uri.path_in_repo!r}. In a branch name, write / as %2F.")
    return path


def _parse_address(address: str) -> "HfUri":
    from huggingface_hub import parse_hf_uri
    from huggingface_hub.errors import HfUriError

    message = f"{address} is not of the form hf://datasets/ORG/NAME[@REVISION][/PATH]"
    try:
        uri = parse_hf_uri(address)
    except HfUriError as error:
        raise ConfigError(f"{message} ({format_reason(error)}).") from None
    if uri.type != "dataset":
        raise ConfigError(f"{message}: it names a {uri.type}.")
    # Both components become paths in the cache. `PureWindowsPath` splits at either separator.
    for path in map(PureWindowsPath, (uri.revision or "", uri.path_in_repo)):
        if path.anchor or ".." in path.parts:
            raise ConfigError(f"{message}: REVISION and PATH must be relative, without `..`.")
    return uri
