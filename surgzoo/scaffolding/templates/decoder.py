"""A decoder. Usage: surgzoo train example_resnet18 --data phantom --out runs/example"""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import Decoder, conv, conv_bn_relu, resize
from surgzoo.schema import Count


class Example(Decoder):
    """A feature pyramid with a top-down pathway. Users set `width` in `decoder_args`."""

    paper_encoder = "resnet18"

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: Count = 64) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(in_channels, width, 1) for in_channels in channels)
        self.blocks = nn.ModuleList(conv_bn_relu(width, width) for _ in channels)
        # These describe the feature maps that `forward` returns.
        self.channels = [width] * len(channels)
        self.strides = strides

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        decoded: list[Tensor] = []  # finest first, like `features`
        for level in reversed(range(len(features))):
            x = self.laterals[level](features[level])
            if decoded:
                x = x + resize(decoded[0], x.shape[2:])
            decoded.insert(0, self.blocks[level](x))
        return decoded
