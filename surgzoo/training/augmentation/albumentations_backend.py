"""Per-sample augmentation on the CPU. This is the only module that imports albumentations."""

import os
import random
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from surgzoo.classes import IGNORE_INDEX
from surgzoo.training.augmentation.config import AugmentationConfig, Interval

# Without this, importing albumentations sends a network request to check for updates.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

import albumentations as A


class SampleAugmenter:
    """Augments one image and its mask, deterministically for a given seed."""

    def __init__(self, config: AugmentationConfig) -> None:
        cv2.setNumThreads(0)  # OpenCV's threads would compete with the model's
        self._pipeline = _create_pipeline(config)

    def __call__(self, image: np.ndarray, mask: np.ndarray, seed: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        # By default, albumentations repeats its random numbers in every worker and epoch. `set_random_seed` would give
        # every transform the same sequence, so the transforms share two generators instead.
        numpy_generator = np.random.default_rng(seed)
        python_generator = random.Random(int(numpy_generator.integers(2**63)))
        self._pipeline.set_random_state(numpy_generator, python_generator)
        result = self._pipeline(image=image, mask=mask)
        return result["image"], result["mask"]


class GaussianBlurTransform(A.ImageOnlyTransform):
    """A Gaussian blur whose `sigma` is a fraction of the image's shorter side."""

    def __init__(self, p: float, sigma: Interval) -> None:
        super().__init__(p=p)
        self.sigma = sigma

    def apply(self, image: np.ndarray, **_: Any) -> np.ndarray:
        sigma = self.py_random.uniform(*self.sigma) * min(image.shape[:2])
        return cv2.GaussianBlur(image, (0, 0), max(0.01, sigma))


class SpotlightTransform(A.ImageOnlyTransform):
    """Adds a blurred white disk, which simulates the specular reflection of an endoscope's light."""

    def __init__(self, p: float, radius: Interval, strength: Interval) -> None:
        super().__init__(p=p)
        self.radius = radius
        self.strength = strength

    def apply(self, image: np.ndarray, **_: Any) -> np.ndarray:
        height, width = image.shape[:2]
        radius = max(1, round(self.py_random.uniform(*self.radius) * min(height, width)))
        center = (self.py_random.randrange(width), self.py_random.randrange(height))
        strength = self.py_random.uniform(*self.strength)
        disk = cv2.circle(np.zeros((height, width), np.float32), center, radius, 255, cv2.FILLED)
        kernel_size = radius | 1  # must be odd
        highlight = cv2.GaussianBlur(disk, (kernel_size, kernel_size), radius // 2) * strength
        return (image + highlight[..., None]).clip(0, 255).astype(np.uint8)


class CircleCropTransform(A.DualTransform):
    """Zeroes the pixels outside a centered circle, which simulates an endoscope's field of view."""

    def __init__(self, p: float, radius: Interval, label: int) -> None:
        super().__init__(p=p)
        self.radius = radius
        self.label = label

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        height, width = params["shape"][:2]
        radius = self.py_random.uniform(*self.radius) * min(height, width)
        distance = np.hypot(np.arange(height)[:, None] - (height - 1) / 2, np.arange(width) - (width - 1) / 2)
        return {"is_outside": distance > radius}

    def apply(self, image: np.ndarray, is_outside: np.ndarray, **_: Any) -> np.ndarray:
        return image * ~is_outside[..., None]

    def apply_to_mask(self, mask: np.ndarray, is_outside: np.ndarray, **_: Any) -> np.ndarray:
        return np.where(is_outside, np.uint8(self.label), mask)


def _create_cutout(p: float, holes: int, side: float) -> A.BasicTransform:
    return A.CoarseDropout((holes, holes), (side, side), (side, side), p=p)


def _create_affine(p: float, degrees: float, shift: float = 0, scale: float = 0) -> A.BasicTransform:
    return A.Affine(
        rotate=(-degrees, degrees),
        translate_percent=(-shift, shift),
        scale=(1 - scale, 1 + scale),
        keep_ratio=True,
        fill_mask=IGNORE_INDEX,  # the padding has no ground truth, so it is not background
        p=p,
    )


def _create_brightness_contrast(p: float, brightness: float, contrast: float) -> A.BasicTransform:
    return A.RandomBrightnessContrast(brightness, contrast, p=p)


def _create_gamma(p: float, limit: float) -> A.BasicTransform:
    return A.RandomGamma((100 - 100 * limit, 100 + 100 * limit), p=p)


def _create_hsv(p: float, hue: float, saturation: float, value: float) -> A.BasicTransform:
    return A.HueSaturationValue(hue, saturation, value, p=p)


def _create_motion_blur(p: float, kernel: int) -> A.BasicTransform:
    # An off-center kernel would shift the image relative to its mask.
    return A.MotionBlur((3, kernel | 1), allow_shifted=False, p=p)


_TRANSFORM_FACTORIES: dict[str, Callable[..., A.BasicTransform]] = {
    "cutout": _create_cutout,
    "flip": A.HorizontalFlip,
    "vertical_flip": A.VerticalFlip,
    "affine": _create_affine,
    "rotate": _create_affine,
    "brightness_contrast": _create_brightness_contrast,
    "gamma": _create_gamma,
    "hsv": _create_hsv,
    "gaussian_blur": GaussianBlurTransform,
    "motion_blur": _create_motion_blur,
    "spotlight": SpotlightTransform,
    "circle_crop": CircleCropTransform,
}


def _create_pipeline(config: AugmentationConfig) -> A.Compose:
    stages = []
    for names in config.exclusive_groups:
        transforms = [_TRANSFORM_FACTORIES[name](**vars(config.transforms[name])) for name in names]
        if len(transforms) == 1:
            stages.append(transforms[0])
        else:
            total_probability = min(1, sum(transform.p for transform in transforms))
            stages.append(A.OneOf(transforms, p=total_probability))
    return A.Compose(stages)
