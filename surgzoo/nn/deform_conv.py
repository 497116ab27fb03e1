"""The 3x3 deformable convolution, reordered to sample as few channels as possible.

Sampling is linear, and all channels use the same offsets. So one 1x1 convolution can apply the weights of every kernel
tap to the whole input first, after which only the output channels need sampling. The result is exact.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from surgzoo.nn.layers import join
from surgzoo.nn.onednn import is_eager_cpu
from surgzoo.utils.text import get_first_line

TAP_COUNT = 9
TILE_HEIGHT = 64


def deform_conv(
    x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor, dilation: int, *, bounded: bool = False
) -> Tensor:
    """Apply a 3x3 deformable convolution. It equals `torchvision.ops.deform_conv2d` with `padding=dilation`.

    Args:
        x: The NxCxHxW input.
        offsets: Nx18xHxW offsets in pixels: (dy, dx) for each kernel tap, in row-major order.
        weight: The OxCx3x3 kernel.
        bias: The O biases.
        dilation: The spacing between kernel taps.
        bounded: Whether all offsets are in [-1, 1], which allows much faster kernels on CUDA. It is not checked.

    Returns:
        The NxOxHxW output.
    """
    if bounded and _can_use_triton(x):
        return sum_taps(project_taps(x, weight), offsets, dilation, bias, bounded=True)
    if x.shape[2] <= TILE_HEIGHT or torch.is_grad_enabled() or not is_eager_cpu(x):
        return _convolve_rows(x, offsets, weight, bias, dilation, top=0)
    # Nine full projections do not fit in the CPU cache. Training is not tiled, since it has to store them anyway.
    tiles = []
    for top in range(0, x.shape[2], TILE_HEIGHT):
        tile_offsets = offsets[:, :, top : top + TILE_HEIGHT]
        margin = dilation + math.ceil(tile_offsets.abs().amax().nan_to_num())
        start = max(0, top - margin)
        tile_input = x[:, :, start : top + TILE_HEIGHT + margin]
        tiles.append(_convolve_rows(tile_input, tile_offsets, weight, bias, dilation, top - start))
    return torch.cat(tiles, dim=2)


def project_taps(x: Tensor, weight: Tensor) -> Tensor:
    """Apply each kernel tap's weights to the whole input: the first step of `deform_conv`.

    Branches that use the same kernel with different offsets can reuse the result.

    Args:
        x: The NxCxHxW input.
        weight: The OxCx3x3 kernel.

    Returns:
        The nine projections, as Nx9OxHxW.
    """
    tap_weights = weight.permute(2, 3, 0, 1).flatten(0, 2)
    if torch.is_grad_enabled() and is_eager_cpu(x):
        # The gradient of `grid_sample` is channels-first. A matrix product reads it directly; a convolution copies it.
        projections = tap_weights @ x.movedim(1, -1).flatten(0, 2).T
        return projections.view(-1, len(x), *x.shape[2:]).transpose(0, 1)
    return F.conv2d(x, tap_weights[..., None, None])


def sum_taps(
    taps: Tensor, offsets: Tensor, dilation: int, bias: Tensor | None = None, top: int = 0, *, bounded: bool = False
) -> Tensor:
    """Sample each projection at its offsets and add the samples: the second step of `deform_conv`.

    Args:
        taps: The Nx9OxHxW result of `project_taps`.
        offsets: Nx18xRxW offsets in pixels for R output rows: (dy, dx) for each kernel tap, in row-major order.
        dilation: The spacing between kernel taps.
        bias: The O biases, or None.
        top: The row of `taps` that corresponds to the first row of `offsets`.
        bounded: Whether all offsets are in [-1, 1], which allows much faster kernels on CUDA. It requires R = H.

    Returns:
        The NxOxRxW output, channels-last and with the dtype of `taps`.
    """
    if bounded and not top and _can_use_triton(taps):
        if bias is None:
            bias = taps.new_zeros(taps.shape[1] // TAP_COUNT)
        return torch.ops.surgzoo.sum_taps(taps, offsets.contiguous(), bias, dilation)
    samples = _sample_taps(taps.chunk(TAP_COUNT, dim=1), offsets, dilation, top)
    total = next(samples) + (0 if bias is None else bias[:, None, None])
    for sample in samples:
        total.add_(sample)
    if total.requires_grad and is_eager_cpu(total):
        total.register_hook(Tensor.contiguous)  # once, instead of in each of the nine `grid_sample` backward passes
    return total.to(taps.dtype).contiguous(memory_format=torch.channels_last)


def _can_use_triton(x: Tensor) -> bool:
    is_exporting = torch.compiler.is_exporting() or torch.jit.is_tracing()
    return x.is_cuda and x.dtype != torch.float64 and not is_exporting and _is_triton_available()


@torch.compiler.assume_constant_result
def _is_triton_available() -> bool:
    return _probe_triton()


@cache
def _probe_triton() -> bool:
    """Run a small kernel. Triton is unavailable on Windows, and elsewhere needs a C compiler and a recent GPU."""
    try:
        from surgzoo.nn import deform_triton

        taps = torch.zeros(1, TAP_COUNT, 2, 2, device="cuda")
        offsets = torch.zeros(1, 2 * TAP_COUNT, 2, 2, device="cuda")
        deform_triton.sum_taps(taps, offsets, taps.new_zeros(1), 1)
    except Exception as error:
        warnings.warn(
            f"Deformable convolutions will be slower: Triton is unavailable ({get_first_line(error)}).", stacklevel=1
        )
        return False
    return True


def _convolve_rows(x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor, dilation: int, top: int) -> Tensor:
    """Compute the output rows that `offsets` covers, starting at row `top` of `x`."""
    out_channels, in_channels = weight.shape[:2]
    if out_channels <= in_channels:
        return sum_taps(project_taps(x, weight), offsets, dilation, bias, top)
    samples = _sample_taps([x] * TAP_COUNT, offsets, dilation, top)
    columns = join(*(sample.to(x.dtype) for sample in samples))
    return F.conv2d(columns, weight.permute(0, 2, 3, 1).reshape(out_channels, -1, 1, 1), bias)


def _sample_taps(taps: Sequence[Tensor], offsets: Tensor, dilation: int, top: int) -> Iterator[Tensor]:
    # Coordinates need float32: in bf16 they are off by half a pixel at a width of 512.
    dtype = torch.promote_types(offsets.dtype, torch.float32)
    grids = _compute_sampling_grids(offsets.to(dtype), dilation, top, taps[0].shape[2])
    # One tap at a time lets the allocator reuse the temporaries. All nine at once double a CPU training step.
    return (_sample_grid(tap.to(dtype), grid) for tap, grid in zip(taps, grids, strict=True))


def _sample_grid(x: Tensor, grid: Tensor) -> Tensor:
    if not is_eager_cpu(x) or len(x) > 1:
        return F.grid_sample(x, grid, align_corners=False)
    # The CPU kernel parallelizes only over the batch, so the channels of a single image are split into a batch.
    group_count = math.gcd(x.shape[1], torch.get_num_threads())
    groups = x.reshape(group_count, -1, *x.shape[2:])
    samples = F.grid_sample(groups, grid.expand(group_count, -1, -1, -1), align_corners=False)
    return samples.flatten(0, 1)[None]


def _compute_sampling_grids(offsets: Tensor, dilation: int, top: int, height: int) -> tuple[Tensor, ...]:
    """Return nine NxHxWx2 grids of (x, y) in [-1, 1], one per tap, for an input with `height` rows."""
    dy, dx = offsets.contiguous().unflatten(1, (3, 3, 2)).unbind(3)
    rows = torch.arange(dy.shape[-2], device=dy.device, dtype=dy.dtype)
    columns = torch.arange(dy.shape[-1], device=dy.device, dtype=dy.dtype)
    tap_centers = (torch.arange(3, device=dy.device, dtype=dy.dtype) - 1) * dilation + 0.5
    y = (dy + (tap_centers.view(3, 1, 1, 1) + top + rows[:, None])) * (2 / height) - 1
    x = (dx + (tap_centers.view(1, 3, 1, 1) + columns)) * (2 / offsets.shape[3]) - 1
    return torch.stack([x, y], dim=-1).flatten(1, 2).unbind(1)
