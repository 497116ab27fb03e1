"""FCN-32s, FCN-16s and FCN-8s (Long et al., 2015). Every layer that depends on the class count is in the head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from surgzoo.nn import Decoder, Head, Needs, conv, join, pool, resize


class FCN32s(Decoder):
    """Selects the feature maps that the head scores.

    If there are several, their concatenation comes first, for heads that read only the first feature map.
    """

    paper_encoder = "vgg16"
    own_head = "fcn"
    default_loss = "ce"
    needs = Needs(levels=6, fully_connected=True)
    skip_count = 0

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        # VGG's feature maps are taken before pooling, but the paper scores them after it.
        self.pool_skips = strides[0] == 1
        stop_level = len(channels) - (2 if self.pool_skips else 1)
        stride_factor = 2 if self.pool_skips else 1
        self.skip_levels = range(max(0, stop_level - self.skip_count), stop_level)
        self.channels = [*(channels[level] for level in self.skip_levels), channels[-1]]
        self.strides = [*(strides[level] * stride_factor for level in self.skip_levels), strides[-1]]
        if self.skip_levels:
            self.channels = [sum(self.channels), *self.channels]
            self.strides = [self.strides[0], *self.strides]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        skips = [features[level] for level in self.skip_levels]
        if not skips:
            return [features[-1]]
        if self.pool_skips:
            skips = [pool(skip) for skip in skips]
        selected = [*skips, features[-1]]
        concatenated = join(*(resize(feature, skips[0].shape[2:]) for feature in selected))
        return [concatenated, *selected]


class FCN16s(FCN32s):
    """FCN with a skip connection at stride 16."""

    skip_count = 1


class FCN8s(FCN32s):
    """FCN with skip connections at strides 16 and 8."""

    skip_count = 2


class FCNHead(Head):
    """Scores one feature map per stride, and sums the scores from the coarsest. The weights are initialized to zero."""

    def __init__(self, decoder: Decoder, channels: Sequence[int], strides: Sequence[int], num_classes: int) -> None:
        super().__init__()
        has_concatenation = isinstance(decoder, FCN32s) and len(channels) > 1
        first_level = 1 if has_concatenation else 0
        scored_strides = sorted(set(strides), reverse=True)
        self.levels = [strides.index(stride, first_level) for stride in scored_strides]
        self.scores = nn.ModuleList(conv(channels[level], num_classes, 1) for level in self.levels)
        for parameter in self.scores.parameters():
            nn.init.zeros_(parameter)
        self.upsamplers = nn.ModuleList(
            _build_bilinear_upsampler(num_classes, stride // next_stride)
            for stride, next_stride in pairwise([*scored_strides, 1])
        )

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        total = None
        for level, score, upsample in zip(self.levels, self.scores, self.upsamplers, strict=True):
            logits = score(features[level])
            if total is not None:
                logits = logits + resize(total, logits.shape[2:])
            total = upsample(logits)
        assert total is not None
        return resize(total, size)


def _build_bilinear_upsampler(num_classes: int, factor: int) -> nn.Module:
    """Return a transposed convolution that interpolates each class bilinearly, frozen as in the reference code."""
    if factor == 1:
        return nn.Identity()
    layer = nn.ConvTranspose2d(num_classes, num_classes, 2 * factor, stride=factor, padding=factor // 2, bias=False)
    layer.requires_grad_(False)
    taps = 1 - (torch.arange(2 * factor) - (factor - 0.5)).abs() / factor
    layer.weight.copy_(torch.eye(num_classes)[:, :, None, None] * torch.outer(taps, taps))
    return layer
