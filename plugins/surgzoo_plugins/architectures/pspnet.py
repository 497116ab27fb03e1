"""Pyramid pooling (Zhao et al., 2017), as a context block and as the DeepPyram paper's PSPNet+ decoder."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.errors import ConfigError
from surgzoo.nn import Decoder, Needs, conv, conv_bn_relu, join, resize, twice, up

BIN_COUNTS = (1, 2, 3, 6)  # per side
STAGE_WIDTHS = (512, 128, 64, 32)  # coarsest first


def _pool_to_bins(x: Tensor, bin_count: int) -> Tensor:
    """Apply adaptive average pooling, in a form that exports to ONNX with a dynamic size."""
    if not torch.compiler.is_exporting():
        return F.adaptive_avg_pool2d(x, bin_count)
    # ONNX has no adaptive pooling, and torch's translation fixes the input size. Matrix products work at any size.
    row_weights = _build_pooling_matrix(x.shape[2], bin_count, x.dtype)
    column_weights = _build_pooling_matrix(x.shape[3], bin_count, x.dtype)
    return row_weights @ x @ column_weights.T


def _build_pooling_matrix(length: int, bin_count: int, dtype: torch.dtype) -> Tensor:
    """Return a `bin_count` x `length` matrix in which each row averages the pixels that overlap one bin."""
    pixel_indices = torch.arange(length)
    bin_indices = torch.arange(bin_count)[:, None]
    ends_after_bin_start = (pixel_indices + 1) * bin_count > bin_indices * length
    starts_before_bin_end = pixel_indices * bin_count < (bin_indices + 1) * length
    overlaps = (ends_after_bin_start & starts_before_bin_end).to(dtype)
    return overlaps / overlaps.sum(1, keepdim=True)


class PyramidPooling(nn.Module):
    """Concatenates the input with its average pooling at each of `BIN_COUNTS`, each passed through its own layer."""

    def __init__(self, build_layer: Callable[[], nn.Module], *, align_corners: bool = True) -> None:
        super().__init__()
        self.align_corners = align_corners
        self.layers = nn.ModuleList(build_layer() for _ in BIN_COUNTS)

    def forward(self, x: Tensor) -> Tensor:
        branches = []
        for layer, bin_count in zip(self.layers, BIN_COUNTS, strict=True):
            pooled = _pool_to_bins(x, bin_count)
            branches.append(resize(layer(pooled), x.shape[2:], align_corners=self.align_corners))
        return join(x, *branches)


class PyramidPoolingContext(nn.Sequential):
    """The pyramid pooling module (PPM) that replaces Pyramid View Fusion in the DeepPyram paper's ablation."""

    role = "context"

    def __init__(self, channels: int) -> None:
        branch_channels = max(1, channels // 8)
        bottleneck_channels = channels - len(BIN_COUNTS) * branch_channels
        if bottleneck_channels < 1:
            raise ConfigError(f"channels: expected more than {len(BIN_COUNTS)} for pyramid pooling, got {channels}.")
        super().__init__(
            conv(channels, bottleneck_channels, 1),
            PyramidPooling(partial(conv, bottleneck_channels, branch_channels, 1)),
        )


class PSPNet(Decoder):
    """Pyramid pooling at stride 16, then four upsampling stages without skip connections."""

    paper_encoder = "resnet50"
    default_loss = "ce"
    needs = Needs(min_stride=16, levels=1)

    def __init__(self, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        branch_channels = channels[0] // len(BIN_COUNTS)
        concat_channels = channels[0] + len(BIN_COUNTS) * branch_channels
        self.channels = STAGE_WIDTHS[::-1]
        self.strides = [strides[0] // 2**depth for depth in range(len(STAGE_WIDTHS), 0, -1)]
        self.pooling = nn.Sequential(
            PyramidPooling(partial(conv_bn_relu, channels[0], branch_channels, 1, bias=False)),
            nn.Dropout2d(0.2),
        )
        self.stages = nn.ModuleList(
            twice(conv_bn_relu, in_channels, out_channels, out_channels)
            for in_channels, out_channels in pairwise([concat_channels, *STAGE_WIDTHS])
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x = self.pooling(features[0])
        decoded: list[Tensor] = []
        for stage in self.stages:
            x = stage(up(x))
            decoded.insert(0, x)
        return decoded
