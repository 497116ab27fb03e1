"""UPerNet (Xiao et al., 2018): a feature pyramid with pyramid pooling at its coarsest level."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.nn import Decoder, Needs, conv, conv_bn_relu, join, resize
from surgzoo.schema import Count
from surgzoo_plugins.architectures.pspnet import BIN_COUNTS, PyramidPooling


class UPerNet(Decoder):
    """Builds a feature pyramid, upsamples its levels to the finest, and fuses them with a 3x3 convolution.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        width: The channels of each pooling branch, of the pyramid, and of the fused output.
    """

    paper_encoder = "resnet50"
    needs = Needs(min_stride=4, levels=4)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: Count = 512) -> None:
        super().__init__()
        self.channels = [width] * len(channels)
        self.strides = strides
        build_layer = partial(conv_bn_relu, bias=False)
        self.pooling = nn.Sequential(
            PyramidPooling(partial(build_layer, channels[-1], width, 1), align_corners=False),
            build_layer(channels[-1] + len(BIN_COUNTS) * width, width),
        )
        self.laterals = nn.ModuleList(build_layer(in_channels, width, 1) for in_channels in channels[:-1])
        self.output_convs = nn.ModuleList(build_layer(width, width) for _ in channels[:-1])
        self.fuse = conv(len(channels) * width, width, bias=False)
        self.out = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x = self.pooling(features[-1])
        pyramid = [x]
        for level in reversed(range(len(self.laterals))):
            x = self.laterals[level](features[level]) + resize(x, features[level].shape[2:])
            pyramid.insert(0, self.output_convs[level](x))
        return [self.out(self._fuse_levels(pyramid)), *pyramid[1:]]

    def _fuse_levels(self, pyramid: list[Tensor]) -> Tensor:
        finest, *coarser_levels = pyramid
        size = finest.shape[2:]
        # The reordered form saves arithmetic, but needs more kernels and memory traffic, which suits only the CPU.
        if not finest.is_cpu or torch.compiler.is_compiling():
            return self.fuse(join(*(resize(level, size) for level in pyramid)))
        finest_weight, *coarser_weights = self.fuse.weight.chunk(len(pyramid), dim=1)
        fused = F.conv2d(finest, finest_weight, self.fuse.bias, padding=1)
        for level, weight in zip(coarser_levels, coarser_weights, strict=True):
            fused = fused + _convolve_upsampled(level, weight, size)
        return fused


def _convolve_upsampled(x: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
    """Return `conv2d(resize(x, size), weight, padding=1)` for a 3x3 kernel, with the products at the size of `x`.

    Each kernel tap is a 1x1 convolution, which commutes with upsampling, and then a shift. Bilinear upsampling is
    separable, so the kernel's rows are summed before the width is upsampled.
    """
    tap_weights = weight.permute(2, 3, 0, 1).flatten(0, 2)[..., None, None]
    taps = F.conv2d(x, tap_weights)
    top, middle, bottom = resize(taps, (size[0], x.shape[3])).chunk(3, dim=1)
    columns = F.pad(top, (0, 0, 1, -1)) + middle + F.pad(bottom, (0, 0, -1, 1))
    left, center, right = resize(columns, size).chunk(3, dim=1)
    return F.pad(left, (1, -1)) + center + F.pad(right, (-1, 1))
