"""Applies context and fusion blocks to the encoder's feature maps, for a decoder that has no slot for them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from surgzoo.nn.base import Decoder
from surgzoo.nn.blocks import Block, build_block
from surgzoo.nn.layers import conv, join, resize

# Small enough to preserve pretrained features. At zero, the blocks would receive no gradient in the first step.
INITIAL_GATE = 0.1


class GatedBlock(nn.Module):
    """Computes `x + gate * (block([x, *others]) - x)`, with one learned `gate` per channel."""

    def __init__(self, block: nn.Module, channels: int) -> None:
        super().__init__()
        self.block = block
        self.gate = nn.Parameter(torch.full((channels,), INITIAL_GATE))

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        output = self.block(join(x, *others) if others else x)
        return torch.lerp(x, output.to(x.dtype), self.gate.to(x.dtype)[:, None, None])


class AdapterStage(nn.Module):
    """Computes `context(fusion([x, upsample(project(coarser))]))` with the shape of `x`. Either block can be None."""

    def __init__(
        self, channels: int, stride: int, coarser_channels: int | None, context: Block | None, fusion: Block | None
    ) -> None:
        super().__init__()
        self.project = None
        self.fusion = None
        self.context = None
        if fusion:
            in_channels = channels
            if coarser_channels:
                # A fusion block's cost is quadratic in its input channels, and the coarser map is often much wider.
                self.project = conv(coarser_channels, channels, 1)
                in_channels += channels
            block = build_block("fusion", fusion, {"in_channels": in_channels, "out_channels": channels})
            self.fusion = GatedBlock(block, channels)
        if context:
            block = build_block("context", context, {"channels": channels, "stride": stride})
            if not isinstance(block, nn.Identity):
                self.context = GatedBlock(block, channels)

    def forward(self, x: Tensor, coarser: Tensor | None) -> Tensor:
        if self.fusion is not None:
            upsampled = [] if self.project is None else [resize(self.project(coarser), x.shape[2:])]
            x = self.fusion(x, *upsampled)
        return x if self.context is None else self.context(x)


class BlockAdapter(nn.Module):
    """A top-down pathway that maps a feature pyramid to one of the same shapes.

    As in `UDecoder`, `context` processes each level but the finest, and `fusion` joins each level but the coarsest with
    the previous result. A single level passes through both blocks.

    Args:
        channels: The channel counts of the encoder's feature maps, finest first.
        strides: The strides of the encoder's feature maps.
        levels: The indices of the feature maps to process. The others are returned unchanged.
        context: The context block, if any.
        fusion: The fusion block, if any.
    """

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        levels: Sequence[int],
        context: Block | None = None,
        fusion: Block | None = None,
    ) -> None:
        super().__init__()
        self.levels = sorted(levels, reverse=True)
        self.stages = nn.ModuleList()
        context_levels = self.levels[:-1] or self.levels
        fusion_levels = self.levels[1:] or self.levels
        coarser_channels = None
        for level in self.levels:
            stage_context = context if level in context_levels else None
            stage_fusion = fusion if level in fusion_levels else None
            stage = AdapterStage(channels[level], strides[level], coarser_channels, stage_context, stage_fusion)
            self.stages.append(stage)
            coarser_channels = channels[level]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        adapted = list(features)
        coarser = None
        for level, stage in zip(self.levels, self.stages, strict=True):
            adapted[level] = stage(features[level], coarser)
            coarser = adapted[level]
        return adapted


class AdaptedDecoder(Decoder):
    """The decoder `inner` behind a `BlockAdapter`. It has the values of `inner` for all attributes of `Decoder`."""

    def __init__(self, adapter: BlockAdapter, inner: nn.Module) -> None:
        super().__init__()
        self.adapter = adapter
        self.inner = inner
        for name in Decoder.__annotations__:
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return self.inner(self.adapter(features))
