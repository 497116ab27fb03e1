"""RAUNet (Ni et al., 2019): LinkNet with channel attention on the skip connections."""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import average, conv, conv_bn_relu
from surgzoo_plugins.architectures.linknet import LinkNet


class AugmentedAttention(nn.Module):
    """Adds `skip` to `x`, with channel weights computed from the global average of both."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.coarse_summary = conv_bn_relu(width, width, 1)
        self.skip_summary = conv_bn_relu(width, width, 1)
        self.skip = conv_bn_relu(width, width, 1)
        self.score = conv(width, width, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        descriptor = self.coarse_summary(average(x)) + self.skip_summary(average(skip))
        weights = self.score(descriptor).softmax(1)
        return x + self.skip(skip) * weights.to(x.dtype)


class RAUNet(LinkNet):
    """LinkNet with an augmented attention module in place of each addition."""

    default_loss = "ce_log_dice"

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__(channels, strides)
        self.attention = nn.ModuleList(map(AugmentedAttention, channels[:-1]))

    def fuse_skip(self, level: int, x: Tensor, skip: Tensor) -> Tensor:
        return self.attention[level](x, skip)
