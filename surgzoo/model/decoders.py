"""Builds the decoder of a model for its encoder, with a `BlockAdapter` for the blocks that it has no slot for."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from surgzoo import registry, schema
from surgzoo.checkpoint.config import ADAPTER_ROLES, ModelConfig
from surgzoo.errors import ConfigError, SurgzooError, create_unknown_name_error
from surgzoo.model.encoder import Encoder, find_leaf_ids
from surgzoo.model.modes import use_eval_mode
from surgzoo.nn.block_adapter import AdaptedDecoder, BlockAdapter
from surgzoo.nn.blocks import Block
from surgzoo.runtime.devices import raise_if_out_of_memory
from surgzoo.utils.text import get_first_line


def build_decoder(config: ModelConfig, encoder: Encoder) -> nn.Module:
    """Build the decoder of `config`, run a small image through it, and freeze the layers of `encoder` that it skips."""
    decoder = _build_plugin(config, encoder)
    try:
        if any(config.adapter_blocks.values()):
            decoder = _add_block_adapter(decoder, config, encoder)
        with use_eval_mode(encoder), use_eval_mode(decoder), torch.enable_grad():
            image = _create_zeros(encoder, channels=3, stride=1)
            encoder.freeze_unused(decoder(encoder(image)))
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        raise ConfigError(
            f"The encoder and decoder of {config.name} are incompatible ({get_first_line(error)}). "
            "Choose another encoder, or other decoder_args."
        ) from error
    return decoder


@torch.inference_mode(False)  # `_find_used_levels` needs parameters that autograd can record
def _build_plugin(config: ModelConfig, encoder: Encoder) -> nn.Module:
    injected_kwargs = {
        "encoder": config.encoder.partition(".")[0],
        "channels": encoder.channels,
        "strides": encoder.strides,
    }
    _check_option_names(config, injected_kwargs)
    adapter_blocks = config.adapter_blocks
    options = {key: value for key, value in config.decoder_args.items() if key not in adapter_blocks}
    decoder = registry.build("decoder", config.decoder, injected_kwargs, options)
    if not (hasattr(decoder, "channels") and hasattr(decoder, "strides")):
        raise SurgzooError(f"The decoder {config.decoder!r} must set the `channels` and `strides` of its feature maps.")
    return decoder


def _check_option_names(config: ModelConfig, injected_names: Iterable[str]) -> None:
    """Raise for an unknown key of `decoder_args`. Unlike `registry.build`, this suggests the adapter's roles too."""
    parameters = schema.get_parameters(registry.load("decoder", config.decoder))
    if schema.accepts_any_keyword(parameters):
        return
    valid_names = {*parameters, *ADAPTER_ROLES}.difference(injected_names)
    for name in config.decoder_args:
        if name not in valid_names:
            raise create_unknown_name_error(f"option of the decoder {config.decoder!r}:", name, valid_names)


def _add_block_adapter(decoder: nn.Module, config: ModelConfig, encoder: Encoder) -> nn.Module:
    blocks = schema.parse(dict[str, Block | None], config.adapter_blocks, f"The decoder {config.decoder!r}")
    levels = _find_used_levels(decoder, encoder)
    if not levels:
        raise ConfigError(
            f"The decoder {config.decoder!r} passes no gradient to the encoder's feature maps, so a block on them "
            f"could not be trained. Remove {' and '.join(blocks)} from decoder_args."
        )
    adapter = BlockAdapter(encoder.channels, encoder.strides, levels, **blocks)
    is_identity = not list(adapter.parameters())
    return decoder if is_identity else AdaptedDecoder(adapter, decoder)


@torch.inference_mode(False)
def _find_used_levels(decoder: nn.Module, encoder: Encoder) -> list[int]:
    """Return the indices of the feature maps that the decoder's first output, which every head reads, depends on."""
    features = [
        _create_zeros(encoder, channels, stride).requires_grad_()
        for channels, stride in zip(encoder.channels, encoder.strides, strict=True)
    ]
    with use_eval_mode(decoder), torch.enable_grad():
        outputs = decoder([feature.clone() for feature in features])  # autograd forbids modifying a leaf in place
    used_ids = find_leaf_ids(outputs[:1])
    return [level for level, feature in enumerate(features) if id(feature) in used_ids]


def _create_zeros(encoder: Encoder, channels: int, stride: int) -> Tensor:
    """Return a feature map at `stride` of a small image, whose coarsest feature map has the size 1x2."""
    height = encoder.strides[-1] // stride
    return torch.zeros(1, channels, height, 2 * height)
