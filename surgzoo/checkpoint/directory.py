"""Reads and writes model directories. Reading one executes no code from it and unpickles nothing."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from surgzoo import schema
from surgzoo.checkpoint.architecture_card import (
    RegisteredWeights,
    check_weights_installed,
    find_registered_weights,
    suggest_weights,
)
from surgzoo.checkpoint.config import FORMAT_VERSION, ModelConfig
from surgzoo.checkpoint.model_card import render_model_card
from surgzoo.errors import ConfigError, HubError, SurgzooError
from surgzoo.hub.client import Repo, download_snapshot, is_model_address
from surgzoo.utils.files import MAX_YAML_DEPTH, PathLike, encode_json, read_bytes, write_files
from surgzoo.utils.text import get_first_line

CONFIG_NAME = "config.json"
WEIGHTS_NAME = "model.safetensors"
CARD_NAME = "README.md"
MAX_FILE_BYTES = {CONFIG_NAME: 64 << 20, WEIGHTS_NAME: 64 << 30, CARD_NAME: 1 << 20}

# The layout of a run directory.
_RUN_FILE_NAMES = ("settings.yaml", "split.json")  # `train` writes these before the first epoch
_BEST_CHECKPOINT_NAME = "model"
_LAST_CHECKPOINT_NAME = "last"


def find_named_weights(model: PathLike) -> RegisteredWeights | None:
    """Return the registered weights that `model` names. A local model with the same relative path takes precedence."""
    if not isinstance(model, str) or Path(model).name != model or _find_local_model(Path(model)):
        return None
    return find_registered_weights(model)


def locate_registered_weights(weights: RegisteredWeights) -> Path:
    """Return the directory of packaged weights, or download those on the Hub."""
    if isinstance(weights.location, Path):
        return weights.location
    try:
        return _download_model(weights.location)
    except HubError as error:
        raise HubError(
            f"Cannot get the trained weights that a card registers as {weights.name}: {error} "
            'To create the architecture with only its encoder\'s weights, pass pretrained="encoder".'
        ) from error


def locate_model_directory(path: PathLike) -> Path:
    """Resolve a model directory, a run directory (to its best checkpoint), a Hub address or a name of weights."""
    if is_model_address(path):
        return _download_model(Repo.parse(path))
    if weights := find_named_weights(path):
        return locate_registered_weights(weights)
    path = Path(path).expanduser()
    if directory := _find_local_model(path):
        return directory
    if path.suffix.lower() == ".onnx":
        raise ConfigError(
            f"{path} is an ONNX export, which can only predict, be evaluated or be benchmarked. "
            "Pass the model that it was exported from."
        )
    if path.is_file():
        raise ConfigError(
            f"{path} is a file, not a model directory. "
            "Pass the directory of a model, or convert a third-party checkpoint with `surgzoo import`."
        )
    check_weights_installed(str(path))
    cause = f"contains no {CONFIG_NAME} and no checkpoint" if path.exists() else "does not exist"
    raise ConfigError(
        f"{path} {cause}. Pass a model directory, a run directory or hf-hub:ORG/NAME.{suggest_weights(str(path))}"
    )


def _download_model(repo: Repo) -> Path:
    return download_snapshot(repo, MAX_FILE_BYTES, required_names=(CONFIG_NAME, WEIGHTS_NAME))


def _find_local_model(path: Path) -> Path | None:
    directories = (path / _BEST_CHECKPOINT_NAME, path)
    return next((directory for directory in directories if (directory / CONFIG_NAME).is_file()), None)


def is_model_directory(directory: Path) -> bool:
    path = directory / CONFIG_NAME
    try:
        _parse_document(read_bytes(path, MAX_FILE_BYTES[CONFIG_NAME]), path)
    except SurgzooError:
        return False
    return True


def read_config(directory: Path) -> tuple[ModelConfig, bool]:
    """Return the config in `directory`, and whether the weights are trained."""
    path = directory / CONFIG_NAME
    return parse_config(read_bytes(path, MAX_FILE_BYTES[CONFIG_NAME]), path)


def parse_config(content: bytes, file: Path) -> tuple[ModelConfig, bool]:
    """Return the config in `content`, and whether the weights are trained. Errors name `file`."""
    document = _parse_document(content, file)
    version = document.pop("format_version")
    if version != FORMAT_VERSION:
        raise ConfigError(
            f"{file} has format_version {version!r:.20}, but this release reads {FORMAT_VERSION}. Upgrade surgzoo."
        )
    trained = bool(document.pop("trained", True))
    return schema.parse(ModelConfig, document, str(file)), trained


def _parse_document(content: bytes, path: Path) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON ({get_first_line(error)}). Copy or download it again.") from None
    if not isinstance(document, dict) or "format_version" not in document:
        raise ConfigError(f"{path} has no format_version, so it is not a surgzoo model. Check the path.")
    if _exceeds_depth(document, MAX_YAML_DEPTH):
        raise ConfigError(f"{path} is over the limit of {MAX_YAML_DEPTH} levels of nesting. Check the path.")
    return document


def _exceeds_depth(document: dict[str, Any], max_depth: int) -> bool:
    containers: list[Any] = [document]
    for _ in range(max_depth):
        children = (container.values() if isinstance(container, dict) else container for container in containers)
        containers = [child for siblings in children for child in siblings if isinstance(child, dict | list)]
    return bool(containers)


def read_weights(directory: Path) -> dict[str, Tensor]:
    path = directory / WEIGHTS_NAME
    if not path.is_file():  # reading a named pipe would block forever
        raise SurgzooError(f"{path} is missing or not a regular file. Copy or download it again.")
    try:
        return safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise SurgzooError(
            f"{path} is unreadable or corrupt ({get_first_line(error)}). Copy or download it again."
        ) from None


def read_existing_cards(directory: Path) -> list[bytes]:
    """Return a list with the model card in `directory`, or an empty list."""
    path = directory / CARD_NAME
    if not path.is_file():
        return []
    # In an untrusted directory, a symlink could point to a private file that the next push would publish.
    if path.is_symlink() and not _is_hub_cache_link(path):
        raise SurgzooError(f"{path} is a symlink, whose target would be copied into the model card. Remove the link.")
    return [read_bytes(path, MAX_FILE_BYTES[CARD_NAME])]


def _is_hub_cache_link(path: Path) -> bool:
    """Whether `path` is in a snapshot of the Hub cache and points to a blob of the same repository."""
    directory = path.parent
    return directory.parent.name == "snapshots" and path.resolve().parent == directory.resolve().parents[1] / "blobs"


def write_model_directory(path: PathLike, config: ModelConfig, weights: Mapping[str, Tensor], *, trained: bool) -> None:
    """Write the config, the weights and the model card, keeping the user edits of an existing card."""
    directory = Path(path).expanduser()
    existing_paths = [directory / name for name in MAX_FILE_BYTES if (directory / name).exists()]
    if existing_paths and not is_model_directory(directory):
        raise SurgzooError(
            f"{existing_paths[0]} is not part of a surgzoo model and would be overwritten. Save to another directory."
        )
    files = encode_model_files(config, weights, trained=trained, previous_cards=read_existing_cards(directory))
    write_files({directory / name: content for name, content in files.items()})


def encode_model_files(
    config: ModelConfig,
    weights: Mapping[str, Tensor],
    *,
    trained: bool,
    repo_id: str | None = None,
    previous_cards: Sequence[bytes] = (),
) -> dict[str, bytes]:
    """Return the content of each file of a model directory, by file name."""
    config = config.record_plugins()
    # Copying separates tensors that share storage, which safetensors rejects.
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in weights.items()}
    return {
        CONFIG_NAME: encode_config(config, trained),
        WEIGHTS_NAME: safetensors.torch.save(tensors, {"format": "pt"}),
        CARD_NAME: render_model_card(config, trained, repo_id, previous_cards),
    }


def encode_config(config: ModelConfig, trained: bool) -> bytes:
    content = asdict(replace(config, class_table=config.classes.assign_colors()))
    try:
        return encode_json({"format_version": FORMAT_VERSION, "trained": trained, **content})
    except TypeError as error:
        raise ConfigError(
            f"Cannot save the model's arguments: {error}. Use only numbers, strings, lists and dicts."
        ) from None


def check_save_directory(directory: Path, config: ModelConfig) -> None:
    """Raise if saving `config` would modify a run, overwrite another model, or not be what `load` returns."""
    if conflict := _find_save_conflict(directory, config):
        raise SurgzooError(f"Cannot save to {directory}: {conflict}. Save to another directory.")


def _find_save_conflict(directory: Path, config: ModelConfig) -> str | None:
    resolved = directory.resolve()
    name = resolved.name.lower()
    if _is_run_directory(resolved):
        return "it is a run directory, which only `train` writes"
    if name in (_BEST_CHECKPOINT_NAME, _LAST_CHECKPOINT_NAME) and _is_run_directory(resolved.parent):
        return f"it is a checkpoint of the run {resolved.parent}, which only `train` writes"
    if (resolved / _BEST_CHECKPOINT_NAME / CONFIG_NAME).is_file():
        return f"`load` would return the model in {directory / _BEST_CHECKPOINT_NAME} instead"
    if is_model_directory(resolved):
        saved_config, _ = read_config(directory)
        difference = _describe_difference(saved_config, config)
        return f"it contains a different model ({difference})" if difference else None
    if name == _BEST_CHECKPOINT_NAME and is_model_directory(resolved.parent):
        return f"`load` would no longer return the model in {resolved.parent}"
    return None


def _is_run_directory(directory: Path) -> bool:
    return all((directory / name).is_file() for name in _RUN_FILE_NAMES)


def _describe_difference(saved_config: ModelConfig, config: ModelConfig) -> str | None:
    if saved_config.name != config.name:
        return f"{saved_config.name}, not {config.name}"
    if _get_salt(saved_config) != _get_salt(config):
        return f"a {saved_config.name} from another training run"
    if saved_config.provenance is None:  # only `train` assigns a salt, so compare the architecture instead
        for key in ("num_classes", "head"):
            saved_value = getattr(saved_config, key)
            value = getattr(config, key)
            if saved_value != value:
                return f"{key}={saved_value!r}, not {value!r}"
    return None


def _get_salt(config: ModelConfig) -> str | None:
    return config.provenance.salt if config.provenance else None
