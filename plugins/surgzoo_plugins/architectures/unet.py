"""U-Net (Ronneberger et al., 2015): the common variant with BatchNorm, and the original architecture."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from surgzoo.nn import UDecoder, activated, conv, conv_bn_relu, pool, twice


class ConvStack(nn.Module):
    """The encoder of U-Net: five double convolutions, with max-pooling between them."""

    strides = (1, 2, 4, 8, 16)
    channels: Sequence[int] = (64, 128, 256, 512, 512)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            self.build_stage(level, in_channels, out_channels)
            for level, (in_channels, out_channels) in enumerate(pairwise((3, *self.channels)))
        )

    def build_stage(self, level: int, in_channels: int, out_channels: int) -> nn.Module:
        return twice(self.build_layer, in_channels, out_channels, out_channels)

    def build_layer(self, in_channels: int, out_channels: int) -> nn.Module:
        return conv_bn_relu(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for level, stage in enumerate(self.stages):
            if level > 0:
                x = pool(x)
            x = stage(x)
            features.append(x)
        return features


class UNet(UDecoder):
    """The common U-Net decoder: bilinear upsampling, and double convolutions with BatchNorm."""

    paper_encoder = "convstack"

    def widths(self, channels: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
        if strides[0] == 1:
            return [max(64, 32 * stride) for stride in strides[:-1]]
        # An encoder without a full-resolution feature map is a classification backbone, so the decoder can be narrow.
        return [16 * stride for stride in strides[:-1]]

    def hints(self, level: int, coarse: int) -> Mapping[str, Any]:
        expansion = 2 if self.strides[0] == 1 and level > 0 else 1
        return {"mid_channels": expansion * self.channels[level], "bias": False}


class ConvStack2015(ConvStack):
    """The encoder of the original U-Net, without BatchNorm."""

    channels = (64, 128, 256, 512, 1024)

    def build_layer(self, in_channels: int, out_channels: int) -> nn.Module:
        layer = conv(in_channels, out_channels)
        # He initialization, as in the paper. Without normalization, activations vanish under PyTorch's default.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        return activated(layer, norm=False)


class UNet2015(UDecoder):
    """The original U-Net decoder: transposed convolutions halve the channels, and there is no BatchNorm."""

    paper_encoder = "convstack2015"
    blocks = {"upsample": "transposed"}

    def hints(self, level: int, coarse: int) -> Mapping[str, Any]:
        return {"up_channels": self.channels[level], "mid_channels": self.channels[level], "norm": False}
