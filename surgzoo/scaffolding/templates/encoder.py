"""An encoder. Usage: surgzoo train unet_example --data phantom --out runs/example"""

from itertools import pairwise

from torch import Tensor, nn

from surgzoo.nn import conv_bn_relu


class Example(nn.Module):
    """To load pretrained weights, accept a `pretrained` keyword, and set the attributes `mean`, `std` and `license`."""

    # These describe the feature maps that `forward` returns, finest first.
    channels = (16, 32, 64, 128)
    strides = (2, 4, 8, 16)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(conv_bn_relu(in_channels, out_channels), nn.MaxPool2d(2))
            for in_channels, out_channels in pairwise((3, *self.channels))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
