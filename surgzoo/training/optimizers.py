"""Optimizer construction, learning rate schedules and the optimizer step."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from surgzoo.model import Model
from surgzoo.training.automatic_settings import has_pretrained_encoder
from surgzoo.training.layer_decay import compute_layer_scales
from surgzoo.training.muon import Muon, select_matrix_parameters
from surgzoo.training.settings import Settings

ADAM_BETA2 = 0.999


class Optimization:
    """The optimizers of a run, with its learning rate schedule, gradient clipping and fp16 loss scaling.

    `keep_gradients` zeroes the gradients instead of freeing them, since a CUDA graph accumulates at fixed addresses.
    """

    def __init__(
        self, model: Model, settings: Settings, device: torch.device, steps_per_epoch: int, keep_gradients: bool = False
    ) -> None:
        self._settings = settings
        self._steps_per_epoch = steps_per_epoch
        self._keep_gradients = keep_gradients
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimizers = _create_optimizers(model, self._parameters, settings, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=settings.precision == "fp16")

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, global_step: int) -> float:
        """Apply the accumulated gradients as the run's zero-based `global_step`, and return the learning rate."""
        settings = self._settings
        learning_rate = compute_learning_rate(settings, global_step, self._steps_per_epoch)
        # GradScaler raises for an optimizer without gradients, which a frozen encoder can cause.
        active_optimizers = [optimizer for optimizer in self._optimizers.values() if _has_gradients(optimizer)]
        for optimizer in active_optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group["lr_scale"]
            if settings.clip_value or settings.clip_norm:
                self._scaler.unscale_(optimizer)
        if settings.clip_value:
            nn.utils.clip_grad_value_(self._parameters, settings.clip_value)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, settings.clip_norm)
        for optimizer in active_optimizers:
            self._scaler.step(optimizer)
            optimizer.zero_grad(set_to_none=not self._keep_gradients)
        self._scaler.update()
        return learning_rate

    def state_dict(self) -> dict[str, Any]:
        states = {name: optimizer.state_dict()["state"] for name, optimizer in self._optimizers.items()}
        return states | {"scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Parameter groups are not restored: their options depend on the device, which may have changed.
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state[name]})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def compute_learning_rate(settings: Settings, step: int, steps_per_epoch: int) -> float:
    """Return the learning rate at the zero-based `step`. The schedule is stateless, so `state.pt` omits it."""
    total_steps = settings.epochs * steps_per_epoch
    warmup_steps = round(settings.warmup * total_steps)
    if step < warmup_steps:
        return settings.lr * (step + 1) / warmup_steps
    if settings.schedule == "cosine":
        angle = math.pi * (step - warmup_steps) / (total_steps - warmup_steps)
        return settings.lr * (1 + math.cos(angle)) / 2
    if settings.schedule == "step":
        decay_count = step // steps_per_epoch // settings.decay_every
        return settings.lr * settings.decay**decay_count
    return settings.lr


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(parameter.grad is not None for group in optimizer.param_groups for parameter in group["params"])


def _create_optimizers(
    model: Model, parameters: list[nn.Parameter], settings: Settings, device: torch.device
) -> dict[str, Optimizer]:
    """Return the optimizers by their key in `state.pt`. With Muon, AdamW updates the remaining parameters."""
    backbone = model.encoder.backbone
    layer_scales: dict[Tensor, float] = dict.fromkeys(backbone.parameters(), 1)
    if settings.layer_decay:
        layer_scales = compute_layer_scales(backbone, settings.layer_decay)
    encoder_lr_scale = settings.encoder_lr_scale
    assert encoder_lr_scale is not None
    is_pretrained = has_pretrained_encoder(settings, model)

    def create_groups(members: list[nn.Parameter]) -> list[dict[str, Any]]:
        # The order matters: `state.pt` identifies a parameter by its index over all groups.
        backbone_members = defaultdict[float, list[nn.Parameter]](list)
        other_members = []
        for parameter in members:
            if parameter in layer_scales:
                backbone_members[layer_scales[parameter]].append(parameter)
            else:
                other_members.append(parameter)
        backbone_groups = [
            {"params": layer_members, "lr_scale": encoder_lr_scale * layer_scale, "relative": is_pretrained}
            for layer_scale, layer_members in backbone_members.items()
        ]
        return [*backbone_groups, {"params": other_members, "lr_scale": 1}]

    common_options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.optimizer == "sgd":
        return {"optimizer": torch.optim.SGD(create_groups(parameters), momentum=settings.momentum, **common_options)}

    matrices: set[Tensor] = set()
    if settings.optimizer == "muon":
        matrices = {*select_matrix_parameters(model.encoder), *select_matrix_parameters(model.decoder)}
    adam_groups = create_groups([parameter for parameter in parameters if parameter not in matrices])
    adam_type = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
    is_fused = device.type in ("cpu", "cuda")
    adam = adam_type(adam_groups, betas=(settings.momentum, ADAM_BETA2), fused=is_fused, **common_options)
    if not matrices:
        return {"optimizer": adam}

    muon_groups = create_groups([parameter for parameter in parameters if parameter in matrices])
    dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
    return {"optimizer": adam, "muon": Muon(muon_groups, momentum=settings.momentum, dtype=dtype, **common_options)}
