"""Layers and tensor operations that most architectures use."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.nn.onednn import TransposedConv


def conv(
    inputs: int, outputs: int, kernel: int = 3, *, dilation: int = 1, groups: int = 1, bias: bool = True
) -> nn.Conv2d:
    """Create a convolution with "same" padding.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The kernel size, an odd number.
        dilation: The spacing between kernel elements.
        groups: The number of channel groups.
        bias: Add a learnable bias.

    Returns:
        A layer that maps (N, inputs, H, W) to (N, outputs, H, W).
    """
    padding = kernel // 2 * dilation
    return nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, groups=groups, bias=bias)


def up_conv(inputs: int, outputs: int, kernel: int) -> nn.ConvTranspose2d:
    """Create a transposed convolution that doubles the height and width.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The kernel size.

    Returns:
        A layer that maps (N, inputs, H, W) to (N, outputs, 2H, 2W).
    """
    return TransposedConv(inputs, outputs, kernel, stride=2, padding=(kernel - 1) // 2, output_padding=kernel % 2)


def activated(layer: nn.Conv2d | nn.ConvTranspose2d, *, norm: bool = True) -> nn.Sequential:
    """Append BatchNorm and ReLU to a convolution.

    Args:
        layer: The convolution.
        norm: Include the BatchNorm.

    Returns:
        The layers in sequence.
    """
    if norm:
        return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True))
    return nn.Sequential(layer, nn.ReLU(inplace=True))


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 3, *, dilation: int = 1, bias: bool = True) -> nn.Sequential:
    """Create a convolution with "same" padding, followed by BatchNorm and ReLU.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The kernel size, an odd number.
        dilation: The spacing between kernel elements.
        bias: Add a learnable bias to the convolution.

    Returns:
        A module that maps (N, inputs, H, W) to (N, outputs, H, W).
    """
    return activated(conv(inputs, outputs, kernel, dilation=dilation, bias=bias))


def twice(layer: Callable[[int, int], nn.Module], inputs: int, middle: int, outputs: int) -> nn.Sequential:
    """Stack two layers of one kind, as in U-Net's double convolution.

    Args:
        layer: Creates a layer from its input and output channel counts, as `conv_bn_relu` does.
        inputs: The number of input channels.
        middle: The number of channels between the two layers.
        outputs: The number of output channels.

    Returns:
        The two layers in sequence.
    """
    return nn.Sequential(layer(inputs, middle), layer(middle, outputs))


def resize(x: Tensor, size: Sequence[int], *, align_corners: bool = False) -> Tensor:
    """Resize a feature map by bilinear interpolation.

    Args:
        x: An NxCxHxW tensor.
        size: The output (height, width).
        align_corners: As in `torch.nn.functional.interpolate`.

    Returns:
        The resized tensor, or `x` itself if it already has that size.
    """
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=align_corners)


def up(x: Tensor, like: Tensor | None = None) -> Tensor:
    """Upsample bilinearly with `align_corners=True`, as the papers' reference implementations do.

    Args:
        x: An NxCxHxW tensor.
        like: A feature map with the output height and width. None doubles those of `x`.

    Returns:
        The upsampled tensor.
    """
    size = [2 * side for side in x.shape[2:]] if like is None else like.shape[2:]
    return resize(x, size, align_corners=True)


def pool(x: Tensor) -> Tensor:
    """Apply 2x2 max pooling, keeping an odd last row or column.

    Args:
        x: An NxCxHxW tensor.

    Returns:
        A tensor of shape (N, C, ceil(H / 2), ceil(W / 2)).
    """
    return F.max_pool2d(x, 2, ceil_mode=True)


def average(x: Tensor) -> Tensor:
    """Apply global average pooling.

    Args:
        x: An NxCxHxW tensor.

    Returns:
        The mean of each channel, as NxCx1x1.
    """
    return x.mean((2, 3), keepdim=True)


def join(*features: Tensor) -> Tensor:
    """Concatenate feature maps along the channel axis.

    Args:
        *features: NxCxHxW tensors that differ only in C.

    Returns:
        A channels-last tensor with the dtype of the first input. With `torch.cat`, one input of another memory format
        or dtype would slow down all later layers.
    """
    dtype = features[0].dtype
    return torch.cat([feature.to(dtype).contiguous(memory_format=torch.channels_last) for feature in features], dim=1)
