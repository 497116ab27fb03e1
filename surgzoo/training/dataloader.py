"""Shuffled, augmented training batches. A sample's augmentation depends only on its `SampleKey`."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from surgzoo.errors import ConfigError
from surgzoo.runtime import distributed
from surgzoo.training.augmentation.config import AugmentationConfig
from surgzoo.training.augmentation.torch_backend import BatchAugmenter
from surgzoo.training.sampler import BatchSampler, SampleKey
from surgzoo.training.samples import TrainingSamples
from surgzoo.training.settings import Settings
from surgzoo.utils.parallel import prefetch_items

MAX_GPU_MEMORY_FRACTION = 0.2  # of the free GPU memory, for each cache


class BatchLoader:
    """Yields every sample in each epoch, in batches whose sizes differ by at most 1, so the last is never tiny.

    `repeat_factors` has each sample's mean number of copies per epoch, which is 1 by default.
    In a distributed job, each process receives its shard of every batch.
    """

    def __init__(
        self,
        samples: TrainingSamples,
        settings: Settings,
        device: torch.device,
        repeat_factors: np.ndarray | None = None,
    ) -> None:
        world_size = distributed.get_world_size()
        if world_size > min(settings.batch_size, len(samples)):
            raise ConfigError(
                f"{world_size} processes need at least one frame each, but `batch_size={settings.batch_size}` and the "
                f"training set has {len(samples)}. Increase the batch size, or use fewer processes."
            )
        if repeat_factors is None:
            repeat_factors = np.ones(len(samples))
        self._sampler = BatchSampler(repeat_factors, settings.batch_size, settings.seed)
        self._batches = create_frame_loader(samples, self._sampler, settings, device)

    def __len__(self) -> int:
        return self._sampler.batch_count

    def get_batch_size(self, batch_index: int) -> int:
        """Return the number of samples in a batch, summed over all processes."""
        min_size, remainder = divmod(self._sampler.sample_count, self._sampler.batch_count)
        return min_size + 1 if batch_index < remainder else min_size

    def iterate_epoch(self, epoch: int) -> Iterator[Sequence[Tensor]]:
        """Iterate over pairs of uint8 frames `(N, H, W, 3)` and uint8 masks `(N, H, W)`."""
        self._sampler.epoch = epoch
        return iter(self._batches)


def create_frame_loader(
    samples: TrainingSamples, sampler: Iterable[list[SampleKey]], settings: Settings, device: torch.device
) -> Iterable[Sequence[Tensor]]:
    """Return the augmented frames and masks of each batch of keys in `sampler`."""
    if settings.get_augmentation_backend(device) == "torch":
        return _DeviceLoader(samples, sampler, settings.augment, device)
    return _create_worker_loader(samples, sampler, settings, device)


def fits_on_gpu(array: np.ndarray, device: torch.device) -> bool:
    """Return whether `device` is a GPU that has the memory for a copy of a cache in RAM."""
    if device.type != "cuda" or isinstance(array, np.memmap):
        return False
    return array.nbytes <= MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]


class _AugmentedDataset(torch.utils.data.Dataset):
    def __init__(self, samples: TrainingSamples, config: AugmentationConfig | None) -> None:
        self._samples = samples
        self._augmenter = None
        if config:
            # Imported here because albumentations takes a second to import.
            from surgzoo.training.augmentation.albumentations_backend import SampleAugmenter

            self._augmenter = SampleAugmenter(config)

    def __getitem__(self, key: SampleKey) -> list[Tensor]:
        pixels = self._samples.read_sample(key)
        image = np.array(pixels[..., :3])
        mask = np.array(pixels[..., 3])
        if self._augmenter:
            image, mask = self._augmenter(image, mask, seed=key)
        return [torch.from_numpy(np.ascontiguousarray(array)) for array in (image, mask)]


def _create_worker_loader(
    samples: TrainingSamples, sampler: Iterable[list[SampleKey]], settings: Settings, device: torch.device
) -> DataLoader:
    """Return a loader that augments each sample with albumentations, in `settings.workers` processes."""
    worker_count = settings.workers or 0
    # Forked workers share the decoded samples. Python's default start method copies them and re-executes the script.
    use_fork = worker_count > 0 and sys.platform == "linux"
    return DataLoader(
        _AugmentedDataset(samples, settings.augment),
        batch_sampler=sampler,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        multiprocessing_context="fork" if use_fork else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # otherwise, starting the workers would advance the seeded global generator
    )


class _DeviceLoader:
    """Augments whole batches on the device. It keeps the samples there if they fit, and else transfers each batch."""

    def __init__(
        self,
        samples: TrainingSamples,
        sampler: Iterable[list[SampleKey]],
        config: AugmentationConfig | None,
        device: torch.device,
    ) -> None:
        self._samples = samples
        self._sampler = sampler
        self._device = device
        self._augmenter = BatchAugmenter(config) if config else None
        pixels = samples.labelled.pixels
        fits_on_device = fits_on_gpu(pixels, device) if device.type == "cuda" else not isinstance(pixels, np.memmap)
        is_resident = fits_on_device and not samples.pseudo_labels  # those are read from their files
        self._device_pixels = torch.from_numpy(pixels).to(device) if is_resident else None

    def __iter__(self) -> Iterator[Sequence[Tensor]]:
        batches: Iterable = ((keys, self._gather_batch(keys)) for keys in self._sampler)
        if self._device_pixels is None:
            batches = prefetch_items(batches)
        for keys, batch in batches:
            pixels = batch.to(self._device, non_blocking=True)
            frames = pixels[..., :3]
            masks = pixels[..., 3]
            yield self._augmenter(frames, masks, keys) if self._augmenter else (frames, masks)

    def _gather_batch(self, keys: list[SampleKey]) -> Tensor:
        if self._device_pixels is not None:
            row_indices = self._samples.labelled.row_indices[[key.sample_index for key in keys]]
            return torch.stack([self._device_pixels[row_index] for row_index in row_indices.tolist()])
        batch = torch.from_numpy(np.stack([self._samples.read_sample(key) for key in keys]))
        return batch.pin_memory() if self._device.type == "cuda" else batch
