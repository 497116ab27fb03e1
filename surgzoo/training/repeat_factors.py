"""Repeat factors: the mean number of copies of each training frame in an epoch."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

ROUNDING_MARGIN = 1e-6  # keeps a sum of factors from being rounded down below an integer


def compute_repeat_factors(pixel_counts: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return each frame's mean number of copies per epoch, from the result of `Dataset.count_pixels`.

    This is the repeat-factor sampling of LVIS (Gupta et al., 2019), which oversamples the frames with a rare class.
    A class that occurs in the fraction `f` of the frames has the factor `max(1, sqrt(threshold / f))`, and a frame
    has the largest factor of its classes.
    """
    is_present = pixel_counts[:, :-1] > 0  # the last column counts ignored pixels
    rarest_frequencies = np.where(is_present, is_present.mean(0), 1).min(1)
    return np.sqrt((threshold or 0) / rarest_frequencies).clip(min=1)


def balance_video_factors(repeat_factors: np.ndarray, videos: Sequence[str | None]) -> np.ndarray:
    """Weight each frame by 1/sqrt(frame count of its video), and keep the length of an epoch.

    Frames of one video resemble each other, so a long video would otherwise dominate. A frame of an unknown video
    counts as a video of its own.
    """
    frame_counts = Counter(videos)
    weights = np.array([1 if video is None else frame_counts[video] ** -0.5 for video in videos])
    return _scale_to_sum(repeat_factors * weights, count_epoch_samples(repeat_factors))


def append_unlabelled_factors(repeat_factors: np.ndarray, unlabelled_count: int, max_fraction: float) -> np.ndarray:
    """Append one copy of each unlabelled frame, and repeat the others until those are at most `max_fraction` of all."""
    min_labelled_count = math.ceil(unlabelled_count * (1 - max_fraction) / max_fraction - ROUNDING_MARGIN)
    return np.concatenate([scale_repeat_factors(repeat_factors, min_labelled_count), np.ones(unlabelled_count)])


def scale_repeat_factors(repeat_factors: np.ndarray, min_epoch_size: int | None) -> np.ndarray:
    """Scale all factors equally, so that an epoch has at least `min_epoch_size` samples."""
    if not min_epoch_size or count_epoch_samples(repeat_factors) >= min_epoch_size:
        return repeat_factors
    return _scale_to_sum(repeat_factors, min_epoch_size)


def _scale_to_sum(repeat_factors: np.ndarray, sample_count: int) -> np.ndarray:
    return repeat_factors * (sample_count + ROUNDING_MARGIN) / repeat_factors.sum()


def count_epoch_samples(repeat_factors: np.ndarray) -> int:
    """Return the number of samples in every epoch."""
    return math.floor(math.fsum(repeat_factors))


def draw_copy_counts(repeat_factors: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Round each repeat factor up or down at random, so that the sum is `count_epoch_samples`.

    LVIS rounds each factor independently, which varies the length of an epoch. Systematic sampling keeps it constant.
    """
    copy_counts = repeat_factors.astype(np.int64)
    order = generator.permutation(len(repeat_factors))
    interval_ends = (repeat_factors - copy_counts)[order].cumsum()
    extra_count = count_epoch_samples(repeat_factors) - copy_counts.sum()
    points = generator.random() + np.arange(extra_count)
    copy_counts[order[interval_ends.searchsorted(points, side="right")]] += 1
    return copy_counts
