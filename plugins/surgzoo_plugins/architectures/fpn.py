"""Semantic FPN, the segmentation branch of Panoptic FPN (Kirillov et al., 2019)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.errors import ConfigError
from surgzoo.nn import Decoder, Needs, conv, resize
from surgzoo.schema import Count

GROUP_COUNT = 32  # of each GroupNorm


class SemanticFPN(Decoder):
    """Builds a feature pyramid, and sums one branch of convolutions and upsampling from each level.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        width: The channels of the pyramid.
        branch_width: The channels of each branch and of their sum, a multiple of 32.
        output_convs: Apply a 3x3 convolution to each level of the pyramid, as the paper does.
    """

    paper_encoder = "resnet50"
    needs = Needs(min_stride=4, levels=4)

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        width: Count = 256,
        branch_width: Count = 128,
        output_convs: bool = True,
    ) -> None:
        super().__init__()
        if branch_width % GROUP_COUNT:
            raise ConfigError(f"branch_width: expected a multiple of {GROUP_COUNT} for GroupNorm, got {branch_width}.")
        self.channels = [branch_width] + [width] * (len(channels) - 1)
        self.strides = strides
        self.laterals = nn.ModuleList(conv(in_channels, width, 1) for in_channels in channels)
        self.output_convs = nn.ModuleList(conv(width, width) if output_convs else nn.Identity() for _ in channels)
        self.branches = nn.ModuleList(_build_branch(width, branch_width, stride // strides[0]) for stride in strides)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        pyramid = self._compute_pyramid(features)
        finest, *coarser = (branch(level) for branch, level in zip(self.branches, pyramid, strict=True))
        # Upsampling is linear, so the coarser branches share their last one.
        merged = finest + resize(sum(coarser[1:], start=coarser[0]), finest.shape[2:])
        return [merged, *pyramid[1:]]

    def _compute_pyramid(self, features: list[Tensor]) -> list[Tensor]:
        levels = [lateral(feature) for lateral, feature in zip(self.laterals, features, strict=True)]
        for index in reversed(range(len(levels) - 1)):
            levels[index] = levels[index] + F.interpolate(levels[index + 1], levels[index].shape[2:], mode="nearest")
        return [output_conv(level) for output_conv, level in zip(self.output_convs, levels, strict=True)]


def _build_branch(in_channels: int, out_channels: int, relative_stride: int) -> nn.Sequential:
    """Build the branch of a level at `relative_stride` times the finest stride, without its last 2x upsampling."""
    layers = [_build_conv_gn_relu(in_channels, out_channels)]
    while relative_stride > 2:
        layers.append(nn.Upsample(scale_factor=2, mode="bilinear"))
        layers.append(_build_conv_gn_relu(out_channels, out_channels))
        relative_stride //= 2
    return nn.Sequential(*layers)


def _build_conv_gn_relu(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        conv(in_channels, out_channels, bias=False), nn.GroupNorm(GROUP_COUNT, out_channels), nn.ReLU(inplace=True)
    )
