"""Preprocessing (cropping, resizing, padding) and postprocessing (logits to a mask or to probabilities)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.classes import IGNORE_INDEX
from surgzoo.nn import resize

MAX_BORDER_INTENSITY = 32  # the mean of a black border, out of 255
MAX_BOUNDARY_FRACTION = 0.3  # of the cells; above it, all logits are upsampled


def crop_borders(frame: np.ndarray, config: ModelConfig) -> np.ndarray:
    """Crop a frame that has the training frames' size and black borders. Return any other frame unchanged."""
    if not config.crop or frame.shape[:2] != config.crop.frame_size:
        return frame
    left, top, right, bottom = config.crop.box
    borders = frame[:top], frame[bottom:], frame[:, :left], frame[:, right:]
    is_black = all(border[::8, ::8].mean() <= MAX_BORDER_INTENSITY for border in borders if border.size)
    return frame[top:bottom, left:right] if is_black else frame


def restore_borders(output: np.ndarray, frame_size: Sequence[int], config: ModelConfig) -> np.ndarray:
    """Pad the mask or the probabilities of a cropped frame with background, to the original `frame_size`."""
    if not config.crop or output.shape[-2:] == tuple(frame_size):
        return output
    left, top, right, bottom = config.crop.box
    background_id = config.classes.background or 0
    background = background_id if output.ndim == 2 else np.arange(len(output))[:, None, None] == background_id
    restored = np.full((*output.shape[:-2], *frame_size), background, output.dtype)
    restored[..., top:bottom, left:right] = output
    return restored


def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Pad an NxCxHxW `image` with zeros at the bottom and right."""
    bottom = -image.shape[2] % multiple
    right = -image.shape[3] % multiple
    return F.pad(image, (0, right, 0, bottom)) if bottom or right else image


def crop_padding(output: Tensor, padded: Tensor, image: Tensor) -> Tensor:
    """Crop an `output` of any stride, computed from `padded`, to the region that covers `image`."""
    if padded.shape == image.shape or output.ndim != 4:
        return output
    height = divide_rounding_up(image.shape[2] * output.shape[2], padded.shape[2])
    width = divide_rounding_up(image.shape[3] * output.shape[3], padded.shape[3])
    # Unlike a slice, `narrow` does not clamp its bounds, so the result keeps a known shape in an export.
    return output.narrow(2, 0, height).narrow(3, 0, width)


def divide_rounding_up(dividend: int, divisor: int) -> int:
    """Return the ceiling of the quotient in integer arithmetic, which also works on symbolic sizes."""
    return -(-dividend // divisor)


def resize_frame(frame: np.ndarray, size: Sequence[int] | None) -> Tensor:
    """Resize an HxWx3 uint8 frame to `size` (height, width), with antialiased bilinear interpolation."""
    pixels = torch.from_numpy(np.require(frame, requirements=("C", "W")))
    if size is None or tuple(size) == frame.shape[:2]:
        return pixels
    resized = F.interpolate(pixels[None].permute(0, 3, 1, 2), tuple(size), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0)


def logits_to_mask(logits: Tensor, size: Sequence[int]) -> np.ndarray:
    """Convert KxHxW logits to a uint8 mask of `size`. Resizing the logits, not the mask, keeps boundaries smooth."""
    logits = logits.float()
    if logits.is_cpu and math.prod(size) >= 2 * logits[0].numel():
        mask = _upsample_mask_sparsely(logits, size)
        if mask is not None:
            return mask
    return _select_class_ids(resize(logits[None], size)[0]).cpu().numpy()


def logits_to_probabilities(logits: Tensor, size: Sequence[int]) -> np.ndarray:
    """Convert KxHxW logits to float32 probabilities of `size`, whose argmax is the mask. One channel becomes two."""
    # The result is large, so the softmax overwrites its input, which must then be a copy.
    scores = add_background_logit(logits[None]).to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    scores = resize(scores, size)[0]
    return torch.softmax(scores, 0, out=scores).cpu().numpy()


def add_background_logit(logits: Tensor) -> Tensor:
    """Prepend a zero channel to Nx1xHxW logits, so that their softmax equals the sigmoid. Others are unchanged."""
    return F.pad(logits, (0, 0, 0, 0, 1, 0)) if logits.shape[1] == 1 else logits


def split_output(output: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the mask and the probabilities, from an `output` that is either. A mask has no probabilities."""
    if output.ndim == 2:
        return output, None
    return _select_class_ids(torch.from_numpy(output)).numpy(), output


def _select_class_ids(logits: Tensor) -> Tensor:
    """Return the argmax over the first axis, or for one channel whether the logit is positive."""
    class_ids = logits[0] > 0 if len(logits) == 1 else logits.max(0).indices
    return class_ids.to(torch.uint8)


def _upsample_mask_sparsely(logits: Tensor, size: Sequence[int]) -> np.ndarray | None:
    """Return the mask of the upsampled logits by interpolating only at class boundaries, or None if those are many.

    A cell is the square between four neighboring logits. A class that is the argmax at all four corners is the argmax
    in the whole cell.
    """
    corner_ids = np.pad(_select_class_ids(logits).numpy(), (0, 1), "edge")
    cell_ids = corner_ids[:-1, :-1]
    is_boundary = (
        (cell_ids != corner_ids[1:, :-1]) | (cell_ids != corner_ids[:-1, 1:]) | (cell_ids != corner_ids[1:, 1:])
    )
    if is_boundary.mean() > MAX_BOUNDARY_FRACTION:
        return None

    height, width = size
    y, cell_rows = _locate_pixel_centers(height, cell_ids.shape[0])
    x, cell_columns = _locate_pixel_centers(width, cell_ids.shape[1])
    # IGNORE_INDEX is no class ID, so it can mark the pixels to interpolate.
    mask = np.where(is_boundary, np.uint8(IGNORE_INDEX), cell_ids).take(cell_columns, 1).take(cell_rows, 0)
    boundary_indices = np.flatnonzero(mask == IGNORE_INDEX)
    if len(boundary_indices):
        rows, columns = np.divmod(boundary_indices, width)
        points = torch.from_numpy(np.stack([x[columns], y[rows]], 1))
        samples = F.grid_sample(logits[None], points[None, None], padding_mode="border", align_corners=False)
        mask.ravel()[boundary_indices] = _select_class_ids(samples[0, :, 0]).numpy()
    return mask


def _locate_pixel_centers(pixel_count: int, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinate in [-1, 1] of each pixel center along one axis, and the index of its cell."""
    coordinates = (2 * np.arange(pixel_count) + 1) / pixel_count - 1
    cell_indices = (((coordinates + 1) * cell_count - 1) / 2).clip(min=0).astype(int)
    return coordinates.astype(np.float32), cell_indices
