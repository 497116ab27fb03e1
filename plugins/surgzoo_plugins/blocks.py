"""Generic context, upsampling and fusion blocks."""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import activated, conv, resize, twice, up_conv
from surgzoo.schema import Count


class NoContext(nn.Identity):
    """The identity."""

    role = "context"

    def __init__(self) -> None:  # replaces the variadic signature of `nn.Identity`, so that the block has no options
        super().__init__()


class DoubleConv(nn.Sequential):
    """Two 3x3 convolutions, each with BatchNorm and ReLU.

    Args:
        in_channels: The input channels.
        out_channels: The output channels.
        mid_channels: The channels between the convolutions. Default: half of `in_channels`.
        bias: Give the convolutions a bias.
        norm: Use BatchNorm.
    """

    role = "fusion"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        mid_channels: Count | None = None,
        bias: bool = True,
        norm: bool = True,
    ) -> None:
        def build_layer(layer_in_channels: int, layer_out_channels: int) -> nn.Module:
            return activated(conv(layer_in_channels, layer_out_channels, bias=bias), norm=norm)

        super().__init__(*twice(build_layer, in_channels, mid_channels or max(1, in_channels // 2), out_channels))


class Bilinear(nn.Module):
    """Bilinear interpolation. `align_corners` is that of `torch.nn.functional.interpolate`."""

    role = "upsample"

    def __init__(self, align_corners: bool = True) -> None:
        super().__init__()
        self.align_corners = align_corners

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return resize(x, size, align_corners=self.align_corners)


class Transposed(nn.Module):
    """A 2x2 transposed convolution to `up_channels`, which defaults to `channels`."""

    role = "upsample"

    def __init__(self, channels: int, up_channels: Count | None = None) -> None:
        super().__init__()
        self.out_channels = up_channels or channels
        self.layer = up_conv(channels, self.out_channels, 2)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return resize(self.layer(x), size)


class PixelShuffle(nn.Module):
    """A 3x3 convolution and a 2x pixel shuffle to `up_channels`, which defaults to `channels`."""

    role = "upsample"

    def __init__(self, channels: int, up_channels: Count | None = None) -> None:
        super().__init__()
        self.out_channels = up_channels or channels
        self.layers = nn.Sequential(conv(channels, 4 * self.out_channels), nn.PixelShuffle(2))

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return resize(self.layers(x), size)
