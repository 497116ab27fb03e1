"""The type of the encoder plugins that register weights for a timm architecture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import timm
from torch import Tensor, nn

from surgzoo import registry
from surgzoo.checkpoint.config import Mean, Std
from surgzoo.errors import ConfigError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class PretrainedEncoder:
    """Weights for a timm architecture. Register it as an encoder plugin named `<architecture>.<tag>`.

    Args:
        address: The file, as `hf-hub:ORG/NAME[/FILE][@REVISION]`.
        license: The license of the weights, as a Hub identifier such as "cc-by-nc-sa-4.0". None means unknown.
        credit: The citation of the weights.
        note: A caveat that is logged when the weights are loaded, and written into the model card.
        mean: The RGB mean of the pretraining, for values in [0, 1].
        std: The RGB standard deviation of the pretraining.
        timm_args: Keyword arguments of `timm.create_model`, such as `img_size`.
        variants: Maps a key of the state dict to the timm architecture to build if the file has that key.
        modify: A function that changes the timm model in place, before the weights are loaded. It gets the feature
            extractor or the classifier, and must keep the shapes of the feature maps.
        convert: A function that renames the unwrapped state dict, for a layout that timm does not convert.
    """

    address: str
    license: str | None = None
    credit: str | None = None
    note: str | None = None
    mean: Mean = IMAGENET_MEAN
    std: Std = IMAGENET_STD
    timm_args: Mapping[str, Any] = field(default_factory=dict)
    variants: Mapping[str, str] = field(default_factory=dict)
    modify: Callable[[nn.Module], None] | None = None
    convert: Callable[[dict[str, Tensor]], dict[str, Tensor]] | None = None


def find_pretrained_encoder(name: str) -> PretrainedEncoder | None:
    """Return the encoder plugin named `<architecture>.<tag>`, or None if `name` is any other encoder."""
    if name not in registry.list_plugins("encoder"):
        return None
    plugin = registry.load("encoder", name)
    architecture, _, tag = name.partition(".")
    if not isinstance(plugin, PretrainedEncoder):
        if tag:
            raise ConfigError(f"The encoder {name!r} has a tag, so it must be a PretrainedEncoder, got {plugin!r:.80}.")
        return None
    if not (tag and timm.is_model(architecture)):
        raise ConfigError(f"Name a PretrainedEncoder <architecture>.<tag>, with a timm architecture; got {name!r}.")
    return plugin
