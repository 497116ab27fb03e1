"""BARNet (Ni et al., 2020): bilinear channel attention, and stages that aggregate every coarser stage."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from surgzoo.nn import Decoder, Needs, activated, average, conv, conv_bn_relu, join, up

GATHER_CHANNELS = 8  # the channels that a stage takes from each coarser stage
EPSILON = 1e-6


def apply_bilinear_attention(x: Tensor) -> Tensor:
    """Return X + A·X, where A is the signed square root of the Gram matrix X·Xᵀ, scaled to unit norm."""
    device_type = "cpu" if x.is_meta else x.device.type
    with torch.autocast(device_type, enabled=False):  # the sums overflow in half precision
        pixels = x.flatten(2).mT.to(torch.promote_types(x.dtype, torch.float32))
        gram = pixels.mT @ pixels
        signed_root = gram.sign() * (gram.abs() + EPSILON).sqrt()
        norm = (signed_root.square().sum((1, 2), keepdim=True) + EPSILON).sqrt()
        attended = pixels @ (signed_root / norm)
        return x + attended.mT.reshape(x.shape).to(x.dtype)


class AdaptiveReceptiveField(nn.Module):
    """One decoder stage: fuses a skip connection with all coarser stages, under a channel gate."""

    def __init__(self, width: int, coarser_channels: Sequence[int]) -> None:
        super().__init__()
        concat_channels = width + GATHER_CHANNELS * len(coarser_channels)
        self.fuse = conv_bn_relu(width + coarser_channels[0], width)
        self.gather = nn.ModuleList(conv(in_channels, GATHER_CHANNELS, 1) for in_channels in coarser_channels)
        self.gate = nn.Sequential(
            activated(conv(concat_channels, concat_channels // 4, 1), norm=False),
            conv(concat_channels // 4, concat_channels, 1),
            nn.Sigmoid(),
        )
        self.out = conv_bn_relu(concat_channels, width)

    def forward(self, skip: Tensor, coarser_features: list[Tensor]) -> Tensor:
        x = self.fuse(join(skip, up(coarser_features[0], skip)))
        x = apply_bilinear_attention(x)
        gathered = [up(layer(feature), skip) for layer, feature in zip(self.gather, coarser_features, strict=True)]
        x = join(x, *gathered)
        return self.out(x * self.gate(average(x)))


class BARNet(Decoder):
    """Bilinear attention on the coarsest feature map, then an adaptive receptive field stage per skip connection."""

    paper_encoder = "resnet34"
    default_loss = "ce_log_dice"
    needs = Needs(min_stride=4, levels=4)

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        self.channels = channels
        self.strides = strides
        self.stages = nn.ModuleList(
            AdaptiveReceptiveField(channels[level], channels[level + 1 :]) for level in range(len(channels) - 1)
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        decoded = [apply_bilinear_attention(features[-1])]
        for stage, skip in zip(reversed(self.stages), reversed(features[:-1]), strict=True):
            decoded.insert(0, stage(skip, decoded))
        return decoded
