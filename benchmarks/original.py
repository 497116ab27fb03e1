"""DeepPyram's blocks exactly as designed, on torchvision's deformable convolution.

They are the baseline of the benchmark and the reference of the tests, and they share no code with the fast blocks.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d


class OriginalPVF(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        reduced = block.bottleneck(x)
        pooled = [F.adaptive_avg_pool2d(reduced, 1).expand_as(reduced)]
        pooled += [F.avg_pool2d(reduced, kernel_size, 1, kernel_size // 2) for kernel_size in (9, 7, 5)]
        views = [view(features) for view, features in zip(block.views, pooled, strict=True)]
        mixed = block.mix(torch.cat([reduced, *views], dim=1))
        return F.layer_norm(mixed, mixed.shape[2:], block.gain, block.bias)


class OriginalDPR(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        branches = [block.plain(x)]
        for offset_conv, conv, dilation in zip(block.offsets, block.dilated, (3, 6), strict=True):
            offsets = F.hardtanh(offset_conv(x))
            branches.append(deform_conv2d(x, offsets, conv.weight, conv.bias, padding=dilation, dilation=dilation))
        return block.out(torch.cat(branches, dim=1))


class Original(nn.Module):
    """A copy of a `deeppyram_vgg16` that runs eagerly, in NCHW, on the original blocks."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
        for stage in self.model.decoder.stages:
            stage.context = OriginalPVF(stage.context)
            stage.fusion = OriginalDPR(stage.fusion)

    def forward(self, x: Tensor) -> Tensor:
        return self.model.head(self.model.decoder(self.model.encoder.backbone(x)), x.shape[2:])
