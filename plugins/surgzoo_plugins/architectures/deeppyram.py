"""DeepPyram (Ghamsarian et al., 2021) and its variants: blocks, Pyramid Loss, decoders and checkpoint converter."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.classes import IGNORE_INDEX
from surgzoo.errors import ConfigError
from surgzoo.model import Converted, rename
from surgzoo.nn import (
    Needs,
    NestedDecoder,
    Outputs,
    UDecoder,
    WideConv,
    WrapperHead,
    WrapperLoss,
    average,
    conv,
    conv_bn_relu,
    deform_conv,
    join,
    project_taps,
    resize,
    sum_taps,
)
from surgzoo.schema import NonNegative, Size

log = logging.getLogger(__name__)

DILATIONS = (3, 6)
POOL_SIZES = (9, 7, 5)
OFFSET_CHANNELS = 18  # a vertical and a horizontal offset for each tap of a 3x3 kernel
PYRAMID_LEVELS = 3


class PyramidViewFusion(nn.Module):
    """Pyramid View Fusion (PVF): concatenates global and local average pooling, then normalizes each channel.

    Args:
        channels: The input and output channels.
        stride: The stride of the input.
        nominal_size: The image size that the learned HxW gain and bias are sized for. They are resized for any other.
        maps: Learn the gain and bias. If false, the normalization has no affine transform.
    """

    role = "context"

    def __init__(self, channels: int, stride: int, nominal_size: Size = (512, 512), maps: bool = True) -> None:
        super().__init__()
        view_count = 1 + len(POOL_SIZES)  # the global view comes first
        view_channels = max(1, channels // 8)
        bottleneck_channels = channels - view_count * view_channels
        if bottleneck_channels < 1:
            raise ConfigError(f"channels: expected more than {view_count} for Pyramid View Fusion, got {channels}.")
        self.bottleneck = conv(channels, bottleneck_channels, 1)
        self.views = nn.ModuleList(conv(bottleneck_channels, view_channels, 1) for _ in range(view_count))
        self.mix = conv(channels, channels, groups=channels)
        affine_shape = [max(1, side // stride) for side in nominal_size]
        self.gain = nn.Parameter(torch.ones(affine_shape)) if maps else None
        self.bias = nn.Parameter(torch.zeros(affine_shape)) if maps else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.bottleneck(x)
        dtype = x.dtype
        global_layer, *local_layers = self.views
        views = [global_layer(average(x)).expand(-1, -1, *x.shape[2:])]
        views += [_pool_and_project(x, layer, size) for layer, size in zip(local_layers, POOL_SIZES, strict=True)]
        x = torch.cat([x, *(view.contiguous(memory_format=torch.channels_last) for view in views)], dim=1)
        return self._normalize_channels(self.mix(x)).to(dtype)

    def _normalize_channels(self, x: Tensor) -> Tensor:
        # Not `instance_norm`, which drops the channels-last layout and rejects a 1x1 input.
        centered = x - x.mean((2, 3), keepdim=True, dtype=torch.promote_types(x.dtype, torch.float32))
        variance = average(centered.square())
        x = centered * (variance + 1e-5).rsqrt()
        if self.gain is None or self.bias is None:
            return x
        affine = torch.stack([self.gain, self.bias])[None]
        gain, bias = resize(affine, x.shape[2:])[0]
        return x * gain + bias


def _pool_and_project(x: Tensor, pointwise: Any, pool_size: int) -> Tensor:
    """Return `pointwise(avg_pool2d(x))`. Both are linear, so projecting first pools only a quarter of the channels."""
    projected = F.conv2d(x, pointwise.weight)
    channels = projected.shape[1]
    box_filter = projected.new_ones(channels, 1, pool_size, pool_size)
    sums = F.conv2d(projected, box_filter, padding=pool_size // 2, groups=channels)
    return sums / pool_size**2 + pointwise.bias.to(sums.dtype)[:, None, None]


class AtrousPyramid(nn.Module):
    """The paper's ASPP+ baseline: one regular and two dilated 3x3 branches."""

    role = "fusion"

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        regular_channels = max(1, in_channels // 4)
        dilated_channels = max(1, in_channels // 8)
        concat_channels = regular_channels + len(DILATIONS) * dilated_channels
        self.plain = conv(in_channels, regular_channels)
        self.dilated: Any = nn.ModuleList(
            conv(in_channels, dilated_channels, dilation=dilation) for dilation in DILATIONS
        )
        self.out = nn.Sequential(
            nn.BatchNorm2d(concat_channels),
            nn.ReLU(inplace=True),
            conv_bn_relu(concat_channels, out_channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.out(join(self.plain(x), *(layer(x) for layer in self.dilated)))


class DeformablePyramidReception(AtrousPyramid):
    """Deformable Pyramid Reception (DPR): ASPP+ with deformable dilated branches, for a 15x15 receptive field.

    Args:
        in_channels: The input channels.
        out_channels: The output channels.
        offset_activation: The function that bounds the offsets to one pixel in each direction.
    """

    def __init__(
        self, in_channels: int, out_channels: int, offset_activation: Literal["hardtanh", "tanh"] = "hardtanh"
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.offsets = nn.ModuleList(conv(in_channels, OFFSET_CHANNELS) for _ in DILATIONS)
        self.bound = nn.Hardtanh() if offset_activation == "hardtanh" else nn.Tanh()

    def forward(self, x: Tensor) -> Tensor:
        regular, *offsets = _apply_fused_convs(x, [self.plain, *self.offsets])
        deformed = [
            deform_conv(x, self.bound(offset), layer.weight, layer.bias, dilation, bounded=True)
            for offset, layer, dilation in zip(offsets, self.dilated, DILATIONS, strict=True)
        ]
        return self.out(join(regular, *deformed))


def _apply_fused_convs(x: Tensor, layers: Sequence[Any]) -> tuple[Tensor, ...]:
    """Apply several 3x3 convolutions to `x` as one, padded to the multiple of 8 channels that fast kernels require."""
    out_channels = [layer.out_channels for layer in layers]
    padding_channels = -sum(out_channels) % 8

    def concat_and_pad(tensors: list[Tensor]) -> Tensor:
        # Not `F.pad`: onnxruntime removes an empty Pad before a convolution, and the weights with it.
        zeros = tensors[0].new_zeros(padding_channels, *tensors[0].shape[1:])
        return torch.cat([*tensors, zeros])

    weight = concat_and_pad([layer.weight for layer in layers])
    bias = concat_and_pad([layer.bias for layer in layers])
    return F.conv2d(x, weight, bias, padding=1).split([*out_channels, padding_channels], dim=1)[:-1]


class SharedPyramidReception(nn.Module):
    """The DPR of DeepPyramid+: three branches share one kernel, and a learned per-pixel softmax blends them."""

    role = "fusion"

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        mid_channels = max(1, in_channels // 2)
        self.kernel = conv(in_channels, mid_channels)
        self.score = conv(mid_channels, 1, 1)
        self.offsets = nn.ModuleList(WideConv(in_channels, OFFSET_CHANNELS, 2 * dilation + 3) for dilation in DILATIONS)
        self.out = nn.Sequential(
            nn.GroupNorm(1, mid_channels, affine=False),
            nn.ReLU(inplace=True),
            conv(mid_channels, out_channels),
            nn.GroupNorm(1, out_channels, affine=False),
            nn.ReLU(inplace=True),
        )

    def forward(self, x: Tensor) -> Tensor:
        taps = project_taps(x, self.kernel.weight)
        regular = self.kernel(x)
        deformed = [
            sum_taps(taps, F.hardtanh(layer(x)), dilation, bounded=True)
            for layer, dilation in zip(self.offsets, DILATIONS, strict=True)
        ]
        # The biases of `kernel` and `score` apply only to the regular branch.
        scores = [self.score(regular), *(F.conv2d(branch, self.score.weight) for branch in deformed)]
        weights = torch.cat(scores, dim=1).softmax(1).to(regular.dtype).split(1, dim=1)
        return self.out(regular * weights[0] + deformed[0] * weights[1] + deformed[1] * weights[2])


class PyramidHead(WrapperHead):
    """Adds the outputs "pyramid_1" to "pyramid_3": logits of the three finest feature maps below full resolution.

    Args:
        inner: The wrapped head.
        channels: The decoder's channels, finest first.
        strides: The decoder's strides, finest first.
        num_classes: The number of output channels.
        kernel_size: The kernel size of the auxiliary classifiers.
    """

    loss = "pyramid"

    def __init__(
        self,
        inner: nn.Module,
        channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        kernel_size: Literal[1, 3] = 3,
    ) -> None:
        super().__init__(inner)
        pyramid_strides = sorted(set(strides) - {1})[:PYRAMID_LEVELS]
        if not pyramid_strides:
            raise ConfigError(
                f"The pyramid head expects a feature map with a stride above 1, but the decoder's strides are "
                f"{list(strides)}. Choose another head."
            )
        self.levels = [strides.index(stride) for stride in pyramid_strides]
        self.classifiers = nn.ModuleList(conv(channels[level], num_classes, kernel_size) for level in self.levels)

    def outputs(self, features: list[Tensor], size: Sequence[int]) -> Outputs:
        outputs = dict(super().outputs(features, size))
        for rank, (classifier, level) in enumerate(zip(self.classifiers, self.levels, strict=True), 1):
            outputs[f"pyramid_{rank}"] = classifier(features[level])
        return outputs


class PyramidLoss(WrapperLoss):
    """Pyramid Loss, by default L(full) + 0.75·L(1/2) + 0.5·L(1/4) + 0.25·L(1/8).

    Args:
        inner: The wrapped loss.
        base: The loss of each auxiliary output.
        ignore_index: The target value of ignored pixels.
        pyramid_weights: The weights of the three auxiliary outputs, finest first.
    """

    paper_base = "ce_log_dice"

    def __init__(
        self,
        inner: nn.Module,
        base: nn.Module,
        ignore_index: int = IGNORE_INDEX,
        pyramid_weights: tuple[NonNegative, NonNegative, NonNegative] = (0.75, 0.5, 0.25),
    ) -> None:
        super().__init__(inner, base)
        self.ignore_index = ignore_index
        self.pyramid_weights = pyramid_weights

    def forward(self, outputs: Outputs, target: Tensor) -> Tensor:
        total = self.inner(outputs, target)
        for rank, weight in enumerate(self.pyramid_weights, 1):
            logits = outputs.get(f"pyramid_{rank}")
            if logits is not None:
                total = total + weight * self.base(logits, self._downsample_target(target, logits))
        return total

    def _downsample_target(self, target: Tensor, logits: Tensor) -> Tensor:
        """Max-pool a binary target, which preserves thin instruments. Use nearest-neighbor sampling otherwise."""
        size = logits.shape[-2:]
        target = target.reshape(-1, 1, *target.shape[-2:]).float()
        if logits.shape[1] > 1:
            return F.interpolate(target, size, mode="nearest-exact")[:, 0].long()
        # As -1, `ignore_index` is the maximum only of a window in which every pixel is ignored.
        target = target.masked_fill(target == self.ignore_index, -1)
        pooled = F.adaptive_max_pool2d(target, size)[:, 0].long()
        return torch.where(pooled < 0, self.ignore_index, pooled)


class DeepPyram(UDecoder):
    """A U-Net decoder with PVF before each upsampling and DPR after it."""

    paper_encoder = "vgg16"
    default_head = "pyramid"
    default_loss = "ce_log_dice"
    blocks = {"context": "pvf", "fusion": "dpr"}
    # The paper upsamples the image 2x for its two ResNets, which gives their feature maps VGG's strides.
    needs = Needs(input_scale={"resnet34": 2, "resnet50": 2})

    def widths(self, channels: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
        """Match each stage's output channels to the next finer skip connection."""
        return [32, *(max(32, width) for width in channels[:-2])]


class DeepPyramidPlus(DeepPyram):
    """DeepPyramid+ (Ghamsarian et al., 2024): DeepPyram with the shared-kernel DPR and no pyramid head."""

    default_head = "plain"
    blocks = {"context": "pvf", "fusion": "dpr_shared"}


class DeepPyramPlusPlus(NestedDecoder):
    """DeepPyram's blocks on the UNet++ grid."""

    paper_encoder = "vgg16"
    default_loss = "ce_log_dice"
    blocks = DeepPyram.blocks


# The authors split torchvision's VGG16 `features` into five stages that start at these indices.
_VGG_STAGE_STARTS = (0, 4, 9, 16, 23)

# The authors' key prefixes, and ours.
_PVF_PREFIXES = {
    "conv": "bottleneck",
    "fc": "mix",
    "norm.weight": "gain",
    "norm.bias": "bias",
    **{f"conv{index + 1}": f"views.{index}" for index in range(4)},
}
_DPR_PREFIXES = {
    "conv0": "plain",
    "out.0": "out.0",
    "out.2": "out.2.0",
    "out.3": "out.2.1",
    **{f"conv{index + 1}.offset": f"offsets.{index}" for index in range(2)},
    **{f"conv{index + 1}.deform": f"dilated.{index}" for index in range(2)},
}


def convert_checkpoint(tensors: Mapping[str, Tensor]) -> Converted:
    """Convert a state dict of the authors' DeepPyram on VGG16."""
    num_classes = len(tensors["outc.conv.weight"])
    # The authors' pyramid heads always have one channel, so only a binary model can use them.
    use_pyramid_head = "mask1.weight" in tensors and len(tensors["mask1.weight"]) == num_classes
    weights = {key: tensor for key, tensor in tensors.items() if use_pyramid_head or not key.startswith("mask")}
    if len(weights) < len(tensors):
        log.warning(
            "Skipped the pyramid heads (mask1 to mask3): they have 1 output channel, but num_classes is %d.",
            num_classes,
        )
    height, width = (16 * side for side in tensors["PVF1.norm.weight"].shape)  # PVF1 runs at stride 16
    return Converted(
        rename(weights, _build_prefix_map(use_pyramid_head)),
        num_classes,
        mean=(0, 0, 0),
        std=(1, 1, 1),
        head="pyramid" if use_pyramid_head else "plain",
        size=(height, width),
        decoder_args={"context": {"name": "pvf", "nominal_size": [height, width]}},
    )


def _build_prefix_map(use_pyramid_head: bool) -> dict[str, str]:
    prefixes = {"outc.conv": "head.inner.classifier" if use_pyramid_head else "head.classifier"}
    for index in range(PYRAMID_LEVELS):
        prefixes[f"mask{PYRAMID_LEVELS - index}"] = f"head.classifiers.{index}"
    for stage_number, start in enumerate(_VGG_STAGE_STARTS, 1):
        for index in range(6):
            prefixes[f"Backbone.Conv{stage_number}.{index}"] = f"encoder.backbone.features_{start + index}"
    for stage in range(4):
        for old, new in _PVF_PREFIXES.items():
            prefixes[f"PVF{stage + 1}.{old}"] = f"decoder.stages.{stage}.context.{new}"
        for old, new in _DPR_PREFIXES.items():
            prefixes[f"up{stage + 1}.conv.{old}"] = f"decoder.stages.{stage}.fusion.{new}"
    return prefixes
