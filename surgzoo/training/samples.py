"""A cache of frames and masks at the training size, in RAM or in a memory-mapped file."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from surgzoo.data import Dataset, Frame
from surgzoo.data.partial_labels import PartialLabels
from surgzoo.model.processing import resize_frame
from surgzoo.training.cache_file import CacheFile, get_ram_limit
from surgzoo.training.pseudo_labels import PseudoLabels
from surgzoo.training.sampler import SampleKey
from surgzoo.utils.parallel import map_threaded


class SampleCache:
    """Decodes and resizes each frame and its mask once.

    Attributes:
        pixels: A uint8 array `(rows, H, W, 4)`, whose channels are RGB and the target of `PartialLabels`.
        row_indices: The row of `pixels` for each sample.
    """

    def __init__(self, dataset: Dataset, frames: Sequence[Frame], size: Sequence[int]) -> None:
        self._dataset = dataset
        self._labels = PartialLabels(dataset)
        self._sample_shape = (*size, 4)
        self.pixels: np.ndarray
        if len(frames) * math.prod(self._sample_shape) <= get_ram_limit():
            self.pixels = np.empty((len(frames), *self._sample_shape), np.uint8)
            self.row_indices = np.arange(len(frames))
            for row_index, sample in enumerate(self._read_samples(frames)):
                self.pixels[row_index] = sample
        else:  # the file contains the whole dataset, so that all splits and folds share it
            self.pixels = self._map_cache_file()
            row_index_by_key = {frame.key: row_index for row_index, frame in enumerate(dataset.frames)}
            self.row_indices = np.array([row_index_by_key[frame.key] for frame in frames])

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return copies of a sample's image `(H, W, 3)` and mask `(H, W)`."""
        sample = self.pixels[self.row_indices[index]]
        return np.array(sample[..., :3]), np.array(sample[..., 3])

    def _read_samples(self, frames: Sequence[Frame]) -> Iterable[np.ndarray]:
        return map_threaded(self._read_sample, frames, "Resizing frames")

    def _read_sample(self, frame: Frame) -> np.ndarray:
        height, width, _ = self._sample_shape
        mask = Image.fromarray(self._labels.read_target(frame)).resize((width, height), Image.Resampling.NEAREST)
        image = resize_frame(frame.read_image(), (height, width)).numpy()
        return np.dstack([image, mask])

    def _map_cache_file(self) -> np.ndarray:
        frames = self._dataset.frames
        shape = (len(frames), *self._sample_shape)
        cache_file = CacheFile(self._dataset, frames, "resized frames", None, shape, np.dtype(np.uint8))
        return cache_file.map_array(lambda: self._read_samples(frames))


class TrainingSamples:
    """The labelled samples, followed by the pseudo-labelled ones."""

    def __init__(self, labelled: SampleCache, pseudo_labels: PseudoLabels | None = None) -> None:
        self.labelled = labelled
        self.pseudo_labels = pseudo_labels

    def __len__(self) -> int:
        return len(self.labelled) + len(self.pseudo_labels or ())

    def read_sample(self, key: SampleKey) -> np.ndarray:
        """Return `(H, W, 4)` uint8 pixels, whose channels are RGB and the class id. Do not modify them."""
        if self.pseudo_labels and key.sample_index >= len(self.labelled):
            return self.pseudo_labels.draw_sample(key.sample_index - len(self.labelled), key)
        return self.labelled.pixels[self.labelled.row_indices[key.sample_index]]
