"""SegNet (Badrinarayanan et al., 2017): the skip connections carry only max-pooling indices."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.nn import Decoder, conv_bn_relu, pool, resize


class SegNet(Decoder):
    """A mirrored VGG16 that upsamples by max-unpooling."""

    paper_encoder = "vgg16_bn"
    own_head = "conv3x3"
    default_loss = "ce"

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        self.channels = [channels[0], *channels[:-1]]
        self.strides = strides
        self.stages = nn.ModuleList(
            _build_stage(channels[level], self.channels[level], depth=min(level + 1, 3))
            for level in range(len(channels))
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x = pool(features[-1])
        decoded: list[Tensor] = []
        for stage, feature in zip(reversed(self.stages), reversed(features), strict=True):
            # timm does not return pooling indices, but pooling its feature map again gives the same ones.
            _, indices = F.max_pool2d(feature.detach(), 2, ceil_mode=True, return_indices=True)
            x = resize(x, indices.shape[2:])
            x = F.max_unpool2d(x, indices, (2, 2), output_size=feature.shape[2:])
            x = stage(x)
            decoded.insert(0, x)
        return decoded


def _build_stage(in_channels: int, out_channels: int, depth: int) -> nn.Module:
    """Return `depth` 3x3 layers, of which only the last changes the channel count."""
    channel_pairs = pairwise([in_channels] * depth + [out_channels])
    return nn.Sequential(*(conv_bn_relu(*pair) for pair in channel_pairs))
