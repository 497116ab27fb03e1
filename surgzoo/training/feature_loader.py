"""Training batches of a frozen encoder's features."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
from torch import Tensor

from surgzoo.training.dataloader import BatchLoader, create_frame_loader
from surgzoo.training.feature_cache import CacheSpec, FeatureCache, create_feature_cache
from surgzoo.training.frozen_encoder import extract_frozen_features
from surgzoo.training.sampler import SampleKey
from surgzoo.training.samples import TrainingSamples
from surgzoo.training.setup import TrainingSetup

STORAGE_PRECISION = "bf16"  # half the memory of float32, and unlike float16 it cannot overflow


class FeatureLoader(BatchLoader):
    """Yields masks and their features. With augmentation, the epochs cycle through `feature_views` views per frame."""

    def __init__(self, samples: TrainingSamples, setup: TrainingSetup, repeat_factors: np.ndarray) -> None:
        super().__init__(samples, setup.settings, setup.device, repeat_factors)
        self._setup = setup
        self._samples = samples
        self._view_count = setup.settings.count_feature_views()
        self._cache: FeatureCache | None = None

    def iterate_features(self, epoch: int) -> Iterator[Sequence[Tensor]]:
        """Iterate over lists of uint8 masks `(N, H, W)` followed by the backbone's feature maps."""
        setup = self._setup
        if self._cache:
            self._sampler.epoch = epoch
            for keys in self._sampler:
                yield self._cache.get_batch([self._get_row_index(key) for key in keys])
        else:
            for frames, masks in self.iterate_epoch(epoch):
                yield [masks.to(setup.device), *extract_frozen_features(setup.model, frames, setup.settings.precision)]

    def _get_row_index(self, key: SampleKey) -> int:
        view_index = (key.epoch - 1 + key.copy_index) % self._view_count
        return view_index * len(self._samples) + key.sample_index

    def cache_features(self) -> None:
        """Compute the features of every view. Without this call, they are computed for each batch."""
        if not self._view_count:
            return
        setup = self._setup
        settings = setup.settings
        # View v has the augmentation that epoch v + 1 has without a cache.
        keys = [
            SampleKey(settings.seed, view_index + 1, sample_index, copy_index=0)
            for view_index in range(self._view_count)
            for sample_index in range(len(self._samples))
        ]
        key_batches = [list(batch) for batch in batched(keys, setup.extraction_batch_size)]
        augmentation = (settings.augment, settings.seed, settings.get_augmentation_backend(setup.device))
        spec = CacheSpec(
            topic="training features",
            frames=setup.split.train,
            row_count=len(keys),
            precision=settings.precision,
            storage_precision=STORAGE_PRECISION,
            augmentation=augmentation if settings.is_augmented() else None,
            pseudo_labels=setup.distillation
            and (setup.distillation.fingerprint, settings.teacher_temperature, settings.seed),
        )
        batches = create_frame_loader(self._samples, key_batches, settings, setup.device)
        self._cache = create_feature_cache(setup, spec, batches)
