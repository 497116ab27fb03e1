"""Generic segmentation heads."""

from collections.abc import Sequence

from torch import Tensor

from surgzoo.nn import Head, conv, resize


class PlainHead(Head):
    """A 1x1 classifier on the finest feature map. The logits are resized to the input size."""

    kernel_size = 1

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.classifier = conv(channels[0], num_classes, self.kernel_size)

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        return resize(self.classifier(features[0]), size)


class Conv3x3Head(PlainHead):
    """A 3x3 classifier on the finest feature map."""

    kernel_size = 3
