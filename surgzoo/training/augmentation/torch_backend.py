"""Batched augmentation on any device, with the same distributions as `albumentations_backend`.

The random numbers of each sample are generated on the host, so no transform synchronizes with the device.

Each `_apply_*` function takes float images `(N, 3, H, W)` in [0, 1], float masks `(N, 1, H, W)`, and `uniforms`: a list
of tensors `(N, 1, 1, 1)` of random numbers in [0, 1). It returns the transformed images and masks.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgzoo.classes import IGNORE_INDEX
from surgzoo.training.augmentation.config import AugmentationConfig, Interval

type Batch = tuple[Tensor, Tensor]

_MIN_UNIFORM_COUNT = 4  # the most that a transform other than cutout uses
_EPSILON = 1e-6


class BatchAugmenter:
    """Augments a batch with independent random parameters for each sample."""

    def __init__(self, config: AugmentationConfig) -> None:
        self._transforms = config.transforms
        self._exclusive_groups = config.exclusive_groups
        hole_count = config.cutout.holes if config.cutout and config.cutout.p else 0
        self._uniform_count = max(_MIN_UNIFORM_COUNT, 2 * hole_count)

    def __call__(self, frames: Tensor, masks: Tensor, seeds: Sequence[Sequence[int]]) -> Batch:
        """Augment uint8 `frames` `(N, H, W, 3)` and `masks` `(N, H, W)`. A sample's result depends only on its seed."""
        # In each group, the first random number selects the transform and the others are its parameters.
        shape = (len(self._exclusive_groups), 1 + self._uniform_count)
        host_numbers = np.stack([np.random.default_rng(seed).random(shape, np.float32) for seed in seeds], axis=2)
        device_numbers = torch.from_numpy(host_numbers).to(frames.device, non_blocking=True)[..., None, None, None]
        images = frames.permute(0, 3, 1, 2) / 255
        masks = masks[:, None].float()
        for group_index, names in enumerate(self._exclusive_groups):
            host_selector = host_numbers[group_index, 0]
            selector, *uniforms = device_numbers[group_index]
            for name, (low, high) in zip(names, self._get_selection_intervals(names), strict=True):
                if not ((host_selector >= low) & (host_selector < high)).any():
                    continue
                new_images, new_masks = _TRANSFORMS[name](images, masks, uniforms, **self._transforms[name].parameters)
                is_selected = (selector >= low) & (selector < high)
                images = new_images.clamp(0, 1).where(is_selected, images)
                if new_masks is not masks:
                    masks = new_masks.where(is_selected, masks)
        return images.mul(255).round_().byte().permute(0, 2, 3, 1), masks[:, 0].byte()

    def _get_selection_intervals(self, names: list[str]) -> list[tuple[float, float]]:
        """Return a disjoint subinterval of [0, 1) for each transform, whose length is its probability."""
        probabilities = np.array([self._transforms[name].p for name in names])
        upper_bounds = probabilities.cumsum() / max(1, probabilities.sum())
        return list(pairwise([0, *upper_bounds.tolist()]))


def _scale_to_limit(uniform: Tensor, limit: float) -> Tensor:
    """Map [0, 1) to [-limit, limit)."""
    return (2 * uniform - 1) * limit


def _scale_to_interval(uniform: Tensor, interval: Interval) -> Tensor:
    low, high = interval
    return low + uniform * (high - low)


def _create_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row indices `(H, 1)` and the column indices `(W,)`, which broadcast to the image size."""
    height, width = images.shape[2:]
    rows = torch.arange(height, device=images.device)
    columns = torch.arange(width, device=images.device)
    return rows[:, None], columns


def _convolve_images(images: Tensor, kernels: Tensor) -> Tensor:
    """Convolve each image with its own kernel in `kernels` `(N, 1, KH, KW)`, normalized to a sum of 1."""
    batch_size, channel_count, height, width = images.shape
    padding_y = kernels.shape[2] // 2
    padding_x = kernels.shape[3] // 2
    mode = "reflect" if padding_y < height and padding_x < width else "replicate"
    padded = F.pad(images, (padding_x, padding_x, padding_y, padding_y), mode).flatten(0, 1)[None]
    normalized_kernels = kernels / kernels.sum((2, 3), keepdim=True)
    weights = normalized_kernels.expand(-1, channel_count, -1, -1).flatten(0, 1)[:, None]
    return F.conv2d(padded, weights, groups=batch_size * channel_count).view(images.shape)


def _blur_images(images: Tensor, sigma: Tensor, radius: Tensor, max_radius: float) -> Tensor:
    """Apply a separable Gaussian, truncated at each sample's `radius`. `max_radius` sets the common kernel size."""
    offsets = torch.arange(-math.ceil(max_radius), math.ceil(max_radius) + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigma.clamp(min=0.01)) ** 2).exp() * (offsets.abs() <= radius)
    return _convolve_images(_convolve_images(images, kernels), kernels.mT)


def _apply_cutout(images: Tensor, masks: Tensor, uniforms: list[Tensor], holes: int, side: float) -> Batch:
    def locate_holes(coordinates: Tensor, image_length: int, axis_uniforms: list[Tensor]) -> Tensor:
        hole_length = int(side * image_length)
        starts = (torch.cat(axis_uniforms, 1) * (image_length - hole_length + 1)).floor()
        return (coordinates >= starts) & (coordinates < starts + hole_length)

    height, width = images.shape[2:]
    rows, columns = _create_coordinates(images)
    in_hole_rows = locate_holes(rows, height, uniforms[0 : 2 * holes : 2])
    in_hole_columns = locate_holes(columns, width, uniforms[1 : 2 * holes : 2])
    is_in_hole = (in_hole_rows & in_hole_columns).any(1, keepdim=True)
    return images * ~is_in_hole, masks


def _apply_horizontal_flip(images: Tensor, masks: Tensor, uniforms: list[Tensor]) -> Batch:
    return images.flip(3), masks.flip(3)


def _apply_vertical_flip(images: Tensor, masks: Tensor, uniforms: list[Tensor]) -> Batch:
    return images.flip(2), masks.flip(2)


def _apply_affine(
    images: Tensor, masks: Tensor, uniforms: list[Tensor], degrees: float, shift: float = 0, scale: float = 0
) -> Batch:
    height, width = images.shape[2:]
    rows, columns = _create_coordinates(images)
    angle = _scale_to_limit(uniforms[0], math.radians(degrees))
    zoom = 1 + _scale_to_limit(uniforms[1], scale)
    y = rows - (height - 1) / 2 - _scale_to_limit(uniforms[2], shift * height)
    x = columns - (width - 1) / 2 - _scale_to_limit(uniforms[3], shift * width)
    cos = 2 * angle.cos() / zoom  # the factor 2 maps to grid_sample's range [-1, 1]
    sin = 2 * angle.sin() / zoom
    grid = torch.stack([(cos * x + sin * y) / width, (cos * y - sin * x) / height], -1)[:, 0]
    # grid_sample pads with zeros, which the offset turns into IGNORE_INDEX.
    warped_masks = F.grid_sample(masks - IGNORE_INDEX, grid, "nearest", align_corners=False) + IGNORE_INDEX
    return F.grid_sample(images, grid, align_corners=False), warped_masks


def _apply_brightness_contrast(
    images: Tensor, masks: Tensor, uniforms: list[Tensor], brightness: float, contrast: float
) -> Batch:
    offset = _scale_to_limit(uniforms[0], brightness)
    gain = 1 + _scale_to_limit(uniforms[1], contrast)
    return torch.addcmul(offset, images, gain), masks


def _apply_gamma(images: Tensor, masks: Tensor, uniforms: list[Tensor], limit: float) -> Batch:
    gamma = 1 + _scale_to_limit(uniforms[0], limit)
    return images**gamma, masks


def _apply_hsv(
    images: Tensor, masks: Tensor, uniforms: list[Tensor], hue: float, saturation: float, value: float
) -> Batch:
    # Hue is measured in sectors of 60 degrees, which are 30 units on OpenCV's scale.
    red, green, blue = images.split(1, 1)
    max_channel = images.amax(1, keepdim=True)
    chroma = max_channel - images.amin(1, keepdim=True)
    hue_numerator = torch.where(max_channel == green, blue - red + 2 * chroma, green - blue)
    hue_numerator = torch.where(max_channel == blue, red - green + 4 * chroma, hue_numerator)

    new_hue = hue_numerator / chroma.clamp(min=_EPSILON) + _scale_to_limit(uniforms[0], hue / 30)
    new_saturation = chroma / max_channel.clamp(min=_EPSILON) + _scale_to_limit(uniforms[1], saturation / 255)
    new_saturation = new_saturation.clamp(0, 1) * (chroma > 0)  # gray pixels stay gray
    new_value = (max_channel + _scale_to_limit(uniforms[2], value / 255)).clamp(0, 1)

    channel_offsets = torch.arange(5, 0, -2, device=images.device)[:, None, None]  # 5, 3 and 1 for R, G and B
    phase = (new_hue + channel_offsets) % 6
    return new_value * (1 - new_saturation * torch.minimum(phase, 4 - phase).clamp(0, 1)), masks


def _apply_gaussian_blur(images: Tensor, masks: Tensor, uniforms: list[Tensor], sigma: Interval) -> Batch:
    shorter_side = min(images.shape[2:])
    sigmas = _scale_to_interval(uniforms[0], sigma) * shorter_side
    return _blur_images(images, sigmas, radius=3 * sigmas + 1, max_radius=3 * max(sigma) * shorter_side), masks


def _apply_motion_blur(images: Tensor, masks: Tensor, uniforms: list[Tensor], kernel: int) -> Batch:
    max_radius = kernel // 2
    angle = uniforms[0] * math.pi
    radius = (uniforms[1] * max_radius).floor() + 1
    x = torch.arange(-max_radius, max_radius + 1, device=images.device)
    y = x[:, None]
    parallel_offset = x * angle.cos() + y * angle.sin()
    normal_offset = x * angle.sin() - y * angle.cos()
    is_on_line = (parallel_offset.abs() <= radius + 0.5) & (normal_offset.abs() <= 0.5)
    return _convolve_images(images, is_on_line.float()), masks


def _apply_spotlight(
    images: Tensor, masks: Tensor, uniforms: list[Tensor], radius: Interval, strength: Interval
) -> Batch:
    height, width = images.shape[2:]
    rows, columns = _create_coordinates(images)
    shorter_side = min(height, width)
    radii = (_scale_to_interval(uniforms[0], radius) * shorter_side).round().clamp(min=1)
    center_y = (uniforms[1] * height).floor()
    center_x = (uniforms[2] * width).floor()
    disks = (torch.hypot(rows - center_y, columns - center_x) <= radii).float()
    highlights = _blur_images(disks, sigma=radii // 2, radius=radii // 2, max_radius=max(radius) * shorter_side / 2 + 1)
    return images + highlights * _scale_to_interval(uniforms[3], strength), masks


def _apply_circle_crop(images: Tensor, masks: Tensor, uniforms: list[Tensor], radius: Interval, label: int) -> Batch:
    height, width = images.shape[2:]
    rows, columns = _create_coordinates(images)
    distance = torch.hypot(rows - (height - 1) / 2, columns - (width - 1) / 2)
    is_outside = distance > _scale_to_interval(uniforms[0], radius) * min(height, width)
    return images * ~is_outside, masks.masked_fill(is_outside, label)


_TRANSFORMS: dict[str, Callable[..., Batch]] = {
    "cutout": _apply_cutout,
    "flip": _apply_horizontal_flip,
    "vertical_flip": _apply_vertical_flip,
    "affine": _apply_affine,
    "rotate": _apply_affine,
    "brightness_contrast": _apply_brightness_contrast,
    "gamma": _apply_gamma,
    "hsv": _apply_hsv,
    "gaussian_blur": _apply_gaussian_blur,
    "motion_blur": _apply_motion_blur,
    "spotlight": _apply_spotlight,
    "circle_crop": _apply_circle_crop,
}
