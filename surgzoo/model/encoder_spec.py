"""Resolves an encoder's name and weights to what must be built and loaded."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import nn

from surgzoo import registry, schema
from surgzoo.checkpoint.config import WeightSource
from surgzoo.errors import ConfigError, HubError
from surgzoo.model.encoder_checkpoint import EncoderCheckpoint, fetch_encoder_checkpoint
from surgzoo.model.names import check_encoder
from surgzoo.model.pretrained_encoder import PretrainedEncoder, find_pretrained_encoder
from surgzoo.model.weight_matching import load_backbone_weights
from surgzoo.utils.files import PathLike

UNKNOWN_NORMALIZATION_NOTE = "The file does not state the input normalization of its pretraining."


@dataclass(frozen=True)
class EncoderSpec:
    """An encoder's architecture, and the checkpoint to load unless timm or the plugin loads its own weights."""

    name: str
    registration: PretrainedEncoder | None
    checkpoint: EncoderCheckpoint | None
    variant: str | None  # the timm architecture that the checkpoint selected in place of the one in `name`

    @property
    def timm_name(self) -> str | None:
        """The name for `timm.create_model`, or None for a plugin that builds its own module."""
        if self.registration:
            return self.variant or self.name.partition(".")[0]
        return None if self.name in registry.list_plugins("encoder") else self.name

    @property
    def timm_args(self) -> dict[str, Any]:
        return dict(self.registration.timm_args) if self.registration else {}

    @property
    def normalization(self) -> dict[str, Any]:
        """The "mean" and "std" that the checkpoint's repository or else the registration states, if any."""
        for origin in (self.checkpoint and self.checkpoint.normalization, self.registration):
            if origin and origin.mean and origin.std:
                return {"mean": origin.mean, "std": origin.std}
        return {}

    @property
    def source(self) -> WeightSource | None:
        """The record of the checkpoint. A file that is passed for a registered encoder inherits its terms."""
        if not self.checkpoint:
            return None
        name = self.checkpoint.name
        sha256 = self.checkpoint.sha256
        if plugin := self.registration:
            return WeightSource("encoder", name, plugin.license, plugin.credit, sha256, plugin.note)
        note = None if self.normalization else UNKNOWN_NORMALIZATION_NOTE
        return WeightSource("encoder", name, self.checkpoint.license, sha256=sha256, note=note)

    def prepare_backbone(self, backbone: nn.Module) -> None:
        """Apply the registration's changes to a new `backbone`, and load the checkpoint."""
        self._modify_model(backbone)
        if self.checkpoint:
            convert = self.registration.convert if self.registration else None
            load_backbone_weights(backbone, self._create_meta_classifier(), self.checkpoint, self.name, convert)

    def _modify_model(self, model: nn.Module) -> None:
        if self.registration and self.registration.modify:
            self.registration.modify(model)

    def _create_meta_classifier(self) -> nn.Module | None:
        """Return timm's complete model on the meta device. It has the layers that the feature extractor prunes."""
        if not self.timm_name:
            return None
        with torch.device("meta"):
            classifier = timm.create_model(self.timm_name, **self.timm_args)
            self._modify_model(classifier)
        return classifier


def resolve_encoder(name: str, pretrained: bool, weights: PathLike | None, variant: str | None) -> EncoderSpec:
    """Validate `name` and `variant`, which may be untrusted. Only `pretrained` and `weights` cause any I/O."""
    check_encoder(name)
    registration = find_pretrained_encoder(name)
    variants = registration.variants if registration else {}
    if variant is not None and variant not in variants.values():
        raise ConfigError(f"encoder_variant: the encoder {name!r} has no variant {variant!r:.80}.")

    if weights is not None:
        checkpoint = fetch_encoder_checkpoint(weights)
    elif pretrained and registration:
        checkpoint = _fetch_registered_checkpoint(name, registration)
    else:
        return EncoderSpec(name, registration, None, variant)
    selected_variants = (architecture for key, architecture in variants.items() if _has_key(checkpoint.tensors, key))
    return EncoderSpec(name, registration, checkpoint, next(selected_variants, None))


def has_default_weights(name: str) -> bool:
    """Return whether `pretrained` loads weights for the encoder `name`."""
    is_timm_model = name not in registry.list_plugins("encoder") or find_pretrained_encoder(name) is not None
    return is_timm_model or "pretrained" in schema.get_parameters(registry.load("encoder", name))


def _fetch_registered_checkpoint(name: str, registration: PretrainedEncoder) -> EncoderCheckpoint:
    try:
        return fetch_encoder_checkpoint(registration.address)
    except HubError as error:
        raise HubError(
            f"Cannot get the pretrained weights of {name!r}: {error} "
            "If you have a copy of the file, pass it as `encoder_weights=`."
        ) from error


def _has_key(keys: Iterable[str], expected_key: str) -> bool:
    """Return whether `keys` contains `expected_key`, with or without a prefix."""
    return any(f".{key}".endswith(f".{expected_key}") for key in keys)
