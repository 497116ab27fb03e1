"""A decoder and its checkpoint converter. Usage: surgzoo import FILE.pth --model example_resnet18 --out DIR"""

from collections.abc import Mapping, Sequence

from torch import Tensor

from surgzoo.model import Converted, rename
from surgzoo.nn import Decoder, conv


class Example(Decoder):
    """One convolution on the coarsest feature map."""

    paper_encoder = "resnet18"

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        self.projection = conv(channels[-1], 64)
        self.channels = [64]
        self.strides = strides[-1:]

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.projection(features[-1]).relu()]


def convert_checkpoint(tensors: Mapping[str, Tensor]) -> Converted:
    """Rename the checkpoint's keys to surgzoo's. A KeyError is reported as a checkpoint with another layout."""
    prefixes = {"backbone": "encoder.backbone", "neck": "decoder.projection", "final": "head.classifier"}
    return Converted(rename(tensors, prefixes), num_classes=len(tensors["final.weight"]))
