"""An optimized copy of a model for inference, with folded BatchNorm layers and weights that are cast only once."""

import copy
import threading
from collections import Counter
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from surgzoo.model.modes import use_precision
from surgzoo.model.segmentation_model import Model
from surgzoo.nn import TransposedConv
from surgzoo.nn.onednn import pack_convolutions
from surgzoo.runtime.cuda_graphs import GraphedFunction, is_graph_capture_enabled
from surgzoo.runtime.devices import DTYPES, select_precision, translate_out_of_memory

# Exact types only: some subclasses standardize their weights.
_CONV_TYPES = (nn.Conv2d, Conv2dSame, nn.ConvTranspose2d, TransposedConv)
_NORM_TYPES = (nn.BatchNorm2d, BatchNormAct2d)


class OptimizedModel:
    """A snapshot of a model for inference. Later changes to the original do not affect it."""

    @translate_out_of_memory("Free some memory, or choose another device.")
    def __init__(self, model: Model, precision: str, device: torch.device | None = None) -> None:
        self.device = device or next(model.parameters()).device
        self.precision = select_precision(precision, self.device)
        dtype = DTYPES[self.precision]
        with torch.inference_mode(False):
            self.model = copy.deepcopy(model).to(self.device).float().eval()
            fold_batch_norms(self.model)
        self.model.requires_grad_(False).to(memory_format=torch.channels_last)
        for layer in self.model.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                layer.to(dtype)
        if self.device.type == "cpu":
            pack_convolutions(self.model, dtype)
        uses_cuda_graph = is_graph_capture_enabled(self.device)
        self._forward = GraphedFunction(self.model, self.model) if uses_cuda_graph else self.model
        # All replays of a CUDA graph use the same input and output buffers.
        self._lock = threading.Lock() if uses_cuda_graph else nullcontext()

    def __call__(self, frames: Tensor) -> Tensor:
        """Return the NxKxHxW logits of NxHxWx3 uint8 frames at the model's input size."""
        with self._lock, torch.inference_mode(), use_precision(self.precision, self.device):
            return self._forward(self.model.normalize(frames))


class _ConvNormPair(NamedTuple):
    conv: Any
    norm: Any
    node: Any  # the autograd node of the convolution's output


def fold_batch_norms(model: Model) -> None:
    """Fold each BatchNorm into the preceding convolution, in place. `model` must be in eval mode.

    A convolution whose output or weight has another consumer is skipped.
    """
    name_by_module = {module: name for name, module in model.named_modules()}
    call_counts = Counter[nn.Module]()
    conv_by_node: dict[Any, Any] = {}
    pairs: list[_ConvNormPair] = []

    def record_call(module: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        call_counts[module] += 1
        if type(module) in _CONV_TYPES:
            conv_by_node[output.grad_fn] = module
            return
        node = inputs[0].grad_fn
        if node and node in conv_by_node and module.running_mean is not None:
            pairs.append(_ConvNormPair(conv_by_node[node], module, node))

    traced_modules = [module for module in name_by_module if type(module) in _CONV_TYPES + _NORM_TYPES]
    hooks = [module.register_forward_hook(record_call) for module in traced_modules]
    stride = model.encoder.strides[-1]
    with torch.inference_mode(False), torch.enable_grad():
        image = next(model.parameters()).new_zeros(1, 3, stride, 2 * stride)
        logits = model.requires_grad_()(image)
        consumer_counts = _count_consumers(logits.grad_fn)
    for hook in hooks:
        hook.remove()

    weight_use_counts = {node.variable: count for node, count in consumer_counts.items() if hasattr(node, "variable")}
    for conv, norm, node in pairs:
        use_counts = call_counts[conv], call_counts[norm], consumer_counts[node], weight_use_counts.get(conv.weight)
        is_grouped_transposed = conv.transposed and conv.groups > 1
        if all(count == 1 for count in use_counts) and not is_grouped_transposed:
            norm_state = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *norm_state, conv.transposed)
            model.set_submodule(name_by_module[norm], getattr(norm, "act", nn.Identity()))


def _count_consumers(root: Any) -> Counter:
    """Count the operations that read each node's output in the autograd graph of `root`."""
    consumer_counts = Counter[Any]()
    pending = [root]
    while pending:
        for parent, _ in pending.pop().next_functions:
            consumer_counts[parent] += 1
            if parent and consumer_counts[parent] == 1:
                pending.append(parent)
    return consumer_counts
