"""A small decoder on the token grid of a frozen ViT, for training on a few labeled frames."""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import Decoder, Needs, conv, join, resize
from surgzoo.schema import Count, Fraction

CONTEXT_DILATIONS = (1, 2, 4)
OUTPUT_CHANNELS = 32


def _conv_bn_gelu(in_channels: int, out_channels: int, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    layer = conv(in_channels, out_channels, kernel, dilation=dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.GELU())


class Probe(Decoder):
    """Concatenates three layers of tokens, and decodes them to twice their resolution.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        width: The channels of the hidden layers.
        context_width: The channels of the dilated branch. It is narrow because a wide one overfits a few videos.
        dropout: The probability of dropping an encoder channel.
    """

    paper_encoder = "vit_small_patch14_dinov2"
    default_recipe = "few_shot"
    default_pixel_count = 480 * 480  # more tokens cost the ViT much and gain little
    needs = Needs(min_stride=8, levels=3, token_depths=(1 / 2, 3 / 4, 1))

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        width: Count = 96,
        context_width: Count = 16,
        dropout: Fraction = 0.6,
    ) -> None:
        super().__init__()
        self.grid_level = len(strides) // 2  # a convolutional encoder's other levels are resized to this one
        self.channels = [OUTPUT_CHANNELS]
        self.strides = [strides[self.grid_level] // 2]
        self.loss_stride = self.strides[0]
        self.dropout = nn.Dropout2d(dropout, inplace=True)
        self.hidden = nn.Sequential(_conv_bn_gelu(sum(channels), width, 1), _conv_bn_gelu(width, width))
        self.context = nn.Sequential(
            _conv_bn_gelu(width, context_width, 1),
            *(_conv_bn_gelu(context_width, context_width, dilation=dilation) for dilation in CONTEXT_DILATIONS),
            conv(context_width, width, 1),
        )
        self.upsample = nn.Sequential(conv(width, 4 * OUTPUT_CHANNELS, 1), nn.PixelShuffle(2))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        grid_size = features[self.grid_level].shape[2:]
        tokens = join(*(resize(feature, grid_size) for feature in features))
        x = self.hidden(self.dropout(tokens))
        return [self.upsample(x + self.context(x))]
