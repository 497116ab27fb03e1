"""The order of the training samples in each epoch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surgzoo.runtime import distributed
from surgzoo.training.repeat_factors import count_epoch_samples, draw_copy_counts


class SampleKey(NamedTuple):
    """Identifies a sample, and seeds its augmentation."""

    seed: int
    epoch: int
    sample_index: int
    copy_index: int  # counts the copies of a repeated sample within an epoch


class BatchSampler:
    """Yields the keys of this process's shard of each batch."""

    def __init__(self, repeat_factors: np.ndarray, batch_size: int, seed: int) -> None:
        self.repeat_factors = repeat_factors
        self.sample_count = count_epoch_samples(repeat_factors)
        max_batch_count = self.sample_count // distributed.get_world_size()
        self.batch_count = min(math.ceil(self.sample_count / batch_size), max_batch_count)
        self.seed = seed
        self.epoch = 0

    def __iter__(self) -> Iterator[list[SampleKey]]:
        generator = np.random.default_rng([self.seed, self.epoch])
        permutation = generator.permutation(self.sample_count)
        keys = [
            SampleKey(self.seed, self.epoch, sample_index, copy_index)
            for sample_index, copy_count in enumerate(draw_copy_counts(self.repeat_factors, generator))
            for copy_index in range(copy_count)
        ]
        for batch_indices in np.array_split(permutation, self.batch_count):
            yield [keys[index] for index in distributed.get_rank_shard(batch_indices.tolist())]
