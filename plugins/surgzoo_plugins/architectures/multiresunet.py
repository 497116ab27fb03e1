"""MultiResUNet (Ibtehaz and Rahman, 2020)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from surgzoo.nn import Decoder, conv, conv_bn_relu, join, resize, up_conv
from surgzoo_plugins.architectures.unet import ConvStack

BASE_CHANNELS = 32
WIDTH_MULTIPLIER = 1.67  # the paper's alpha
WIDTH_FRACTIONS = (0.167, 0.333, 0.5)  # of a MultiRes block's three convolutions


class ResidualUnit(nn.Module):
    """`body` with a 1x1 shortcut. ReLU precedes BatchNorm, as in the original model."""

    def __init__(self, body: nn.Module, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Sequential(conv(in_channels, out_channels, 1), nn.BatchNorm2d(out_channels))
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x) + self.shortcut(x)
        return self.norm(x.relu_())


class MultiResCascade(nn.Module):
    """Concatenates the outputs of three consecutive 3x3 convolutions, whose receptive fields are 3, 5 and 7."""

    def __init__(self, in_channels: int, widths: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv_bn_relu(*channel_pair) for channel_pair in pairwise([in_channels, *widths]))
        self.norm = nn.BatchNorm2d(sum(widths))

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for layer in self.layers:
            x = layer(x)
            outputs.append(x)
        return self.norm(join(*outputs))


def _get_base_channels(level: int) -> int:
    return BASE_CHANNELS * 2**level


def _get_cascade_widths(level: int) -> list[int]:
    return [int(fraction * WIDTH_MULTIPLIER * _get_base_channels(level)) for fraction in WIDTH_FRACTIONS]


def _build_multires_block(in_channels: int, level: int) -> nn.Module:
    widths = _get_cascade_widths(level)
    return ResidualUnit(MultiResCascade(in_channels, widths), in_channels, sum(widths))


def _build_res_path(in_channels: int, out_channels: int, depth: int) -> nn.Module:
    """Return the paper's Res path: `depth` residual units along a skip connection."""
    channel_pairs = pairwise([in_channels] + [out_channels] * depth)
    return nn.Sequential(*(ResidualUnit(conv_bn_relu(*pair), *pair) for pair in channel_pairs))


class MultiResStack(ConvStack):
    """The encoder of MultiResUNet."""

    channels = tuple(sum(_get_cascade_widths(level)) for level in range(5))

    def build_stage(self, level: int, in_channels: int, out_channels: int) -> nn.Module:
        return _build_multires_block(in_channels, level)


class MultiResUNet(Decoder):
    """A U-Net decoder of MultiRes blocks, with a Res path on each skip connection."""

    paper_encoder = "multiresstack"
    default_loss = "ce"

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        levels = range(len(channels) - 1)
        widths = [_get_base_channels(level) for level in levels]
        self.channels = [*(sum(_get_cascade_widths(level)) for level in levels), channels[-1]]
        self.strides = strides
        self.paths = nn.ModuleList(
            _build_res_path(channels[level], widths[level], depth=len(levels) - level) for level in levels
        )
        self.ups = nn.ModuleList(up_conv(self.channels[level + 1], widths[level], 2) for level in levels)
        self.blocks = nn.ModuleList(_build_multires_block(2 * widths[level], level) for level in levels)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        *skips, x = features
        decoded = [x]
        for level in reversed(range(len(skips))):
            skip = skips[level]
            x = resize(self.ups[level](x), skip.shape[2:])
            x = join(x, self.paths[level](skip))
            x = self.blocks[level](x)
            decoded.insert(0, x)
        return decoded
