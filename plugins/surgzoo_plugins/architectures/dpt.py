"""DPT's fusion decoder (Ranftl et al., 2021). The encoder adapter reassembles the tokens into a feature pyramid."""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import Decoder, Needs, conv, conv_bn_relu, up
from surgzoo.schema import Count


class ResidualUnit(nn.Module):
    """Two 3x3 convolutions with pre-activation and an identity shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.ReLU(),
            conv_bn_relu(width, width, bias=False),
            conv(width, width, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class DPT(Decoder):
    """Fuses the feature maps from the coarsest to the finest with residual units.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        width: The channels of every decoder stage.
    """

    paper_encoder = "vit_base_patch16_384"
    needs = Needs(min_stride=4, levels=4)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: Count = 256) -> None:
        super().__init__()
        self.channels = [width] * len(channels)
        self.strides = [strides[0] // 2, *strides[:-1]]
        self.project = nn.ModuleList(conv(in_channels, width, bias=False) for in_channels in channels)
        self.skips = nn.ModuleList(ResidualUnit(width) for _ in channels[:-1])
        # The paper applies the 1x1 convolution after upsampling. The two commute, and this order costs a quarter.
        self.fusions = nn.ModuleList(nn.Sequential(ResidualUnit(width), conv(width, width, 1)) for _ in channels)
        self.finish = nn.Sequential(conv_bn_relu(width, width, bias=False), nn.Dropout2d(0.1))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        decoded: list[Tensor] = []
        for level in reversed(range(len(features))):
            x = self.project[level](features[level])
            if decoded:
                x = decoded[0] + self.skips[level](x)
            x = self.fusions[level](x)
            finer_feature = features[level - 1] if level > 0 else None
            decoded.insert(0, up(x, finer_feature))
        return [self.finish(decoded[0]), *decoded[1:]]
