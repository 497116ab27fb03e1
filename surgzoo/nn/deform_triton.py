"""Triton kernels for the sampling step of a deformable convolution whose offsets are in [-1, 1].

A sample then reads only the 3x3 pixels around its tap. So the gradient of `taps` can be gathered in a deterministic
order, where a general sampler has to scatter it with atomic additions.

In memory, `taps` is NxHxWx9xC, `offsets` is Nx9x2xHxW, and the output and its gradient are NxHxWxC.
Arithmetic is in float32.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton interprets a kernel's annotations as its own types, so only compile-time constants have one.

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_SIZE = 1024  # elements per program: 16 bytes of bf16 for each thread


@triton.jit
def _locate_block(index, height, width, C: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr):
    """Return the first pixel of a program's image, and its y, x (axis 0), channels (axis 1) and validity mask."""
    blocks_per_image = tl.cdiv(height * width, PIXELS)
    pixel = (index % blocks_per_image * PIXELS + tl.arange(0, PIXELS))[:, None]
    channel = tl.arange(0, CHANNELS)[None, :]
    start = (index // blocks_per_image).to(tl.int64) * height * width
    mask = (pixel < height * width) & (channel < C)
    return start, pixel // width, pixel % width, channel, mask


@triton.jit
def _is_in_bounds(y, x, height, width):
    return (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _load_offset(offsets, start, tap, y, x, height, width):
    pointer = offsets + start * 18 + 2 * tap * height * width + y * width + x
    mask = _is_in_bounds(y, x, height, width)
    dy = tl.load(pointer, mask, 0).to(tl.float32)
    dx = tl.load(pointer + height * width, mask, 0).to(tl.float32)
    return dy, dx


@triton.jit
def _load_corners(taps, start, tap, y, x, dy, dx, channel, mask, height, width, dilation, C: tl.constexpr):
    """Return the four values `v<row><column>` around a sample, and its fractional y and x between them."""
    top = y + (tap // 3 - 1) * dilation + tl.floor(dy).to(tl.int32)
    left = x + (tap % 3 - 1) * dilation + tl.floor(dx).to(tl.int32)
    pointer = taps + ((start + top * width + left) * 9 + tap) * C + channel
    x_stride = 9 * C
    y_stride = width * 9 * C
    v00 = tl.load(pointer, mask & _is_in_bounds(top, left, height, width), 0).to(tl.float32)
    v01 = tl.load(pointer + x_stride, mask & _is_in_bounds(top, left + 1, height, width), 0).to(tl.float32)
    pointer_below = pointer + y_stride
    v10 = tl.load(pointer_below, mask & _is_in_bounds(top + 1, left, height, width), 0).to(tl.float32)
    v11 = tl.load(pointer_below + x_stride, mask & _is_in_bounds(top + 1, left + 1, height, width), 0).to(tl.float32)
    return v00, v01, v10, v11, dy - tl.floor(dy), dx - tl.floor(dx)


@triton.jit
def _forward_kernel(
    taps, offsets, bias, output, height, width, dilation, C: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr
):
    start, y, x, channel, mask = _locate_block(tl.program_id(0), height, width, C, PIXELS, CHANNELS)
    total = tl.zeros((PIXELS, CHANNELS), tl.float32) + tl.load(bias + channel, channel < C, 0).to(tl.float32)
    for tap in tl.static_range(9):
        dy, dx = _load_offset(offsets, start, tap, y, x, height, width)
        v00, v01, v10, v11, y_fraction, x_fraction = _load_corners(
            taps, start, tap, y, x, dy, dx, channel, mask, height, width, dilation, C
        )
        total += (v00 + (v01 - v00) * x_fraction) * (1 - y_fraction) + (v10 + (v11 - v10) * x_fraction) * y_fraction
    tl.store(output + (start + y * width + x) * C + channel, total, mask)


@triton.jit
def _backward_kernel(
    taps, offsets, output_grad, taps_grad, offsets_grad, height, width, dilation,
    C: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    tap = tl.program_id(0) % 9
    start, y, x, channel, mask = _locate_block(tl.program_id(0) // 9, height, width, C, PIXELS, CHANNELS)
    pixel = y * width + x

    grad = tl.load(output_grad + (start + pixel) * C + channel, mask, 0).to(tl.float32)
    dy, dx = _load_offset(offsets, start, tap, y, x, height, width)
    v00, v01, v10, v11, y_fraction, x_fraction = _load_corners(
        taps, start, tap, y, x, dy, dx, channel, mask, height, width, dilation, C
    )
    dy_grad = tl.sum(grad * ((v10 - v00) * (1 - x_fraction) + (v11 - v01) * x_fraction), 1, keep_dims=True)
    dx_grad = tl.sum(grad * ((v01 - v00) * (1 - y_fraction) + (v11 - v10) * y_fraction), 1, keep_dims=True)
    pointer = offsets_grad + start * 18 + 2 * tap * height * width + pixel
    tl.store(pointer, dy_grad, y < height)
    tl.store(pointer + height * width, dx_grad, y < height)

    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for neighbor in tl.static_range(9):  # each output pixel whose sample can read this pixel
        row = y - (tap // 3 - 1) * dilation - (neighbor // 3 - 1)
        column = x - (tap % 3 - 1) * dilation - (neighbor % 3 - 1)
        dy, dx = _load_offset(offsets, start, tap, row, column, height, width)
        y_weight = tl.maximum(1 - tl.abs(dy - (neighbor // 3 - 1)), 0)
        x_weight = tl.maximum(1 - tl.abs(dx - (neighbor % 3 - 1)), 0)
        weight = y_weight * x_weight
        neighbor_mask = mask & _is_in_bounds(row, column, height, width) & (weight > 0)
        neighbor_pointer = output_grad + (start + row * width + column) * C + channel
        total += weight * tl.load(neighbor_pointer, neighbor_mask, 0).to(tl.float32)
    tl.store(taps_grad + ((start + pixel) * 9 + tap) * C + channel, total, mask)


def _launch_kernel(kernel: Any, programs_per_block: int, taps: Tensor, *tensors: Tensor, dilation: int) -> None:
    batch_size, tap_channels, height, width = taps.shape
    channels = tap_channels // 9
    block_channels = triton.next_power_of_2(channels)
    block_pixels = max(1, BLOCK_SIZE // block_channels)
    program_count = programs_per_block * batch_size * triton.cdiv(height * width, block_pixels)
    with torch.cuda.device_of(taps):
        kernel[(program_count,)](taps, *tensors, height, width, dilation, channels, block_pixels, block_channels)


def _to_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _allocate_output(taps: Tensor, *_: object) -> Tensor:
    return taps.new_empty(len(taps), *taps.shape[2:], taps.shape[1] // 9).permute(0, 3, 1, 2)


def _allocate_gradients(taps: Tensor, offsets: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return torch.empty_like(taps, memory_format=torch.channels_last), offsets.new_empty(offsets.shape)


@torch.library.custom_op("surgzoo::sum_taps", mutates_args=())
def sum_taps(taps: Tensor, offsets: Tensor, bias: Tensor, dilation: int) -> Tensor:
    output = _allocate_output(taps)
    inputs = _to_channels_last(taps), offsets.contiguous(), bias.contiguous()
    _launch_kernel(_forward_kernel, 1, *inputs, output, dilation=dilation)
    return output


@torch.library.custom_op("surgzoo::sum_taps_backward", mutates_args=())
def _sum_taps_backward(taps: Tensor, offsets: Tensor, output_grad: Tensor, dilation: int) -> tuple[Tensor, Tensor]:
    gradients = _allocate_gradients(taps, offsets)
    inputs = _to_channels_last(taps), offsets.contiguous(), _to_channels_last(output_grad)
    _launch_kernel(_backward_kernel, 9, *inputs, *gradients, dilation=dilation)
    return gradients


def _setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
    taps, offsets, bias, dilation = inputs
    ctx.save_for_backward(taps, offsets)
    ctx.bias_dtype = bias.dtype
    ctx.dilation = dilation


def _compute_gradients(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    output_grad = _to_channels_last(output_grad)
    bias_grad = output_grad.sum((0, 2, 3), dtype=ctx.bias_dtype) if ctx.needs_input_grad[2] else None
    taps_grad, offsets_grad = _sum_taps_backward(*ctx.saved_tensors, output_grad, ctx.dilation)
    return taps_grad, offsets_grad, bias_grad, None


sum_taps.register_fake(_allocate_output)
sum_taps.register_autograd(_compute_gradients, setup_context=_setup_context)
_sum_taps_backward.register_fake(_allocate_gradients)
