"""The features of a frozen encoder, computed once and kept on the GPU, in RAM or in a memory-mapped file."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import timm
import torch
from torch import Tensor

from surgzoo.data import Frame
from surgzoo.runtime.devices import DTYPES
from surgzoo.training.cache_file import CacheFile, get_ram_limit
from surgzoo.training.dataloader import fits_on_gpu
from surgzoo.training.frozen_encoder import extract_frozen_features
from surgzoo.training.setup import TrainingSetup
from surgzoo.utils.console import track_progress

log = logging.getLogger(__name__)

RAM_LIMIT_FRACTION = 0.5  # the training and the validation features share one limit
MAX_DISK_FRACTION = 0.5  # of the free space, which the checkpoints need too


class CacheSpec(NamedTuple):
    """What a `FeatureCache` contains."""

    topic: str
    frames: Sequence[Frame]
    row_count: int
    precision: str  # of the encoder's forward pass
    storage_precision: str
    augmentation: object = None  # whatever determines the augmented views
    pseudo_labels: object = None  # whatever determines the unlabelled frames and their masks


class FeatureCache:
    """One row per sample, with its mask and its feature maps."""

    def __init__(self, rows: np.ndarray, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype = dtype
        self._device = device
        self._fields = [rows[name] for name in rows.dtype.names or ()]
        is_on_gpu = fits_on_gpu(rows, device)
        self._gpu_fields = [torch.from_numpy(field).to(device) for field in self._fields] if is_on_gpu else None

    def get_batch(self, row_indices: Sequence[int]) -> list[Tensor]:
        """Return the NxHxW masks followed by the NxCxHxW feature maps, on the device."""
        if self._gpu_fields:
            tensors = [torch.stack([field[index] for index in row_indices]) for field in self._gpu_fields]
        else:
            tensors = [torch.from_numpy(field[list(row_indices)]).to(self._device) for field in self._fields]
        masks, *features = tensors
        return [masks, *(feature.view(self._dtype).permute(0, 3, 1, 2) for feature in features)]


def create_feature_cache(
    setup: TrainingSetup, spec: CacheSpec, batches: Iterable[Sequence[Tensor]]
) -> FeatureCache | None:
    """Cache the features of `batches`, which are pairs of frames and masks. Return None if the disk is too small."""
    dtype = DTYPES[spec.storage_precision]
    row_batches = (_compute_rows(setup, frames, masks, spec.precision, dtype) for frames, masks in batches)
    first_rows = next(row_batches)  # reveals the shapes of the features

    def generate_rows() -> Iterable[np.ndarray]:
        rows = chain(first_rows, chain.from_iterable(row_batches))
        return track_progress(rows, spec.row_count, f"Computing {spec.topic}")

    if spec.row_count * first_rows.itemsize <= RAM_LIMIT_FRACTION * get_ram_limit():
        return FeatureCache(np.fromiter(generate_rows(), first_rows.dtype, spec.row_count), dtype, setup.device)

    inputs = _describe_encoder(setup), spec.precision, spec.augmentation, spec.pseudo_labels
    cache_file = CacheFile(setup.dataset, spec.frames, spec.topic, inputs, (spec.row_count,), first_rows.dtype)
    if cache_file.byte_count > MAX_DISK_FRACTION * cache_file.get_available_bytes():
        log.warning("The %s are computed in every epoch, for lack of disk space. %s", spec.topic, cache_file.space_hint)
        return None
    return FeatureCache(cache_file.map_array(generate_rows), dtype, setup.device)


def _compute_rows(
    setup: TrainingSetup, frames: Tensor, masks: Tensor, precision: str, dtype: torch.dtype
) -> np.ndarray:
    """Return a structured array of the masks and of the features, as bytes because NumPy has no bfloat16."""
    features = extract_frozen_features(setup.model, frames, precision)
    fields = {"mask": masks.cpu().numpy()}
    for level, feature in enumerate(features):
        channels_last = feature.permute(0, 2, 3, 1).to(dtype).contiguous()
        fields[f"level_{level}"] = channels_last.cpu().view(torch.uint8).numpy()
    rows = np.empty(len(masks), [(name, np.uint8, field.shape[1:]) for name, field in fields.items()])
    for name, field in fields.items():
        rows[name] = field
    return rows


def _describe_encoder(setup: TrainingSetup) -> tuple[object, ...]:
    """Return everything that determines the features of a frame."""
    config = setup.model.config
    architecture = config.name, config.encoder_variant, config.encoder_args, timm.__version__
    return architecture, setup.frozen_encoder_checksums, config.size, config.mean, config.std
