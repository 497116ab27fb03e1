"""Guards the evaluation of a model that has no `size`, and so runs on frames that are not resized."""

from collections.abc import Sequence

import numpy as np

from surgzoo.data import Dataset, Frame
from surgzoo.errors import ConfigError
from surgzoo.evaluation.metrics import Column, format_percent, measure_overlap
from surgzoo.model.processing import resize_frame
from surgzoo.model.segmenter import Segmenter, segment_frames

UNKNOWN_SIZE_CAVEAT = (
    "The model has no size, so the frames were not resized. If it was trained at another scale, the score is wrong: "
    "pass `size=` with its training height and width."
)

_SAMPLE_COUNT = 8
_DOWNSCALE_FACTORS = (2, 4)
_MAX_IOU_GAIN = 0.05


def check_input_scale(segmenter: Segmenter, dataset: Dataset, frames: Sequence[Frame]) -> None:
    """Raise if a sample of `frames` scores clearly better when downscaled, as for a model trained on resized frames.

    This only refuses a score. Choosing the best scale would tune the model on the frames that it is scored on.
    """
    samples = frames[:: max(1, len(frames) // _SAMPLE_COUNT)][:_SAMPLE_COUNT]
    full_size_iou = _compute_foreground_iou(segmenter, dataset, samples, 1)
    for factor in _DOWNSCALE_FACTORS:
        iou = _compute_foreground_iou(segmenter, dataset, samples, factor)
        if iou > full_size_iou + _MAX_IOU_GAIN:
            height, width = dataset.sizes[samples[0].key]
            raise ConfigError(
                f"{segmenter.name} has no size, and appears to be trained on smaller frames than these "
                f"({height}x{width}): on a sample, its IoU is {format_percent(full_size_iou)}% at full size and "
                f"{format_percent(iou)}% at 1/{factor} of it. Pass `size=` with the height and width of its training "
                "frames. To store them in the model, call create(model, size=...) and save it."
            )


def _compute_foreground_iou(segmenter: Segmenter, dataset: Dataset, frames: Sequence[Frame], factor: int) -> float:
    """Return the IoU on frames downscaled by `factor`. It pools the classes, since a rare one's score is noisy."""

    def read_frame(frame: Frame) -> tuple[np.ndarray, Sequence[int]]:
        size = [max(1, side // factor) for side in dataset.sizes[frame.key]]
        return resize_frame(frame.read_image(), size).numpy(), dataset.mask_sizes[frame.key]

    table = dataset.table
    sums = np.zeros((len(table), len(Column)))
    for frame, prediction in segment_frames(segmenter, frames, read_frame):
        sums += measure_overlap(dataset.read_mask(frame), prediction, len(table)).sums
    total = sums[np.arange(len(table)) != table.background].sum(0)
    intersection = total[Column.TRUE_POSITIVES]
    return intersection / max(1, total[Column.GROUND_TRUTH_PIXELS] + total[Column.PREDICTED_PIXELS] - intersection)
