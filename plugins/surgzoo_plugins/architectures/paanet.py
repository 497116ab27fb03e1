"""PAANet (Ni et al., 2020): position and channel attention at each stage, and aggregation of all stages."""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import Decoder, Needs, activated, average, conv, conv_bn_relu, join, resize, up, up_conv


class DoubleAttention(nn.Module):
    """A residual block whose values are scaled by position attention and channel attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.content = activated(conv(width, width // 2, 1), norm=False)
        self.saliency = activated(conv(width, width // 2, 1), norm=False)
        self.position = conv(1, width, 1)
        self.channel = nn.Sequential(*(nn.Sequential(conv(width, width, 1), nn.BatchNorm2d(width)) for _ in range(2)))
        self.value = conv_bn_relu(width, width, 1)
        self.out = conv_bn_relu(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        saliency = self.saliency(x)
        saliency = saliency.flatten(2).softmax(2).view(saliency.shape)
        position_scores = (self.content(x) * saliency).sum(1, keepdim=True)
        attended = self.value(x) * self.position(position_scores)
        channel_weights = self.channel(average(x)).softmax(1)
        return x + self.out(attended * channel_weights)


class PAANet(Decoder):
    """Applies double attention after each skip connection. The finest output concatenates all stages."""

    paper_encoder = "resnet34"
    default_loss = "ce_log_dice"
    needs = Needs(min_stride=4, levels=4)

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        widths = channels[:-1]
        self.channels = [sum(width // 4 for width in widths), *widths[1:]]
        self.strides = strides[:-1]
        self.ups = nn.ModuleList(
            activated(up_conv(channels[level + 1], width, 2)) for level, width in enumerate(widths)
        )
        self.attention = nn.ModuleList(map(DoubleAttention, widths))
        self.gather = nn.ModuleList(conv(width, width // 4, 1) for width in widths)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        *skips, x = features
        decoded: list[Tensor] = []
        for level in reversed(range(len(skips))):
            skip = skips[level]
            x = resize(self.ups[level](x), skip.shape[2:]) + skip
            x = self.attention[level](x)
            decoded.insert(0, x)
        gathered = [up(layer(feature), decoded[0]) for layer, feature in zip(self.gather, decoded, strict=True)]
        return [join(*gathered), *decoded[1:]]
