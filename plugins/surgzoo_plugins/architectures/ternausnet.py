"""TernausNet (Iglovikov and Shvets, 2018), AlbuNet (Shvets et al., 2018), and TernausNet's checkpoint converter."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor, nn

from surgzoo.model import Converted, rename
from surgzoo.nn import Decoder, Needs, activated, conv, join, pool, resize, up_conv
from surgzoo.schema import Count

Upsampling = Literal["transposed4", "transposed3", "bilinear"]


class BlockWidths(NamedTuple):
    mid_channels: int
    out_channels: int


class TernausDecoder(Decoder):
    """Each block convolves the previous output and its skip connection, then upsamples 2x. A 3x3 layer comes last.

    Args:
        skip_channels: The channels that enter at each of `strides`, or 0 where there is no skip connection.
        strides: The stride of each level, finest first.
        widths: The channels of the block that reads each level but the finest.
        norm: Use BatchNorm after the 3x3 convolutions.
        upsampling: A 4x4 or 3x3 transposed convolution, or bilinear interpolation.
    """

    def __init__(
        self,
        skip_channels: Sequence[int],
        strides: Sequence[int],
        widths: Sequence[BlockWidths],
        *,
        norm: bool,
        upsampling: Upsampling = "transposed4",
    ) -> None:
        super().__init__()
        self.channels = [block_widths.out_channels for block_widths in widths]
        self.strides = strides[:-1]
        upsampled_channels = [*self.channels, 0]  # the coarsest level has no block below it
        concat_channels = [skip + upsampled for skip, upsampled in zip(skip_channels, upsampled_channels, strict=True)]
        self.blocks = nn.ModuleList(
            _build_block(in_channels, block_widths, norm, upsampling)
            for in_channels, block_widths in zip(concat_channels[1:], widths, strict=True)
        )
        self.finish = activated(conv(concat_channels[0], self.channels[0]), norm=norm)

    def decode_features(self, skips: Sequence[Tensor | None], x: Tensor) -> list[Tensor]:
        """Run the blocks from the coarsest feature map `x`. `skips` is None at a level without a skip connection."""
        decoded: list[Tensor] = []
        for block, skip in zip(reversed(self.blocks), reversed(skips), strict=True):
            x = block(x)
            if skip is None:
                decoded.insert(0, x)
            else:
                decoded.insert(0, resize(x, skip.shape[2:]))
                x = join(decoded[0], skip)
        return [self.finish(x), *decoded[1:]]


def _build_block(in_channels: int, widths: BlockWidths, norm: bool, upsampling: Upsampling) -> nn.Sequential:
    first_layer = activated(conv(in_channels, widths.mid_channels), norm=norm)
    if upsampling == "bilinear":
        second_layer = activated(conv(widths.mid_channels, widths.out_channels), norm=norm)
        return nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), first_layer, second_layer)
    kernel_size = int(upsampling.removeprefix("transposed"))
    second_layer = activated(up_conv(widths.mid_channels, widths.out_channels, kernel_size), norm=False)
    return nn.Sequential(first_layer, second_layer)


class TernausNet(TernausDecoder):
    """The decoder of TernausNet-11 and TernausNet-16.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        encoder: The encoder's name. As in the authors' code, one block is narrower on VGG11.
        upsampling: A 4x4 or 3x3 transposed convolution, or bilinear interpolation.
    """

    paper_encoder = "vgg11"
    default_loss = "soft_jaccard"
    needs = Needs(levels=6)

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], encoder: str, upsampling: Upsampling = "transposed4"
    ) -> None:
        if strides[0] > 1:  # add a finer level, without a skip connection
            channels = [0, *channels]
            strides = [strides[0] // 2, *strides]
        widths_by_stride = {
            2: BlockWidths(128, 32),
            4: BlockWidths(256, 64),
            8: BlockWidths(512, 128 if encoder == "vgg11" else 256),
        }
        widths = [widths_by_stride.get(stride, BlockWidths(512, 256)) for stride in strides[1:]]
        super().__init__(channels, strides, widths, norm=False, upsampling=upsampling)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        *skips, x = features
        missing_skips = [None] * (len(self.blocks) - len(skips))
        return self.decode_features([*missing_skips, *skips], x)


class AlbuNet(TernausDecoder):
    """TernausNet's blocks with BatchNorm, for a ResNet.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        width: The channels of the finest output. Every block's channels are a multiple of it.
    """

    paper_encoder = "resnet34"
    default_loss = "dice"
    needs = Needs(min_stride=4, levels=4, stem_pool_2x2=True)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: Count = 64) -> None:
        # Two levels are finer than the encoder's, and the center block reads the max-pooled last feature map.
        skip_channels = [0, 0, *channels, channels[-1]]
        level_strides = [strides[0] // 4, strides[0] // 2, *strides, 2 * strides[-1]]
        widths = [BlockWidths(4 * width, width), BlockWidths(4 * width, 4 * width), BlockWidths(8 * width, 2 * width)]
        widths += [BlockWidths(16 * width, 8 * width)] * (len(channels) - 1)
        super().__init__(skip_channels, level_strides, widths, norm=True)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return self.decode_features([None, None, *features], pool(features[-1]))


# The authors' key prefixes, and ours.
_BLOCK_NAMES = ("dec2", "dec3", "dec4", "dec5", "center")
_PREFIXES = {
    **{f"encoder.{index}": f"encoder.backbone.features_{index}" for index in range(37)},
    **{f"{name}.block.0.conv": f"decoder.blocks.{index}.0.0" for index, name in enumerate(_BLOCK_NAMES)},
    **{f"{name}.block.1": f"decoder.blocks.{index}.1.0" for index, name in enumerate(_BLOCK_NAMES)},
    "dec1.conv": "decoder.finish.0",
    "final": "head.classifier",
}


def convert_checkpoint(tensors: Mapping[str, Tensor]) -> Converted:
    """Convert a UNet11 or UNet16 state dict of ternaus/robot-surgery-segmentation."""
    # conv1 to conv5 duplicate the encoder's tensors.
    weights = {key: tensor for key, tensor in tensors.items() if not re.match(r"conv\d\.", key)}
    kernel_size = tensors["center.block.1.weight"].shape[-1]
    return Converted(
        rename(weights, _PREFIXES),
        num_classes=len(tensors["final.weight"]),
        decoder_args={"upsampling": f"transposed{kernel_size}"},
    )
