"""Resolves the settings whose defaults depend on the model, the dataset or the device."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from surgzoo.data import Dataset
from surgzoo.model import Model
from surgzoo.model.losses import get_base_loss_name
from surgzoo.nn import Decoder
from surgzoo.runtime import distributed
from surgzoo.runtime.devices import select_precision
from surgzoo.training.settings import Settings
from surgzoo.utils.parallel import CPU_COUNT

SIZE_MULTIPLE = 32
MAX_DEFAULT_WORKERS = 8


def resolve_automatic_settings(settings: Settings, model: Model, device: torch.device) -> Settings:
    """Return `settings` with the values that depend on the model and the device."""
    encoder_lr_scale = settings.encoder_lr_scale
    if encoder_lr_scale is None:
        encoder_lr_scale = _get_default_encoder_lr_scale(settings, model)
    # A recipe's tag applies only to the encoders that have it, and must not be recorded for any other.
    uses_tag = model.config.encoder.endswith(f".{settings.weights_tag}") and not settings.has_saved_model()
    return replace(
        settings,
        size=model.config.size,
        weights_tag=settings.weights_tag if uses_tag else None,
        encoder_weights=settings.get_used_encoder_weights(),
        head=model.config.head,
        loss=get_base_loss_name(settings.loss, model),
        encoder_lr_scale=encoder_lr_scale,
        precision=select_precision(settings.precision, device),  # type: ignore[arg-type]
        workers=_get_default_worker_count(device) if settings.workers is None else settings.workers,
    )


def has_pretrained_encoder(settings: Settings, model: Model) -> bool:
    """Return whether the encoder was trained before this run."""
    return (
        settings.pretrained and settings.has_encoder_weights(model.encoder.has_weights)
    ) or settings.has_saved_model()


def compute_default_size(dataset: Dataset, model: Model) -> tuple[int, int]:
    """Return the median frame size, scaled down to the decoder's pixel count, in multiples of `SIZE_MULTIPLE`."""
    max_pixel_count = getattr(model.decoder, "default_pixel_count", Decoder.default_pixel_count)
    median_size = np.median(list(dataset.sizes.values()), axis=0)
    scale = min(1, math.sqrt(max_pixel_count / median_size.prod()))
    height, width = (SIZE_MULTIPLE * max(1, round(side * scale / SIZE_MULTIPLE)) for side in median_size)
    return height, width


def _get_default_encoder_lr_scale(settings: Settings, model: Model) -> float:
    if not has_pretrained_encoder(settings, model):
        return 1
    # Without BatchNorm (VGG, ConvNeXt, transformers), the decoder's learning rate destroys pretrained features.
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in model.encoder.backbone.modules())
    return 0.5 if has_batch_norm else 0.05


def _get_default_worker_count(device: torch.device) -> int:
    if device.type != "cuda":
        return 0  # workers would compete with the model for CPU cores
    local_process_count = min(distributed.get_world_size(), torch.cuda.device_count())
    spare_core_count = max(0, CPU_COUNT // local_process_count - 1)
    return min(MAX_DEFAULT_WORKERS, spare_core_count)
