"""Base classes for decoders, heads and wrapper losses.

A plugin's constructor receives the injected keywords that it declares. Its other keywords are user options.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor, nn

Outputs = dict[str, Tensor]
"""A model's NxKxHxW "logits", and the auxiliary outputs that wrapper heads add for training."""


@dataclass(frozen=True)
class Needs:
    """A decoder's requirements on its encoder. The last four apply only where the encoder supports them.

    Args:
        min_stride: Feature maps with a smaller stride are dropped.
        levels: The maximum number of feature maps, counted from the finest that is kept.
        input_scale: Maps shell-style patterns of encoder names to the factor by which the image is upsampled before
            the encoder. The first match applies.
        output_stride: Dilation replaces the strides beyond this one.
        stem_pool_2x2: Replace a ResNet's overlapping 3x3 max pooling with a 2x2 one.
        fully_connected: Pass the last feature map through VGG's fc6 and fc7.
        token_depths: Return a plain ViT's normalized tokens in place of a pyramid, from the layers at these fractions
            of its depth. Each has stride 16: the image is resized to suit the patch size.
    """

    min_stride: int = 1
    levels: int = 5
    input_scale: Mapping[str, int] = field(default_factory=dict)
    output_stride: int | None = None
    stem_pool_2x2: bool = False
    fully_connected: bool = False
    token_depths: Sequence[float] = ()


class Decoder(nn.Module):
    """The base class of decoders. `forward(features)` maps one list of NxCxHxW feature maps to another, finest first.

    The injected keywords are the encoder's `channels` and `strides`, and its name as `encoder`. The image's height and
    width are always multiples of the coarsest stride. A constructor that declares `context` or `fusion` receives that
    `Block` from `decoder_args`. Otherwise surgzoo applies the block to the feature maps that `forward` receives.

    Attributes:
        paper_encoder: The encoder for a model name that has only the decoder.
        own_head: The base head that wrapper heads wrap by default.
        default_head: The head of a model that is created without `head`. None selects `own_head`.
        default_loss: The base loss that is used by default.
        default_recipe: The recipe that `train` uses if none is named.
        default_pixel_count: The approximate number of pixels to which `train` scales larger frames by default.
        needs: The requirements on the encoder.
        channels: The channel count of each feature map that `forward` returns. The constructor must set it.
        strides: The stride of each feature map that `forward` returns. The constructor must set it.
        loss_stride: The stride at which the loss is computed if the encoder is frozen in every epoch. A decoder with
            a coarse output sets it, so that a loss at full resolution does not dominate the step.
    """

    paper_encoder: ClassVar[str | None] = None
    own_head: ClassVar[str] = "plain"
    default_head: ClassVar[str | None] = None
    default_loss: ClassVar[str] = "ce_dice"
    default_recipe: ClassVar[str] = "default"
    default_pixel_count: ClassVar[int] = 512 * 512
    needs: ClassVar[Needs] = Needs()

    channels: Sequence[int]
    strides: Sequence[int]
    loss_stride: int = 1


class Head(nn.Module):
    """The base class of heads. `forward(features, size)` returns NxKxHxW logits, where `size` is (H, W).

    The injected keywords are `num_classes`, the `decoder`, and the decoder's `channels` and `strides`.

    A head whose arguments depend on the dataset can define two optional classmethods:

    - `resolve_args(args, class_table)` returns the complete `head_args`, from the user's `args` and the dataset's
      `ClassTable`. `train`, and `create` with `class_names`, call it before they build the head. `args` includes the
      arguments of the model's other heads, which the result must keep.
    - `get_example_args(num_classes)` returns valid values for those arguments without a dataset, for example for
      `check_plugin`.

    Attributes:
        classifier: Optional. The last layer, whose bias `train` can initialize from the class frequencies.
    """

    classifier: nn.Conv2d


class WrapperHead(Head):
    """The base class of heads that add auxiliary training outputs to another head.

    Besides those of `Head`, the injected keywords are `inner` and `new_head`, a function that builds another base head
    for a number of classes.

    Args:
        inner: The wrapped head.

    Attributes:
        loss: The name of the `WrapperLoss` that trains the auxiliary outputs.
    """

    loss: ClassVar[str]

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        """Return the NxKxHxW logits of the wrapped head."""
        return self.inner(features, size)

    def outputs(self, features: list[Tensor], size: Sequence[int]) -> Outputs:
        """Compute the outputs of the wrapped head. A subclass extends the result.

        Args:
            features: The decoder's NxCxHxW feature maps, finest first.
            size: The (height, width) of the logits.

        Returns:
            The "logits", and the auxiliary outputs of any inner wrapper heads.
        """
        return get_head_outputs(self.inner, features, size)


class WrapperLoss(nn.Module):
    """The base class of the losses of wrapper heads.

    `forward(outputs, target)` adds its own terms, computed with `base`, to `inner(outputs, target)`. The other injected
    keywords are `head` (the wrapper head), `ignore_index`, and `unweighted`, the base loss without class weights, for
    targets with other classes.

    Args:
        inner: The loss of the wrapped head, which takes `Outputs` and an NxHxW target.
        base: The base loss, which takes NxKxHxW logits and an NxHxW target.

    Attributes:
        paper_base: The base loss that is used if only the wrapper loss is named.
    """

    paper_base: ClassVar[str] = "ce_dice"

    def __init__(self, inner: nn.Module, base: nn.Module) -> None:
        super().__init__()
        self.inner = inner
        self.base = base

    def get_channel_ids(self) -> dict[str, list[int]]:
        """Return the channel of each class id, for each output of logits whose channels are groups of classes.

        Training on several datasets needs it to handle the classes that one of them does not label.
        """
        return {}


def get_head_outputs(head: nn.Module, features: list[Tensor], size: Sequence[int]) -> Outputs:
    if isinstance(head, WrapperHead):
        return head.outputs(features, size)
    return {"logits": head(features, size)}
