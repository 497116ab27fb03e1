"""Builds a block plugin for a role: context, fusion or upsample."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from surgzoo import registry
from surgzoo.errors import ConfigError

Block = str | Mapping[str, Any]
"""The name of a block plugin, alone or with options: "pvf", or `{"name": "pvf", "maps": False}`."""


def get_block_role(name: str, default: str = "context") -> str:
    return getattr(registry.load("block", name), "role", default)


def build_block(
    role: str, block: Block, injected_kwargs: Mapping[str, Any], block_defaults: Mapping[str, Any] | None = None
) -> nn.Module:
    """Build `block` from its options, and from those of `injected_kwargs` and `block_defaults` that it declares."""
    options = {"name": block} if isinstance(block, str) else dict(block)
    name = options.pop("name", None)
    if name is None:
        raise ConfigError(f"{role}: expected the block's name with its options, as in {{name: pvf, maps: false}}.")
    declared_role = get_block_role(name, default=role)
    if declared_role != role:
        raise ConfigError(f"The block {name!r} cannot be the {role}: it is made for {declared_role}={name!r}.")
    defaults = {key: value for key, value in (block_defaults or {}).items() if key not in options}
    return registry.build("block", name, {**injected_kwargs, **defaults}, options)
