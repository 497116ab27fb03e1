"""Adapts a third-party loss module to surgzoo's targets: class IDs with ignored pixels, and one-channel logits."""

import copy
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from surgzoo.errors import ConfigError
from surgzoo.utils.text import get_first_line

SATURATED_LOGIT = 30.0  # its probability is 1 in float32


class _CallingConvention(NamedTuple):
    convert_inputs: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    masks_ignored_pixels: bool


def _keep_inputs(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return logits, target


def _expand_binary_logits(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Convert one channel to two. The softmax of (0, z) is the sigmoid of z."""
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    return logits, target


def _encode_one_hot(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    one_hot = target[:, None] == _get_channel_class_ids(logits)
    return logits, one_hot.to(logits)


_CONVENTIONS = (  # in order of preference
    _CallingConvention(_keep_inputs, masks_ignored_pixels=False),
    _CallingConvention(_keep_inputs, masks_ignored_pixels=True),
    _CallingConvention(_expand_binary_logits, masks_ignored_pixels=False),
    _CallingConvention(_expand_binary_logits, masks_ignored_pixels=True),
    _CallingConvention(_encode_one_hot, masks_ignored_pixels=True),
)


class TorchLossAdapter(nn.Module):
    """Calls `loss` with the first calling convention that it accepts.

    Conventions are probed on the CPU, because an invalid target is a fatal device-side assertion on CUDA.
    """

    def __init__(self, loss: nn.Module, name: str, ignore_index: int) -> None:
        super().__init__()
        self.loss = loss
        self.name = name
        self.ignore_index = ignore_index
        self._conventions: dict[int, _CallingConvention] = {}  # by channel count

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        channel_count = logits.shape[1]
        if channel_count not in self._conventions:
            self._conventions[channel_count] = self._detect_convention(channel_count)
        if (target == self.ignore_index).all():  # torch's losses return NaN in this case
            return logits.sum() * 0
        return self._call_loss(self.loss, logits.float(), target.long(), self._conventions[channel_count])

    def _call_loss(self, loss: nn.Module, logits: Tensor, target: Tensor, convention: _CallingConvention) -> Tensor:
        if convention.masks_ignored_pixels:
            # Ignored pixels become background with probability 1: zero error, zero gradient, and the same shape.
            is_ignored = target == self.ignore_index
            background_logits = torch.where(_get_channel_class_ids(logits) == 0, SATURATED_LOGIT, -SATURATED_LOGIT)
            logits = torch.where(is_ignored[:, None], background_logits, logits)
            target = target * ~is_ignored
        return loss(*convention.convert_inputs(logits, target))

    def _detect_convention(self, channel_count: int) -> _CallingConvention:
        logits = torch.linspace(-1, 1, 2 * channel_count * 64 * 96).view(2, channel_count, 64, 96)
        target = (torch.arange(96) % max(2, channel_count)).repeat(2, 64, 1)
        target[:, :8] = self.ignore_index
        perturbed_logits = logits.clone()  # differs only at ignored pixels
        perturbed_logits[:, 0, :8] += 5
        cpu_loss = copy.deepcopy(self.loss).cpu()
        errors = []
        for convention in _CONVENTIONS:
            try:
                with warnings.catch_warnings(), torch.no_grad():
                    warnings.filterwarnings("error", "Using a target size")  # torch would broadcast the target
                    value = self._call_loss(cpu_loss, logits, target, convention)
                    perturbed_value = self._call_loss(cpu_loss, perturbed_logits, target, convention)
                # A loss can accept `ignore_index` in the target and still count those pixels.
                if convention.masks_ignored_pixels or torch.allclose(value, perturbed_value, rtol=1e-6, equal_nan=True):
                    return convention
            except Exception as error:
                errors.append(error)
        raise ConfigError(
            f"The loss {self.name!r} takes neither class ids nor a one-hot target with NxKxHxW logits "
            f"({get_first_line(errors[0])}). Define forward(logits, target)."
        ) from errors[0]


def _get_channel_class_ids(logits: Tensor) -> Tensor:
    """Return the class ID of each channel, as Kx1x1. A single channel is class 1, the foreground."""
    channel_count = logits.shape[1]
    first_class_id = 1 if channel_count == 1 else 0
    return torch.arange(channel_count, device=logits.device)[:, None, None] + first_class_id
