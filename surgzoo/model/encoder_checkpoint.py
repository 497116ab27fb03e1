"""Gets the checkpoint of an encoder from a local file or the Hub, with the record of its source."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from surgzoo import schema
from surgzoo.checkpoint.config import Mean, Std
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.hub.client import Repo, is_model_address
from surgzoo.hub.weight_files import FileAddress, download_optional_file, download_weights_file, fetch_license
from surgzoo.model.checkpoint_file import read_checkpoint_file
from surgzoo.utils.files import PathLike, compute_sha256, read_json

LOCAL_FILE_NAME = "a local file"  # stored in config.json in place of the path

# The keys under which training scripts nest a state dict, in order of preference.
CONTAINER_KEYS = (
    "teacher", "target_encoder", "state_dict_ema", "model_ema", "ema", "state_dict", "model_state_dict", "model",
    "module", "net", "network", "encoder", "backbone", "student",
)  # fmt: skip


@dataclass(frozen=True)
class Normalization:
    """The input normalization in the config.json of a timm or surgzoo repository."""

    mean: Mean | None = None
    std: Std | None = None


@dataclass(frozen=True)
class EncoderCheckpoint:
    """The state dict in a checkpoint file."""

    tensors: dict[str, Tensor]
    location: str  # the path or address, for error messages only
    name: str  # the address with its commit, or `LOCAL_FILE_NAME`
    sha256: str
    license: str | None
    normalization: Normalization | None


def fetch_encoder_checkpoint(location: PathLike) -> EncoderCheckpoint:
    """Read a local file, or download and read the file at a Hub address."""
    if not isinstance(location, str | os.PathLike) or not str(location):
        raise ConfigError(f"`encoder_weights=`: expected a file path or a Hub address, got {location!r:.80}.")
    license_id = None
    normalization = None
    if is_model_address(location):
        address = FileAddress.parse(location)
        path, pinned_address = download_weights_file(address)
        name = str(pinned_address)
        license_id = fetch_license(pinned_address.repo)
        if not address.file_name:  # otherwise config.json may describe another file
            normalization = _fetch_normalization(pinned_address.repo)
    else:
        path = Path(location).expanduser()
        name = LOCAL_FILE_NAME

    tensors = _unwrap_state_dict(read_checkpoint_file(path), str(location))
    sha256 = compute_sha256(path)
    return EncoderCheckpoint(tensors, str(location), name, sha256, license_id, normalization)


def _fetch_normalization(repo: Repo) -> Normalization | None:
    path = download_optional_file(repo, "config.json")
    document = read_json(path) if path else None
    if isinstance(document, dict):
        document = document.get("pretrained_cfg", document)
    if not isinstance(document, dict):
        return None
    values = {"mean": document.get("mean"), "std": document.get("std")}
    return schema.parse(Normalization, values, f"config.json of {repo}")


def _unwrap_state_dict(content: Mapping[str, Any], location: str) -> dict[str, Tensor]:
    """Return the tensors of the innermost preferred container."""
    for _ in CONTAINER_KEYS:  # bounded, since a pickled dictionary can contain itself
        containers = [content.get(key) for key in CONTAINER_KEYS]
        container = next((item for item in containers if isinstance(item, Mapping) and item), None)
        if container is None:
            break
        content = container
    tensors = {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    if not tensors:
        raise SurgzooError(
            f"{location} has no state dict under a known key (its keys: {list(content)!s:.200}). "
            "Save only the encoder's weights, with torch.save(encoder.state_dict(), path)."
        )
    return tensors
