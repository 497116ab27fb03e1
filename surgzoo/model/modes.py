"""Context managers for eval mode and mixed precision."""

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from surgzoo.runtime.devices import DTYPES, select_precision


@dataclass
class _EvalState:
    reference_count: int = 0
    training_modules: list[nn.Module] = field(default_factory=list)


_lock = threading.Lock()
_eval_states: dict[nn.Module, _EvalState] = {}


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch `model` to eval mode. The last concurrent caller to exit restores each module's mode."""
    with _lock:
        training_modules = [module for module in model.modules() if module.training]
        if training_modules:
            model.eval()
        state = _eval_states.setdefault(model, _EvalState())
        state.reference_count += 1
        state.training_modules += training_modules
    try:
        yield
    finally:
        with _lock:
            state.reference_count -= 1
            if not state.reference_count:
                for module in _eval_states.pop(model).training_modules:
                    module.training = True


def use_precision(precision: str, device: torch.device) -> AbstractContextManager:
    """Return the autocast context for `precision`. It overrides an enclosing one and caches no cast weights."""
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32", cache_enabled=False)


def resolve_precision(precision: str, weight: Tensor) -> str:
    """Validate `precision`. Where "auto" means half precision, weights that are already half keep their dtype."""
    resolved = select_precision(precision, weight.device)
    if precision != "auto" or resolved == "fp32":
        return resolved
    return {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(weight.dtype, resolved)


def copy_as_float32[ModuleT: nn.Module](model: ModuleT) -> ModuleT:
    """Return a float32 copy of `model` that calls the same hook objects."""
    hook_tables = [table for module in model.modules() for table in (module._forward_pre_hooks, module._forward_hooks)]
    memo = {id(table): table.copy() for table in hook_tables}
    return copy.deepcopy(model, memo).float()


@contextmanager
def allow_single_value_batch_norm(model: nn.Module, batch_size: int) -> Iterator[None]:
    """Make BatchNorm use its running statistics where it gets one value per channel, on which it cannot train."""

    def select_mode(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm.training = inputs[0].numel() > inputs[0].shape[1]

    norms = []
    if model.training and batch_size == 1:
        norm_types = nn.BatchNorm1d | nn.BatchNorm2d
        norms = [module for module in model.modules() if isinstance(module, norm_types) and module.training]
    hooks = [norm.register_forward_pre_hook(select_mode) for norm in norms]
    try:
        yield
    finally:
        for norm, hook in zip(norms, hooks, strict=True):
            hook.remove()
            norm.training = True
