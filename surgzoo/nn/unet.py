"""U-shaped decoders, whose context, upsampling and fusion steps are block plugins."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from surgzoo.errors import ConfigError
from surgzoo.nn.base import Decoder
from surgzoo.nn.blocks import Block, build_block
from surgzoo.nn.layers import join
from surgzoo.schema import Count


class Stage(nn.Module):
    """One decoder stage: `fusion([*skips, upsample(context(x))])`.

    `blocks` has the block of each role, and `block_defaults` has default values for the blocks that declare them.
    """

    def __init__(
        self,
        blocks: Mapping[str, Block],
        in_channels: int,
        in_stride: int,
        skip_channels: int,
        out_channels: int,
        block_defaults: Mapping[str, Any],
    ) -> None:
        super().__init__()
        input_kwargs = {"channels": in_channels, "stride": in_stride}
        self.context = build_block("context", blocks["context"], input_kwargs, block_defaults)
        self.upsample = build_block("upsample", blocks["upsample"], input_kwargs, block_defaults)
        upsampled_channels = getattr(self.upsample, "out_channels", in_channels)
        fusion_kwargs = {"in_channels": skip_channels + upsampled_channels, "out_channels": out_channels}
        self.fusion = build_block("fusion", blocks["fusion"], fusion_kwargs, block_defaults)

    def forward(self, x: Tensor, skips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the outputs of the fusion block and of the context block."""
        context = self.context(x)
        # The upsampled tensor has no name, so that it is freed before the fusion block runs.
        concatenated = join(*skips, self.upsample(context, skips[0].shape[-2:]))
        return self.fusion(concatenated), context


class UDecoder(Decoder):
    """A U-Net decoder, with the stage `fusion([skip, upsample(context(x))])` for each skip connection.

    A subclass sets its paper's `blocks` and overrides `widths`. Users can replace both through `decoder_args`.

    Args:
        channels: The channel counts of the encoder's feature maps, finest first.
        strides: The strides of the encoder's feature maps.
        widths: The output channels of each stage, finest first, so one value fewer than `channels`.
        context: The block that processes a stage's input.
        fusion: The block that processes the concatenation.
        upsample: The block that upsamples to the size of the skip connection.

    Attributes:
        blocks: The default block of each role.

    Raises:
        ConfigError: `widths` has another length, or a block is unknown or has another role.
    """

    blocks: Mapping[str, Block] = {"context": "none", "upsample": "bilinear", "fusion": "double_conv"}

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        widths: Sequence[Count] | None = None,
        context: Block | None = None,
        fusion: Block | None = None,
        upsample: Block | None = None,
    ) -> None:
        super().__init__()
        stage_count = len(channels) - 1
        if widths and len(widths) != stage_count:
            raise ConfigError(f"widths: expected {stage_count} numbers for this encoder, got {len(widths)}.")
        block_args = {"context": context, "upsample": upsample, "fusion": fusion}
        overrides = {role: block for role, block in block_args.items() if block}
        self.blocks = {**UDecoder.blocks, **self.blocks, **overrides}
        stage_widths = widths or self.widths(channels, strides)
        self.channels = [*stage_widths, channels[-1]]
        self.strides = list(strides)
        self.stages = nn.ModuleList(self.build_stages(channels, strides))

    def widths(self, channels: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
        """Return the default output channels of each stage, finest first, from the encoder's feature maps."""
        return [min(width, 64 * stride) for width, stride in zip(channels[:-1], strides, strict=False)]

    def hints(self, level: int, in_channels: int) -> Mapping[str, Any]:
        """Return default block options for one stage. Each goes to the blocks that declare it.

        Args:
            level: The index of the stage's skip connection, where 0 is the finest.
            in_channels: The channel count of the stage's coarse input.
        """
        return {}

    def build_stages(self, channels: Sequence[int], strides: Sequence[int]) -> list[Stage]:
        """Return the stages in execution order, for the encoder's `channels` and `strides`."""
        levels = reversed(range(len(channels) - 1))
        return [self.stage(level, self.channels[level + 1], channels[level]) for level in levels]

    def stage(self, level: int, in_channels: int, skip_channels: int) -> Stage:
        """Build the stage at `level`, for a coarse input and skip connections with these channel counts."""
        block_defaults = self.hints(level, in_channels)
        in_stride = self.strides[level + 1]
        return Stage(self.blocks, in_channels, in_stride, skip_channels, self.channels[level], block_defaults)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Decode a feature pyramid.

        Args:
            features: The encoder's NxCxHxW feature maps, finest first.

        Returns:
            One feature map per stride, finest first: the last stage's output, then the context blocks' outputs.
        """
        *skips, x = features
        contexts = []
        for stage, skip in zip(self.stages, reversed(skips), strict=True):
            x, context = stage(x, [skip])
            contexts.append(context)
        return [x, *reversed(contexts)]


class NestedDecoder(UDecoder):
    """The UNet++ grid, whose node X(i, j) is a stage with the input X(i + 1, j - 1) and the skip X(i, j - 1).

    It takes the arguments of `UDecoder`. `forward` returns the nodes of the top row from the last to the first, and
    then the last node of each lower row.

    Attributes:
        dense: Connect each node to all earlier nodes of its row, instead of only to the previous one.
    """

    dense = False

    def widths(self, channels: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
        return [32 << level for level in range(len(channels) - 1)]

    def build_stages(self, channels: Sequence[int], strides: Sequence[int]) -> list[Stage]:
        channel_grid = [[width] for width in channels]
        stages = []
        for level in _list_node_levels(len(channel_grid)):
            in_channels = channel_grid[level + 1][-1]
            skip_channels = sum(self._select_skips(channel_grid[level]))
            stages.append(self.stage(level, in_channels, skip_channels))
            channel_grid[level].append(self.channels[level])
        stride_grid = [[stride] * len(row) for stride, row in zip(strides, channel_grid, strict=True)]
        self.channels = _select_outputs(channel_grid)
        self.strides = _select_outputs(stride_grid)
        return stages

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        grid = [[feature] for feature in features]
        for stage, level in zip(self.stages, _list_node_levels(len(grid)), strict=True):
            node = stage(grid[level + 1][-1], self._select_skips(grid[level]))[0]
            grid[level].append(node)
        return _select_outputs(grid)

    def _select_skips(self, row: list) -> list:
        return row[:] if self.dense else row[-1:]


def _list_node_levels(level_count: int) -> list[int]:
    """Return the row of each UNet++ node in execution order, column by column."""
    return [level for column in range(1, level_count) for level in range(level_count - column)]


def _select_outputs(grid: list[list]) -> list:
    return [*reversed(grid[0][1:]), *(row[-1] for row in grid[1:])]
