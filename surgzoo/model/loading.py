"""Loads a saved model, whose files are untrusted input."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from surgzoo import registry, schema
from surgzoo.checkpoint.architecture_card import RegisteredWeights
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.directory import (
    CONFIG_NAME,
    WEIGHTS_NAME,
    find_named_weights,
    locate_model_directory,
    locate_registered_weights,
    read_config,
    read_weights,
)
from surgzoo.checkpoint.encoder_reference import fetch_referenced_encoder
from surgzoo.checkpoint.licenses import list_non_commercial_licenses
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.model.memory_limit import MemoryLimit, get_memory_limit
from surgzoo.model.segmentation_model import DEFAULT_SIZE, Model
from surgzoo.runtime.devices import raise_if_out_of_memory, translate_out_of_memory
from surgzoo.utils.files import PathLike
from surgzoo.utils.text import collapse_whitespace, format_count, get_first_line

log = logging.getLogger(__name__)

# Building a saved model may allocate BASE_MEMORY_LIMIT + WEIGHT_SIZE_FACTOR * the size of its weights.
BASE_MEMORY_LIMIT = 1 << 30  # timm builds a classifier that it then discards, and VGG's takes half of this
WEIGHT_SIZE_FACTOR = 4

OUT_OF_MEMORY_HINT = "Free some memory, or choose a smaller model."


@translate_out_of_memory(OUT_OF_MEMORY_HINT)
@schema.check_keywords
def load(path: PathLike) -> Model:
    """Load a saved model for inference. Its files are treated as untrusted input.

    Args:
        path: A model directory, a run directory (its best checkpoint), "hf-hub:org/name[@revision]", or a name from
            `list_weights`, such as "probe.endoscapes". A directory never uses the network.

    Returns:
        The model, on the CPU and in eval mode.

    Raises:
        HubError: The download failed.
        SurgzooError: A file is missing or invalid, a plugin is not installed, the weights do not match the config,
            or the model exceeds the memory limit.
    """
    if registered := find_named_weights(path):
        return load_registered_weights(registered)
    return _load_directory(locate_model_directory(path))


def load_registered_weights(registered: RegisteredWeights) -> Model:
    """Load the weights that a card registers, and report their origin, scope and license."""
    is_packaged = isinstance(registered.location, Path)
    model = _load_directory(locate_registered_weights(registered), is_trusted=is_packaged)
    config = model.config
    if registered.name.partition(".")[0] not in (config.decoder, config.name.partition(".")[0]):
        raise ConfigError(
            f"A card registers {registered.origin} as {registered.name}, but it contains {config.name}. "
            "Correct the card."
        )
    scope = f" {registered.scope}" if registered.scope else ""
    log.warning("Loaded the trained weights %s from %s.%s", registered.name, registered.origin, scope)
    if licenses := list_non_commercial_licenses(source.license for source in config.all_sources):
        _warn_once(f"{registered.name} is for non-commercial use only (license: {', '.join(licenses)}).")
    return model


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", collapse_whitespace(message))


def _load_directory(directory: Path, *, is_trusted: bool = False) -> Model:
    """Load a model directory. A trusted one, which is part of an installed package, may download its encoder."""
    config, is_trained = read_config(directory)
    weights = read_weights(directory)
    if is_trusted:
        weights |= fetch_referenced_encoder(directory)
    weight_bytes = sum(tensor.nbytes for tensor in weights.values())
    config_path = directory / CONFIG_NAME
    try:
        _check_plugins_installed(config)
        with torch.random.fork_rng(devices=[]):  # loading must not advance the caller's random number generator
            model = Model(config) if is_trusted else _build_with_memory_limit(config, weight_bytes)
    except Exception as error:  # untrusted arguments can make a constructor raise any exception
        raise_if_out_of_memory(error)
        if isinstance(error, SurgzooError):
            raise ConfigError(f"{config_path}: {error}") from error
        raise ConfigError(f"{config_path}: Cannot build a model from this config ({get_first_line(error)}).") from error
    load_weights(model, weights, str(directory / WEIGHTS_NAME))
    untrained_modules = [] if is_trained else ["head"]
    model.mark_untrained(*untrained_modules)
    return model.eval().to(memory_format=torch.channels_last)


def load_weights(model: Model, weights: Mapping[str, Tensor], source: str) -> None:
    """Load a state dict strictly, and summarize any mismatch in one line that names `source`."""
    expected = model.state_dict()
    keys_by_mismatch = {
        "missing": [key for key in expected if key not in weights and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in weights if key not in expected],
        "of another shape": [key for key in expected if key in weights and weights[key].shape != expected[key].shape],
    }
    problems = [
        f"{format_count(len(keys), 'tensor')} {mismatch}, such as {keys[0]}"
        for mismatch, keys in keys_by_mismatch.items()
        if keys
    ]
    if problems:
        raise SurgzooError(f"{source} does not fit {model.config.name}: {'; '.join(problems)}. Check the model name.")
    model.load_state_dict({**expected, **weights})


def _check_plugins_installed(config: ModelConfig) -> None:
    for plugin in config.plugins:
        if plugin.name in registry.list_plugins(plugin.kind):
            continue
        requirement = f"The model needs the {plugin.kind} {plugin.name!r}"
        if not plugin.distribution:
            raise ConfigError(f"{requirement}, which is in no package. Pass its class to surgzoo.register first.")
        raise ConfigError(
            f"{requirement}, and says that it is in the distribution {plugin.distribution!r}. "
            "Install that if you trust it."
        )


def _build_with_memory_limit(config: ModelConfig, weight_bytes: int) -> Model:
    """Build a model from an untrusted `config`, and check that one frame fits in memory."""
    build_limit = BASE_MEMORY_LIMIT + WEIGHT_SIZE_FACTOR * weight_bytes
    build_message = (
        f"The model {config.name!r} is far larger than its weights: building it exceeds the memory limit of "
        f"{build_limit / 2**30:.1f} GiB ({BASE_MEMORY_LIMIT / 2**30:g} GiB + {WEIGHT_SIZE_FACTOR} x weight size). "
        "Check encoder and decoder_args."
    )
    with MemoryLimit(build_limit, "cpu", build_message):
        model = Model(config)

    process_limit = get_memory_limit()
    height, width = config.size or DEFAULT_SIZE
    forward_message = (
        f"One frame of size {height}x{width} would take more memory than this machine has "
        f"for the process ({process_limit / 2**30:.1f} GiB). Reduce `size`, or raise the memory limit."
    )
    # A data-dependent forward pass raises RuntimeError on the meta device.
    with suppress(RuntimeError), MemoryLimit(process_limit, "meta", forward_message):
        model.run_meta_forward()
    return model
