"""Faster equivalents of the convolutions that are slow in oneDNN, torch's CPU backend."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

MAX_CACHED_SHAPES = 2  # each input shape has its own packed copy of the weights
TILE_ELEMENT_COUNT = 1 << 20  # input elements in one tile of a weight gradient


def is_eager_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


class TransposedConv(nn.ConvTranspose2d):
    """A `torch.nn.ConvTranspose2d`, with the same arguments and results, that adds the bias separately on the CPU.

    With a 3x3 kernel at stride 2, oneDNN takes up to 20 times as long if it adds the bias itself.
    """

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.kernel_size != (3, 3) or self.bias is None or output_size or not is_eager_cpu(x):
            return super().forward(x, output_size)
        conv_args: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _add_bias(F.conv_transpose2d(x, self.weight, None, *conv_args), self.bias)


class WideConv(nn.Conv2d):
    """A convolution with a large kernel and few output channels, which maps (N, inputs, H, W) to (N, outputs, H, W).

    On the CPU it runs one kernel row at a time, since oneDNN's gradient of a 15x15 kernel is up to 100 times slower.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: The kernel size, an odd number.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_cpu(x):
            return super().forward(x)
        assert self.bias is not None
        kernel_size = self.kernel_size[0]
        padding = kernel_size // 2
        # Each kernel row gets its own output channels, which `fold` shifts vertically and sums.
        row_weights = self.weight.flip(2).transpose(1, 2).flatten(0, 1)[:, :, None]
        row_outputs = F.conv2d(F.pad(x, [padding, padding]), row_weights)
        output = F.fold(row_outputs.flatten(-2), x.shape[-2:], (kernel_size, 1), padding=(padding, 0))
        return _add_bias(output, self.bias)


def _add_bias(x: Tensor, bias: Tensor) -> Tensor:
    return x.add_(bias.to(x.dtype)[:, None, None])


def pack_convolutions(model: nn.Module, dtype: torch.dtype) -> None:
    """Make convolutions cache their weights in oneDNN's layout, instead of reordering them for every frame.

    It modifies a CPU `model` whose weights will not change again, and does nothing where oneDNN lacks support.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not torch.backends.mkldnn.is_available():
        return
    if dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        for layer in model.modules():
            if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
                layer.__class__ = _PackedConv


class _PackedConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4:
            return super().forward(x)
        weight_by_shape: dict[Any, Tensor] = vars(self).setdefault("_packed_weights", {})
        conv_args = self.padding, self.stride, self.dilation, self.groups
        weight = weight_by_shape.get(x.shape)  # read once, since another thread may clear the cache
        if weight is None:
            if len(weight_by_shape) >= MAX_CACHED_SHAPES:
                weight_by_shape.clear()
            weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *conv_args, x.shape)
            weight_by_shape[x.shape] = weight
        x = x.to(self.weight.dtype)
        return torch.ops.mkldnn._convolution_pointwise(x, weight, self.bias, *conv_args, "none", [], "")


def use_tiled_gradients(x: Tensor) -> AbstractContextManager:
    """Return a `TiledGradientMode` for the forward pass on `x`, or a null context where that is not faster."""
    is_cpu_training = is_eager_cpu(x) and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    if is_cpu_training and torch.backends.cpu.get_cpu_capability() == "AVX2":
        return TiledGradientMode()
    return nullcontext()


class TiledGradientMode(TorchFunctionMode):
    """Makes large 3x3 convolutions compute their weight gradients in tiles of rows."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is F.conv2d:
            func = _dispatch_conv2d
        return func(*args, **(kwargs or {}))


def _dispatch_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    is_large = input.ndim == 4 and input.shape[1] >= 16 and input.shape[1:].numel() >= 2 * TILE_ELEMENT_COUNT
    is_same_3x3 = weight.shape[2:] == (3, 3) and _to_pair(stride) == (1, 1) and _to_pair(padding) == _to_pair(dilation)
    if is_large and is_same_3x3 and groups == 1 and weight.requires_grad:
        return _TiledConv3x3.apply(input, weight, bias, _to_pair(dilation))
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _to_pair(value: Any) -> tuple:
    return (value, value) if isinstance(value, int) else tuple(value)


class _TiledConv3x3(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: tuple[int, int]) -> Tensor:
        return F.conv2d(x, weight, bias, padding=dilation, dilation=dilation)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        x, weight, _, dilation = inputs
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        input_grad = None
        if ctx.needs_input_grad[0]:
            input_grad = F.conv_transpose2d(output_grad, weight, padding=ctx.dilation, dilation=ctx.dilation)
        tile_grads = _compute_tile_gradients(x, output_grad, ctx.dilation)
        weight_grad = sum(tile_grads, next(tile_grads)).unflatten(1, (3, 3)).permute(0, 3, 1, 2)
        bias_grad = output_grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return input_grad, weight_grad, bias_grad, None


def _compute_tile_gradients(x: Tensor, output_grad: Tensor, dilation: tuple[int, int]) -> Iterator[Tensor]:
    """Yield each tile's Ox9xC term of the weight gradient.

    In a flattened, padded tile, each kernel tap is a constant offset, so its gradient is one matrix product.
    """
    dilation_y, dilation_x = dilation
    channels, height, width = x.shape[1:]
    tile_height = max(1, TILE_ELEMENT_COUNT // (channels * width))
    padded_width = width + 2 * dilation_x
    offsets = [row * dilation_y * padded_width + column * dilation_x for row in range(3) for column in range(3)]
    for image, image_grad in zip(x.permute(0, 2, 3, 1), output_grad.permute(0, 2, 3, 1), strict=True):
        for top in range(0, height, tile_height):
            start = top - dilation_y
            stop = min(height, top + tile_height) + dilation_y + 1
            padding = (0, 0, dilation_x, dilation_x, max(0, -start), max(0, stop - height))
            tile = F.pad(image[max(0, start) : stop], padding).flatten(0, 1)
            tile_grad = F.pad(image_grad[top : top + tile_height], (0, 0, 0, 2 * dilation_x)).flatten(0, 1)
            yield torch.stack([tile_grad.T @ tile[offset : offset + len(tile_grad)] for offset in offsets], dim=1)
