"""DeepLabV3+ (Chen et al., 2018), following the Super-Label authors' implementation."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from surgzoo.nn import Decoder, Head, Needs, average, conv, conv_bn_relu, join, resize, twice, up

ASPP_CHANNELS = 256
LOW_LEVEL_CHANNELS = 48
OUTPUT_STRIDE = 16
ATROUS_RATES = (6, 12, 18)  # at OUTPUT_STRIDE

_build_conv1x1 = partial(conv_bn_relu, kernel=1, bias=False)


def _build_conv3x3(in_channels: int, out_channels: int, dilation: int = 1, *, separable: bool) -> nn.Module:
    if not separable:
        return conv_bn_relu(in_channels, out_channels, dilation=dilation, bias=False)
    depthwise = conv(in_channels, in_channels, dilation=dilation, groups=in_channels, bias=False)
    return nn.Sequential(depthwise, _build_conv1x1(in_channels, out_channels))


class DeepLabV3Plus(Decoder):
    """Atrous spatial pyramid pooling (ASPP), concatenated with one low-level skip connection.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        separable: Make each 3x3 convolution depthwise separable, here and in the `deeplab` head.
    """

    paper_encoder = "resnet101"
    own_head = "deeplab"
    default_loss = "dice"
    needs = Needs(min_stride=4, levels=4, output_stride=OUTPUT_STRIDE)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], separable: bool = False) -> None:
        super().__init__()
        self.separable = separable
        self.channels = [ASPP_CHANNELS + LOW_LEVEL_CHANNELS, ASPP_CHANNELS]
        self.strides = [strides[0], strides[-1]]
        self.branches = nn.ModuleList([_build_conv1x1(channels[-1], ASPP_CHANNELS)])
        for rate in ATROUS_RATES:
            # If the encoder cannot be dilated to OUTPUT_STRIDE, the rates are scaled to keep the receptive field.
            dilation = max(1, rate * OUTPUT_STRIDE // strides[-1])
            self.branches.append(_build_conv3x3(channels[-1], ASPP_CHANNELS, dilation, separable=separable))
        self.whole = _build_conv1x1(channels[-1], ASPP_CHANNELS)  # the image pooling branch
        self.fuse = _build_conv1x1((len(self.branches) + 1) * ASPP_CHANNELS, ASPP_CHANNELS)
        self.detail = _build_conv1x1(channels[0], LOW_LEVEL_CHANNELS)  # the low-level projection

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        low_level = features[0]
        x = features[-1]
        image_level = self.whole(average(x)).expand(-1, -1, *x.shape[2:])
        x = join(*(branch(x) for branch in self.branches), image_level)
        x = self.fuse(x)
        return [join(up(x, low_level), self.detail(low_level)), x]


class DeepLabHead(Head):
    """Two 3x3 layers and a classifier. The layers are in the head so that Super-Label's second head gets its own."""

    def __init__(self, decoder: Decoder, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        separable = isinstance(decoder, DeepLabV3Plus) and decoder.separable
        self.layers = twice(partial(_build_conv3x3, separable=separable), channels[0], ASPP_CHANNELS, ASPP_CHANNELS)
        self.classifier = conv(ASPP_CHANNELS, num_classes, 1)

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        logits = self.classifier(self.layers(features[0]))
        return resize(logits, size, align_corners=True)
