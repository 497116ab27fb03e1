"""An exponential moving average (EMA) of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from surgzoo.training.run import StateDict

WARMUP_OFFSET = 10  # during the warm-up, the average lags by about a tenth of the completed steps


def compute_ema_decay(max_decay: float, step: int) -> float:
    """Return the decay at the zero-based `step`. It starts low, so that the initial weights are soon forgotten."""
    return min(max_decay, (1 + step) / (WARMUP_OFFSET + step))


class WeightAverage:
    """Averages the tensors of `model` that training changes. Without `decay`, it stores and does nothing."""

    def __init__(self, model: nn.Module, decay: float | None) -> None:
        self._model = model
        self._decay = decay or 0
        self._weights: StateDict = {}  # the model's own tensors
        self._averages: StateDict = {}  # with the same keys, in the same order

    def track_trainable(self) -> None:
        """Start averaging the unfrozen tensors. Until then a tensor is constant, and so equals its average."""
        if not self._decay:
            return
        for name, tensor in self._model.state_dict(keep_vars=True).items():
            if name not in self._averages and self._is_trainable(name, tensor):
                self._weights[name] = tensor.detach()
                self._averages[name] = tensor.detach().clone()

    def update(self, step: int) -> None:
        """Move the averages toward the weights after the zero-based optimizer step `step`."""
        if self._averages:
            fraction = 1 - compute_ema_decay(self._decay, step)
            torch._foreach_lerp_(list(self._averages.values()), list(self._weights.values()), fraction)

    @contextmanager
    def use_averages(self) -> Iterator[None]:
        """Give the model the averaged weights until exit. The copy is in place, since CUDA graphs hold addresses."""
        originals = {name: weight.clone() for name, weight in self._weights.items()}
        self._set_weights(self._averages)
        try:
            yield
        finally:
            self._set_weights(originals)

    def state_dict(self) -> StateDict:
        return self._averages

    def load_state_dict(self, averages: StateDict) -> None:
        model_state = self._model.state_dict()
        self._weights = {name: model_state[name] for name in averages}
        self._averages = {name: weight.clone().copy_(averages[name]) for name, weight in self._weights.items()}

    def _set_weights(self, values: StateDict) -> None:
        if values:
            torch._foreach_copy_(list(self._weights.values()), list(values.values()))

    def _is_trainable(self, name: str, tensor: Tensor) -> bool:
        if isinstance(tensor, nn.Parameter):
            return tensor.requires_grad
        # BatchNorm updates its statistics only in training mode. Its integer batch counter has no average.
        module_name = name.rpartition(".")[0]
        return tensor.is_floating_point() and self._model.get_submodule(module_name).training
