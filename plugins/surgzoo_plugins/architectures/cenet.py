"""CE-Net (Gu et al., 2019): LinkNet with a context extractor of dilated convolutions and multi-kernel pooling."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.nn import activated, conv, join, resize, up_conv
from surgzoo_plugins.architectures.linknet import LinkNet

DILATIONS = (1, 3, 5)
POOL_SIZES = (2, 3, 5, 6)
OUT_CHANNELS = 32


class ContextExtractor(nn.Module):
    """Dense atrous convolution, then multi-kernel pooling, which adds one channel for each of `POOL_SIZES`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(conv(width, width, dilation=dilation) for dilation in DILATIONS)
        self.pointwise = conv(width, width, 1)
        self.pooled = conv(width, 1, 1)
        for layer in (*self.dilated, self.pointwise):
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        x = self._apply_atrous_branches(x)
        size = x.shape[2:]
        pooled_features = []
        for pool_size in POOL_SIZES:
            # The original requires 192x192 inputs for its largest kernel. Here the kernel is clamped to the input.
            pooled = F.max_pool2d(x, [min(pool_size, side) for side in size])
            pooled_features.append(resize(self.pooled(pooled), size))
        return join(*pooled_features, x)

    def _apply_atrous_branches(self, x: Tensor) -> Tensor:
        conv_d1, conv_d3, conv_d5 = self.dilated
        cascade_1 = conv_d1(x)
        cascade_1_3 = conv_d3(cascade_1)
        branches = (conv_d3(x), cascade_1_3, conv_d5(cascade_1_3))
        x = x + cascade_1.relu()
        for branch in branches:
            x = x + self.pointwise(branch).relu()
        return x


class CENet(LinkNet):
    """LinkNet with a context extractor on the coarsest feature map, and one more upsampling at the end."""

    own_head = "conv3x3"
    default_loss = "ce"
    kernel_size = 3

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__([*channels[:-1], channels[-1] + len(POOL_SIZES)], strides)
        self.context = ContextExtractor(channels[-1])
        self.finish = nn.Sequential(
            activated(up_conv(channels[0], OUT_CHANNELS, 4), norm=False),
            activated(conv(OUT_CHANNELS, OUT_CHANNELS), norm=False),
        )
        self.channels = [OUT_CHANNELS, *self.channels]
        self.strides = [self.strides[0] // 2, *self.strides]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        decoded = super().forward([*features[:-1], self.context(features[-1])])
        return [self.finish(decoded[0]), *decoded]
