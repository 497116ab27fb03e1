"""UNet++ (Zhou et al., 2020), following the DeepPyram authors' implementation, and its deep supervision."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from surgzoo.nn import Block, NestedDecoder, Outputs, WrapperHead, WrapperLoss, conv, resize
from surgzoo.schema import Count


class UNetPlusPlus(NestedDecoder):
    """A nested grid of U-Net stages.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        widths: The output channels of each row, finest first.
        context: The block before each upsampling.
        fusion: The block after each concatenation.
        upsample: The upsampling block.
        dense: Connect each node to all earlier nodes of its row, not only to the previous one.
    """

    paper_encoder = "vgg16"
    default_loss = "ce_log_dice"
    blocks = {"upsample": "transposed"}

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        widths: Sequence[Count] | None = None,
        context: Block | None = None,
        fusion: Block | None = None,
        upsample: Block | None = None,
        dense: bool = False,
    ) -> None:
        self.dense = dense  # the base constructor reads it
        super().__init__(channels, strides, widths, context, fusion, upsample)

    def hints(self, level: int, coarse: int) -> Mapping[str, Any]:
        return {"mid_channels": coarse // 2}


class DeepSupervisionHead(WrapperHead):
    """Adds the outputs "deep_1" to "deep_3": full-resolution logits of the decoder's second to fourth feature maps.

    In UNet++, those are the earlier nodes of the top row.
    """

    loss = "deep_supervision"

    def __init__(self, inner: nn.Module, channels: Sequence[int], num_classes: int) -> None:
        super().__init__(inner)
        self.classifiers = nn.ModuleList(conv(in_channels, num_classes, 1) for in_channels in channels[1:4])

    def outputs(self, features: list[Tensor], size: Sequence[int]) -> Outputs:
        auxiliary_outputs = {
            f"deep_{level}": resize(classifier(features[level]), size)
            for level, classifier in enumerate(self.classifiers, 1)
        }
        return super().outputs(features, size) | auxiliary_outputs


class DeepSupervisionLoss(WrapperLoss):
    """The mean of the losses of the main logits and the auxiliary logits."""

    paper_base = "ce_log_dice"

    def forward(self, outputs: Outputs, target: Tensor) -> Tensor:
        auxiliary_losses = [self.base(logits, target) for name, logits in outputs.items() if name.startswith("deep_")]
        total = sum(auxiliary_losses, start=self.inner(outputs, target))
        return total / (1 + len(auxiliary_losses))
