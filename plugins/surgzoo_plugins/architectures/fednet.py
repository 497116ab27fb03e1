"""FED-Net (Chen et al., 2019), following the DeepPyram authors' implementation."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from surgzoo.nn import Decoder, Needs, activated, average, conv, conv_bn_relu, resize, twice, up, up_conv

OUT_CHANNELS = 32


class GatedFusion(nn.Module):
    """Adds the finest input to the sum of the coarser inputs. Each of the two terms has its own channel gate."""

    def __init__(self, channels: Sequence[int], multiply: bool) -> None:
        super().__init__()
        width = channels[0]
        self.multiply = multiply
        self.narrow = nn.ModuleList(conv(in_channels, width) for in_channels in channels[1:])
        self.gates = nn.ModuleList(
            nn.Sequential(conv(width, width, 1), conv(width, width, 1), nn.Sigmoid()) for _ in range(2)
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        low_level, *coarser_features = features
        projected = [up(layer(x), low_level) for layer, x in zip(self.narrow, coarser_features, strict=True)]
        high_level = sum(projected[1:], start=projected[0])
        return self._apply_gate(self.gates[0], high_level) + self._apply_gate(self.gates[1], low_level)

    def _apply_gate(self, gate: nn.Module, x: Tensor) -> Tensor:
        weights = gate(average(x))
        return x * weights if self.multiply else x + weights


class FEDNet(Decoder):
    """Fuses each skip connection with all coarser feature maps.

    Args:
        channels: The encoder's channels, finest first.
        strides: The encoder's strides, finest first.
        gates: "multiply" scales the features by the channel gates, as in squeeze-and-excitation. "add" adds the gates,
            as the DeepPyram authors' code does.
    """

    paper_encoder = "resnet50"
    default_loss = "ce_log_dice"
    needs = Needs(min_stride=2, levels=4)

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], gates: Literal["multiply", "add"] = "multiply"
    ) -> None:
        super().__init__()
        self.channels = [OUT_CHANNELS, *channels[:-2]]
        self.strides = [strides[0] // 2, *strides[:-2]]
        self.refine = nn.ModuleList(twice(_build_conv_relu, width, width, width) for width in channels)
        self.fusions = nn.ModuleList(
            GatedFusion(channels[level:], multiply=gates == "multiply") for level in range(len(channels) - 1)
        )
        self.start = nn.Sequential(
            conv_bn_relu(channels[-1], channels[-2]),
            conv(channels[-2], 4 * channels[-2]),
            nn.PixelShuffle(2),
        )
        self.blocks = nn.ModuleList(
            _build_upsampling_block(in_channels, out_channels)
            for in_channels, out_channels in zip(channels[:-1], self.channels, strict=True)
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        refined = [feature + refine(feature) for refine, feature in zip(self.refine, features, strict=True)]
        x = self.start(refined[-1])
        decoded: list[Tensor] = []
        for level in reversed(range(len(self.blocks))):
            x = self.fusions[level](refined[level:]) + resize(x, refined[level].shape[2:])
            x = self.blocks[level](x)
            decoded.insert(0, x)
        return decoded


def _build_conv_relu(in_channels: int, out_channels: int) -> nn.Module:
    return activated(conv(in_channels, out_channels), norm=False)


def _build_upsampling_block(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        conv_bn_relu(in_channels, out_channels, 1),
        activated(up_conv(out_channels, out_channels, 4)),
        conv_bn_relu(out_channels, out_channels, 1),
    )
