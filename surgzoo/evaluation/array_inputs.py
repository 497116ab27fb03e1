"""Validates the masks and video ids that are passed to `Metrics`."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from surgzoo.classes import IGNORE_INDEX
from surgzoo.errors import SurgzooError
from surgzoo.utils.text import format_count

Masks = np.ndarray | Tensor | Sequence[np.ndarray | Tensor]
VideoIds = str | int | Sequence[str | int | None] | np.ndarray | Tensor

# A 3-D array whose last axis is this short, after one this long, is an HxWxC image rather than a batch.
_MAX_CHANNEL_COUNT = 4
_MIN_IMAGE_WIDTH = 16


def split_masks(masks: Masks, parameter: str) -> list[np.ndarray]:
    """Return the HxW integer arrays of one mask, a batch or a list."""
    if isinstance(masks, list | tuple):
        return [_to_array(mask, f"{parameter}[{index}]", (2,)) for index, mask in enumerate(masks)]
    array = _to_array(masks, parameter, (2, 3))
    return [array] if array.ndim == 2 else list(array)


def _to_array(masks: object, parameter: str, dimension_counts: tuple[int, ...]) -> np.ndarray:
    if not isinstance(masks, np.ndarray | Tensor):
        raise SurgzooError(f"{parameter}: expected a NumPy array or a tensor of class ids, got {type(masks).__name__}.")
    shape = tuple(masks.shape)
    is_integer = not masks.is_floating_point() if isinstance(masks, Tensor) else masks.dtype.kind in "biu"
    if not is_integer:
        raise SurgzooError(
            f"{parameter}: expected integer class ids, got {masks.dtype} of shape {shape}. Convert logits or "
            "probabilities with argmax over the class axis, or with a threshold if there is one channel."
        )
    is_image = len(shape) == 3 and shape[2] <= _MAX_CHANNEL_COUNT and shape[1] >= _MIN_IMAGE_WIDTH
    if len(shape) not in dimension_counts or is_image or 0 in shape[-2:]:
        expected = "HxW or NxHxW" if 3 in dimension_counts else "HxW"
        raise SurgzooError(f"{parameter}: expected the shape {expected}, without a channel axis, got {shape}.")
    return masks.numpy(force=True) if isinstance(masks, Tensor) else masks


def convert_masks(
    prediction: np.ndarray, target: np.ndarray, num_classes: int, ignore_index: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return both masks as uint8 class ids. Ignored pixels are `IGNORE_INDEX` in the target, and may have any id."""
    if prediction.shape != target.shape:
        raise SurgzooError(
            f"predictions: expected the size of the target, {target.shape}, got {prediction.shape}. "
            "Resize the logits to it before the argmax."
        )
    prediction_ids = _clip_to_uint8(prediction)
    target_ids = _clip_to_uint8(target)
    if max(prediction_ids.max(), target_ids.max()) >= num_classes:
        is_scored = target != ignore_index if ignore_index is not None else np.True_
        for parameter, values, ids in (("targets", target, target_ids), ("predictions", prediction, prediction_ids)):
            is_invalid = (ids >= num_classes) & is_scored
            if is_invalid.any():
                raise _create_range_error(parameter, values[is_invalid][0], num_classes)
        target_ids = np.where(is_scored, target_ids, np.uint8(IGNORE_INDEX))
    return prediction_ids, target_ids


def _clip_to_uint8(mask: np.ndarray) -> np.ndarray:
    """Cast to uint8 without wraparound: a value that does not fit becomes `IGNORE_INDEX`, which is no class id."""
    if not 0 <= np.bitwise_or.reduce(mask, None) <= 255:
        mask = np.where((mask < 0) | (mask > 255), np.uint8(IGNORE_INDEX), mask)
    return mask.astype(np.uint8, copy=False)


def _create_range_error(parameter: str, value: int, num_classes: int) -> SurgzooError:
    if value == 255:
        hint = "If the masks contain 0 and 255, pass `mask > 0`."
    elif parameter == "targets":
        hint = f"Check `num_classes=`, or pass `ignore_index={value}` to exclude these pixels."
    else:
        hint = "Check `num_classes=`."
    return SurgzooError(f"{parameter}: expected class ids from 0 to {num_classes - 1}, got {value}. {hint}")


def list_video_ids(videos: VideoIds | None, mask_count: int) -> list[str | None]:
    """Return the video id of each mask as a string, or None where it is unknown."""
    values = videos.tolist() if isinstance(videos, np.ndarray | Tensor) else videos
    if not isinstance(values, Sequence) or isinstance(values, str):
        values = [values] * mask_count
    if len(values) != mask_count:
        raise SurgzooError(f"videos: expected {format_count(mask_count, 'id')}, one per mask, got {len(values):,}.")
    for video in values:
        if not isinstance(video, str | int | np.integer | None):
            raise SurgzooError(f"videos: expected strings or integers, got {type(video).__name__}.")
    return [None if video in (None, "") else str(video) for video in values]
