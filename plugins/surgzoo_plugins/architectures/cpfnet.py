"""CPFNet (Feng et al., 2020): pyramid guidance on the skip connections, and scale-aware fusion at the bottleneck."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.nn import Decoder, Needs, activated, conv, conv_bn_relu, join, up

OUT_CHANNELS = 32
MIN_GUIDED_STRIDE = 4  # finer skip connections are added without guidance

_build_layer = partial(conv_bn_relu, bias=False)


class PyramidGuidance(nn.Module):
    """Recomputes the finest input from itself and all coarser inputs, with one dilated branch per input."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        width = channels[0]
        concat_channels = width * len(channels)
        self.narrow = nn.ModuleList(_build_layer(in_channels, width) for in_channels in channels)
        self.branches = nn.ModuleList(
            nn.Sequential(
                conv(concat_channels, concat_channels, dilation=2**level, groups=concat_channels, bias=False),
                nn.BatchNorm2d(concat_channels),
                _build_layer(concat_channels, width, 1),
            )
            for level in range(len(channels))
        )
        self.out = nn.Sequential(conv(concat_channels, width, 1, bias=False), nn.BatchNorm2d(width))

    def forward(self, features: list[Tensor]) -> Tensor:
        projected = [up(layer(feature), features[0]) for layer, feature in zip(self.narrow, features, strict=True)]
        x = join(*reversed(projected))
        x = join(*(branch(x) for branch in self.branches))
        return self.out(x)


class ScaleAwareFusion(nn.Module):
    """Applies one kernel at dilations 1, 2 and 4, and blends the results with per-pixel attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = conv(width, width)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(3))
        self.mixer = nn.Sequential(
            activated(conv(2 * width, width, 1), norm=False),
            activated(conv(width, width // 2), norm=False),
            conv(width // 2, 2),
        )
        self.share = nn.Parameter(torch.zeros(1))  # the weight of the blended branches; the input has the remainder
        self.out = _build_layer(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        branches = [self.kernel(x)]
        branches += [F.conv2d(x, self.kernel.weight, padding=dilation, dilation=dilation) for dilation in (2, 4)]
        blended = self.norms[0](branches[0])
        for index in (1, 2):
            blended = self._blend_pair(blended, self.norms[index](branches[index]))
        x = self.share * blended + (1 - self.share) * x
        return self.out(x.relu())

    def _blend_pair(self, first: Tensor, second: Tensor) -> Tensor:
        weights = self.mixer(join(first, second)).softmax(1)
        return first * weights[:, :1] + second * weights[:, 1:]


class CPFNet(Decoder):
    """Upsamples level by level, and adds each skip connection after pyramid guidance."""

    paper_encoder = "resnet34"
    default_loss = "ce_log_dice"
    needs = Needs(min_stride=2)

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        skip_levels = range(len(channels) - 1)
        guided_levels = [level for level in skip_levels if strides[level] >= MIN_GUIDED_STRIDE]
        self.channels = [OUT_CHANNELS, *channels[:-1]]
        self.strides = [strides[0] // 2, *strides[:-1]]
        self.fusion = ScaleAwareFusion(channels[-1])
        self.guides = nn.ModuleDict({str(level): PyramidGuidance(channels[level:]) for level in guided_levels})
        # The layers before and after each upsampling.
        self.before = nn.ModuleList([*(_build_layer(width, width) for width in channels[1:-1]), nn.Identity()])
        self.after = nn.ModuleList(_build_layer(channels[level + 1], channels[level], 1) for level in skip_levels)
        self.finish = nn.Sequential(
            _build_layer(channels[0], OUT_CHANNELS, 1),
            _build_layer(OUT_CHANNELS, OUT_CHANNELS),
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x = self.fusion(features[-1])
        decoded: list[Tensor] = []
        for level in reversed(range(len(features) - 1)):
            skip = features[level]
            x = self.before[level](x)
            x = self.after[level](up(x, skip))
            if str(level) in self.guides:
                guidance = self.guides[str(level)](features[level:])
                x = (x + guidance).relu_()
            else:
                x = x + skip
            decoded.insert(0, x)
        return [self.finish(up(x)), *decoded]
