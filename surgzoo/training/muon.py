"""Keller Jordan's Muon optimizer, which updates each weight matrix with its approximately orthogonalized momentum.

`torch.optim.Muon` rejects convolution weights, and its Newton-Schulz iteration on the full matrix costs as much as a
training step of a small network. This implementation runs three iterations on the Gram matrix, which equalizes the
singular values down to about 3% of the largest.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of x, x^3 and x^5
NEWTON_SCHULZ_STEPS = 3
DAMPING = 1e-3  # exceeds the bf16 rounding error of an eigenvalue, so that none turns negative
EPSILON = 1e-16

UPDATE_RMS = 0.2  # close to AdamW's, so that both can use one learning rate
# A multiple of a pretrained weight's own RMS, which is ten times larger in timm's `a1` ResNets than in torchvision's.
RELATIVE_UPDATE_RMS = 2
MIN_WEIGHT_RMS = 1e-3

MIN_CHANNELS = 8


def select_matrix_parameters(module: nn.Module) -> list[Tensor]:
    """Return the weights that Muon updates: those that mix channels, excluding the input layer and depthwise layers."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)]
    return [layer.weight for layer in layers if min(layer.weight.shape[:2]) >= MIN_CHANNELS]


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay. The orthogonalization runs in `dtype`.

    In a parameter group with `relative=True`, each weight's step size is proportional to its initial RMS.

    The state of a weight, which `state.pt` stores, is `average` (the momentum buffer) and `length` (the Frobenius norm
    of its update at a learning rate of 1).
    """

    def __init__(self, params: Iterable, lr: float, weight_decay: float, momentum: float, dtype: torch.dtype) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "relative": False})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # Weights whose Gram matrices have the same size are batched, which saves kernel launches.
            weights_by_gram_size = defaultdict[int, list[Tensor]](list)
            for weight in group["params"]:
                if weight.grad is not None:
                    gram_size = min(len(weight), weight.numel() // len(weight))
                    weights_by_gram_size[gram_size].append(weight)
            for weights in weights_by_gram_size.values():
                self._update_weights(weights, group)

    def _update_weights(self, weights: list[Any], group: dict[str, Any]) -> None:
        learning_rate = group["lr"]
        momentum = group["momentum"]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight] = _create_state(weight, is_relative=group["relative"])
        momentum_buffers = [self.state[weight]["average"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(momentum_buffers, gradients, 1 - momentum)
        torch._foreach_lerp_(gradients, momentum_buffers, momentum)  # Nesterov momentum

        # Flattening in channels-last order avoids a copy, and the order of a matrix's columns does not matter.
        matrices = [gradient.movedim(1, -1).flatten(1).to(self._dtype) for gradient in gradients]
        updates = orthogonalize_updates(matrices)
        torch._foreach_mul_(weights, 1 - learning_rate * group["weight_decay"])
        update_norms = torch.stack(torch._foreach_norm(updates)).add_(EPSILON)
        for weight, update, update_norm in zip(weights, updates, update_norms, strict=True):
            weight_view = weight.movedim(1, -1)
            step_size = learning_rate * self.state[weight]["length"]
            weight_view.addcdiv_(update.reshape(weight_view.shape), update_norm, value=-step_size)


def orthogonalize_updates(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return each matrix with the same singular vectors and more uniform singular values, at an arbitrary scale.

    The shorter sides of all matrices must be equal.
    """
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    wide_matrices = [matrix.mT if _is_tall(matrix) else matrix for matrix in matrices]
    gram = torch.stack([matrix @ matrix.mT for matrix in wide_matrices])
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    gram = gram / (gram.norm(dim=(1, 2), keepdim=True) + EPSILON) + DAMPING * identity
    whitening = identity
    for iteration in range(NEWTON_SCHULZ_STEPS):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic).add_(identity, alpha=linear)
        whitening = factor if iteration == 0 else factor @ whitening
        if iteration < NEWTON_SCHULZ_STEPS - 1:
            gram = factor @ gram @ factor
    return [
        matrix @ transform.mT if _is_tall(matrix) else transform @ matrix
        for matrix, transform in zip(matrices, whitening, strict=True)
    ]


def _is_tall(matrix: Tensor) -> bool:
    return matrix.shape[0] > matrix.shape[1]


def _create_state(weight: Tensor, *, is_relative: bool) -> dict[str, Any]:
    update_rms = UPDATE_RMS
    if is_relative:
        weight_rms = weight.square().mean().sqrt().item()
        update_rms = RELATIVE_UPDATE_RMS * max(weight_rms, MIN_WEIGHT_RMS)
    return {"average": torch.zeros_like(weight), "length": update_rms * weight.numel() ** 0.5}
