"""A head. Usage: surgzoo train unet_resnet18 --head example --data phantom --out runs/example"""

from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo.nn import Head, conv, resize
from surgzoo.schema import Fraction


class Example(Head):
    """Dropout and a 1x1 classifier on the decoder's finest feature map. Users set `dropout` in `head_args`."""

    def __init__(self, channels: Sequence[int], num_classes: int, dropout: Fraction = 0.1) -> None:
        super().__init__()
        self.dropout = nn.Dropout2d(dropout)
        self.classifier = conv(channels[0], num_classes, 1)

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        logits = self.classifier(self.dropout(features[0]))
        return resize(logits, size)
