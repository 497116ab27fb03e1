"""LinkNet (Chaurasia and Culurciello, 2017), following the implementation of Shvets et al. for surgical instruments."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from surgzoo.model import Converted, rename
from surgzoo.nn import Decoder, Head, Needs, TransposedConv, activated, conv_bn_relu, resize, up_conv

HEAD_CHANNELS = 32


class LinkNet(Decoder):
    """Each block upsamples 2x inside a bottleneck. Skip connections are added, not concatenated."""

    paper_encoder = "resnet34"
    own_head = "linknet"
    needs = Needs(min_stride=4, levels=4)
    kernel_size = 4  # of the transposed convolutions

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        self.channels = [channels[0], *channels[:-1]]
        self.strides = [strides[0] // 2, *strides[:-1]]
        self.blocks = nn.ModuleList(map(self._build_block, channels, self.channels))

    def fuse_skip(self, level: int, x: Tensor, skip: Tensor) -> Tensor:
        """Combine the upsampled `x` with the skip connection at `level`."""
        return x + skip

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        *skips, x = features
        decoded: list[Tensor] = []
        for level in reversed(range(len(skips))):
            skip = skips[level]
            x = resize(self.blocks[level + 1](x), skip.shape[2:])
            x = self.fuse_skip(level, x, skip)
            decoded.insert(0, x)
        return [self.blocks[0](x), *decoded]

    def _build_block(self, in_channels: int, out_channels: int) -> nn.Sequential:
        mid_channels = in_channels // 4
        return nn.Sequential(
            conv_bn_relu(in_channels, mid_channels, 1),
            activated(up_conv(mid_channels, mid_channels, self.kernel_size)),
            conv_bn_relu(mid_channels, out_channels, 1),
        )


class LinkNetHead(Head):
    """Three layers that upsample 2x: a side of n pixels becomes 2n + 1, then 2n - 1, then 2n."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *activated(TransposedConv(channels[0], HEAD_CHANNELS, 3, stride=2), norm=False),
            *activated(nn.Conv2d(HEAD_CHANNELS, HEAD_CHANNELS, 3), norm=False),
        )
        self.classifier = nn.Conv2d(HEAD_CHANNELS, num_classes, 2, padding=1)

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        x = features[0]
        if x.shape[2] >= size[0]:
            # Downsample a full-resolution input, rather than compute logits for four times the pixels.
            x = resize(x, [(side + 1) // 2 for side in size])
        logits = self.classifier(self.layers(x))
        return resize(logits, size)


# The authors' key prefixes, and ours.
_BLOCK_PREFIXES = {"conv1": "0.0", "norm1": "0.1", "deconv2": "1.0", "norm2": "1.1", "conv3": "2.0", "norm3": "2.1"}
_PREFIXES = {
    "firstconv": "encoder.backbone.conv1",
    "firstbn": "encoder.backbone.bn1",
    **{f"encoder{number}": f"encoder.backbone.layer{number}" for number in range(1, 5)},
    **{
        f"decoder{index + 1}.{old}": f"decoder.blocks.{index}.{new}"
        for index in range(4)
        for old, new in _BLOCK_PREFIXES.items()
    },
    "finaldeconv1": "head.layers.0",
    "finalconv2": "head.layers.2",
    "finalconv3": "head.classifier",
}


def convert_checkpoint(tensors: Mapping[str, Tensor]) -> Converted:
    """Convert a LinkNet34 state dict of ternaus/robot-surgery-segmentation."""
    return Converted(rename(tensors, _PREFIXES), num_classes=len(tensors["finalconv3.weight"]))
