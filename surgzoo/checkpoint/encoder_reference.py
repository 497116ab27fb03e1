"""`encoder.json`: the file on the Hub that contains the frozen encoder, which packaged weights do not store."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from surgzoo import schema
from surgzoo.checkpoint.directory import MAX_FILE_BYTES, WEIGHTS_NAME, read_weights
from surgzoo.errors import ConfigError, HubError, SurgzooError
from surgzoo.hub.client import Repo, download_snapshot
from surgzoo.utils.files import compute_sha256, read_json
from surgzoo.utils.text import format_count

REFERENCE_NAME = "encoder.json"

_BACKBONE_PREFIX = "encoder.backbone."


@dataclass(frozen=True)
class EncoderReference:
    """The `model.safetensors` of one commit of a Hub repository."""

    repository: str
    revision: str
    sha256: str
    tensors: dict[str, str]  # the key in that file, by the key in the model's state dict

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{40}", self.revision):
            raise ConfigError(f"revision: expected a full commit hash, got {self.revision!r}.")


def create_encoder_reference(weights: Mapping[str, Tensor], repo: Repo) -> EncoderReference:
    """Refer to the file in `repo`. Raise unless it contains each backbone tensor of `weights`, bit for bit."""
    directory = _download_encoder(repo)
    # Tensors are matched by content, since timm's feature extractors rename the keys.
    file_keys = {_compute_tensor_id(tensor): key for key, tensor in read_weights(directory).items()}
    tensor_ids = {
        key: _compute_tensor_id(tensor) for key, tensor in weights.items() if key.startswith(_BACKBONE_PREFIX)
    }
    changed_keys = [key for key, tensor_id in tensor_ids.items() if tensor_id not in file_keys]
    if changed_keys:
        raise SurgzooError(
            f"The model's encoder differs from {repo} in {format_count(len(changed_keys), 'tensor')}, such as "
            f"{changed_keys[0]}. Freeze the encoder for the whole run, or omit `encoder=` to store it."
        )
    return EncoderReference(
        repository=repo.id,
        revision=directory.name,
        sha256=compute_sha256(directory / WEIGHTS_NAME),
        tensors={key: file_keys[tensor_id] for key, tensor_id in tensor_ids.items()},
    )


def fetch_referenced_encoder(directory: Path) -> dict[str, Tensor]:
    """Return the tensors that the packaged model in `directory` refers to, if any. A cached file needs no request."""
    path = directory / REFERENCE_NAME
    if not path.is_file():
        return {}
    reference = schema.parse(EncoderReference, read_json(path), str(path))
    repo = Repo.parse(f"{reference.repository}@{reference.revision}")
    encoder_path = _download_encoder(repo) / WEIGHTS_NAME
    sha256 = compute_sha256(encoder_path)
    if sha256 != reference.sha256:
        raise SurgzooError(
            f"The encoder {repo} has the wrong SHA-256 checksum: expected {reference.sha256}, got {sha256}. "
            f"Delete {encoder_path.resolve()} and retry."
        )
    tensors = read_weights(encoder_path.parent)
    return {key: tensors[file_key] for key, file_key in reference.tensors.items() if file_key in tensors}


def _download_encoder(repo: Repo) -> Path:
    try:
        return download_snapshot(repo, {WEIGHTS_NAME: MAX_FILE_BYTES[WEIGHTS_NAME]}, required_names=(WEIGHTS_NAME,))
    except HubError as error:
        raise HubError(f"Cannot get the model's frozen encoder, which is downloaded once: {error}") from error


def _compute_tensor_id(tensor: Tensor) -> tuple[torch.dtype, torch.Size, bytes]:
    content = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return tensor.dtype, tensor.shape, hashlib.sha256(content.data).digest()
