"""SegFormer's all-MLP decoder (Xie et al., 2021)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.nn import Decoder, Needs, conv, resize
from surgzoo.schema import Count


class SegFormer(Decoder):
    """Projects the feature maps, upsamples them to the finest, and fuses them with a 1x1 convolution.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        width: The channels of each projection, and of the fused output.
    """

    paper_encoder = "pvt_v2_b2"  # timm lacks the paper's MiT, and PVT v2 is a closely related architecture
    needs = Needs(min_stride=4, levels=4)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: Count = 256) -> None:
        super().__init__()
        self.channels = [width] * len(channels)
        self.strides = strides
        self.project = nn.ModuleList(conv(in_channels, width, 1) for in_channels in channels)
        self.fuse = conv(width * len(channels), width, 1, bias=False)
        self.out = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.Dropout2d(0.1))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        # Upsampling commutes with a 1x1 convolution, so each level applies its chunk of `fuse` at its own resolution.
        weight_chunks = self.fuse.weight.chunk(len(features), dim=1)
        fused, *coarser_features = (
            F.conv2d(project(feature), weight)
            for project, feature, weight in zip(self.project, features, weight_chunks, strict=True)
        )
        for feature in coarser_features:
            fused = fused + resize(feature, fused.shape[2:])
        return [self.out(fused), *coarser_features]
