"""dU-Net (Zhang et al., 2018): the 2015 U-Net with BatchNorm, in which every 3x3 convolution is deformable."""

from torch import Tensor, nn

from surgzoo.nn import activated, conv, deform_conv, twice
from surgzoo.schema import Count
from surgzoo_plugins.architectures.unet import ConvStack2015, UNet2015

OFFSET_CHANNELS = 18  # a vertical and a horizontal offset for each tap of a 3x3 kernel


class DeformableConv(nn.Conv2d):
    """A 3x3 deformable convolution. The offsets are initialized to zero, so it starts as a regular convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.offsets = conv(in_channels, OFFSET_CHANNELS)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        offsets = self.offsets(x).tanh()
        return deform_conv(x, offsets, self.weight, self.bias, dilation=1, bounded=True)


def _build_deformable_layer(in_channels: int, out_channels: int) -> nn.Module:
    return activated(DeformableConv(in_channels, out_channels))


class DoubleDeform(nn.Sequential):
    """Two deformable convolutions, each with BatchNorm and ReLU. `mid_channels` defaults to `out_channels`."""

    role = "fusion"

    def __init__(self, in_channels: int, out_channels: int, mid_channels: Count | None = None) -> None:
        super().__init__(*twice(_build_deformable_layer, in_channels, mid_channels or out_channels, out_channels))


class DeformStack(ConvStack2015):
    """The encoder of dU-Net."""

    def build_layer(self, in_channels: int, out_channels: int) -> nn.Module:
        return _build_deformable_layer(in_channels, out_channels)


class DUNet(UNet2015):
    """The 2015 U-Net decoder with deformable fusion blocks."""

    paper_encoder = "deformstack"
    default_loss = "ce_log_dice"
    blocks = {"upsample": "transposed", "fusion": "double_deform"}
