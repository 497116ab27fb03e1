"""`create_block`: builds a block plugin as a standalone module."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from surgzoo import registry, schema
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.nn.blocks import get_block_role


def create_block(name: str, *, channels: int | None = None, stride: int = 8, **options: Any) -> nn.Module:
    """Build a block as a plain module, for use in any network.

    The block's role determines how it is called on an (N, channels, H, W) feature map `x`:

    - A context block, such as "pvf": `block(x)` has the shape of `x`.
    - A fusion block, such as "dpr": `block(x)` has the shape (N, out_channels, H, W). In a decoder, `x` is the
      concatenation of a skip connection and an upsampled feature map.
    - An upsample block, such as "transposed": `block(x, size)` has the height and width `size`, and the channels of `x`
      unless the block has the attribute `out_channels`.

    Args:
        name: A name from `list_plugins("block")`.
        channels: The channel count of `x`. A fusion block also accepts it as `in_channels`.
        stride: The image's height divided by that of `x`, for the blocks that depend on it.
        **options: The block's options, as in `decoder_args`. A fusion block also takes `out_channels`, which defaults
            to `channels`.

    Returns:
        The block, with initial weights and in training mode. It raises `SurgzooError` if `x` has another shape or
        dtype.

    Raises:
        ConfigError: `name` or an option is unknown, or a value is missing or invalid.
    """
    is_fusion = get_block_role(name) == "fusion"
    if is_fusion and "in_channels" in options:
        if channels is not None:
            raise ConfigError("channels and in_channels both set the input channels of a fusion block. Pass only one.")
        channels = schema.parse(schema.Count, options.pop("in_channels"), "in_channels")
    channels = schema.parse(schema.Count, channels, "channels")
    injected_kwargs = {"channels": channels, "stride": schema.parse(schema.Count, stride, "stride")}
    if is_fusion:
        out_channels = schema.parse(schema.Count, options.pop("out_channels", channels), "out_channels")
        injected_kwargs = {"in_channels": channels, "out_channels": out_channels}
    block = registry.build("block", name, injected_kwargs, options)
    block.register_forward_pre_hook(partial(_check_input, channels), with_kwargs=True)
    return block


def _check_input(channels: int, block: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
    x = args[0] if args else kwargs.get("x")
    if not isinstance(x, Tensor):
        raise SurgzooError(f"x: expected one Nx{channels}xHxW tensor, got {type(x).__name__}.")
    if x.ndim != 4 or x.shape[1] != channels or not x.is_floating_point():
        raise SurgzooError(f"x: expected Nx{channels}xHxW floats, got {x.dtype} of shape {tuple(x.shape)}.")
