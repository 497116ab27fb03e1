"""The two augmentation backends."""

import colorsys
from dataclasses import fields

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.stats import wasserstein_distance

from support.builders import DEVICES, create_scene
from surgzoo import registry, schema
from surgzoo.classes import IGNORE_INDEX
from surgzoo.training.augmentation.albumentations_backend import SampleAugmenter
from surgzoo.training.augmentation.config import AugmentationConfig
from surgzoo.training.augmentation.torch_backend import BatchAugmenter, _apply_hsv

# albumentations only warns about an unknown argument, and then ignores it.
pytestmark = pytest.mark.filterwarnings("error:Argument.* not valid:UserWarning")

WHITE_IMAGE = np.full((60, 80, 3), 255, np.uint8)
FOREGROUND_MASK = np.ones((60, 80), np.uint8)

TRANSFORM_NAMES = [field.name for field in fields(AugmentationConfig) if field.name != "one_of"]
GEOMETRIC_TRANSFORMS = {"flip", "vertical_flip", "affine", "rotate", "circle_crop"}


def parse_config(transforms):
    return schema.parse(AugmentationConfig, transforms, "augment")


def augment_with_torch(transforms, image, mask, seeds, device="cpu"):
    """Return a batch of images and a batch of masks, with one augmented copy of the sample per seed."""
    images = torch.from_numpy(np.stack([image] * len(seeds))).to(device)
    masks = torch.from_numpy(np.stack([mask] * len(seeds))).to(device)
    images, masks = BatchAugmenter(parse_config(transforms))(images, masks, seeds)
    return images.cpu().numpy(), masks.cpu().numpy()


def augment_with_albumentations(transforms, image, mask, seeds):
    augmenter = SampleAugmenter(parse_config(transforms))
    images, masks = zip(*(augmenter(image, mask, seed) for seed in seeds), strict=True)
    return np.stack(images), np.stack(masks)


@pytest.fixture(params=[augment_with_albumentations, augment_with_torch], ids=["albumentations", "torch"])
def augment_batch(request):
    return request.param


@pytest.fixture
def augment_sample(augment_batch):
    def augment(transforms, image, mask, seed):
        images, masks = augment_batch(transforms, image, mask, [[seed]])
        return images[0], masks[0]

    return augment


def compute_statistics(images, masks, original_image):
    """Return an array (statistic, sample), in gray levels, percent or pixels."""
    images = images.astype(float)
    difference = images - original_image
    is_first_class = masks == 1
    centroid_weights = is_first_class / is_first_class.sum((1, 2), keepdims=True).clip(min=1)
    color_shifts = difference.mean((1, 2)).T
    areas = [100 * (masks == class_id).mean((1, 2)) for class_id in (2, IGNORE_INDEX)]
    centroids = [(centroid_weights * coordinates).sum((1, 2)) for coordinates in np.indices(masks.shape[1:])]
    sharpness = [np.abs(np.diff(images, axis=axis)).mean((1, 2, 3)) for axis in (1, 2)]
    return np.array([*color_shifts, difference.std((1, 2, 3)), *areas, *centroids, *sharpness])


def list_distribution_cases():
    cases = [pytest.param({name: {"p": 0.8}}, id=name) for name in TRANSFORM_NAMES]
    for name in registry.list_plugins("recipe", "surgzoo"):
        if augment := registry.load("recipe", name).get("augment"):
            cases.append(pytest.param(augment, id=f"{name}-recipe"))
    return cases


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transforms", list_distribution_cases())
def test_backends_sample_from_the_same_distribution(transforms, device):
    image, mask = create_scene(0, size=(72, 96))
    image = gaussian_filter(image, (1, 1, 0))
    seeds = [[seed] for seed in range(300)]
    actual = compute_statistics(*augment_with_torch(transforms, image, mask, seeds, device), image)
    expected = compute_statistics(*augment_with_albumentations(transforms, image, mask, seeds), image)
    distances = np.array(list(map(wasserstein_distance, actual, expected)))
    # albumentations truncates to uint8 after each transform, which costs half a gray level.
    tolerances = 0.25 * expected.std(1) + 0.7
    assert (distances < tolerances).all(), (distances, tolerances)


@given(st.integers(0, 10**6))
def test_torch_hsv_matches_colorsys(seed):
    generator = np.random.default_rng(seed)
    color = generator.integers(1, 6, 3) / 5
    uniforms = generator.random(3)
    is_gray = np.ptp(color) == 0
    limits = [0.5, 0 if is_gray else 0.2, 0.2]
    hue, saturation, value = np.array(colorsys.rgb_to_hsv(*color)) + (2 * uniforms - 1) * limits
    expected = colorsys.hsv_to_rgb(hue % 1, *np.clip([saturation, value], 0, 1))
    images = torch.tensor(color).view(1, 3, 1, 1)
    actual, _ = _apply_hsv(images, None, list(torch.tensor(uniforms)), hue=90, saturation=51, value=51)
    assert actual.flatten().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", TRANSFORM_NAMES)
def test_transform_is_deterministic_and_changes_the_mask_only_if_geometric(augment_batch, name):
    image, mask = create_scene(0, size=(96, 128))
    images, masks = augment_batch({name: {"p": 1}}, image, mask, [[4], [4]])
    assert images.dtype == masks.dtype == np.uint8
    assert not np.array_equal(images[0], image)
    assert np.array_equal(masks[0], mask) == (name not in GEOMETRIC_TRANSFORMS)
    assert np.array_equal(images[0], images[1])
    assert all(map(np.array_equal, (image, mask), create_scene(0, size=(96, 128))))  # the inputs are not modified


@pytest.mark.parametrize("limits", [{"degrees": 30, "shift": 0}, {"degrees": 0, "shift": 0.3}])
def test_affine_pads_the_mask_with_the_ignore_index(augment_sample, limits):
    image, mask = augment_sample({"affine": {"p": 1, "scale": 0, **limits}}, WHITE_IMAGE, FOREGROUND_MASK, seed=4)
    assert set(np.unique(mask)) == {1, IGNORE_INDEX}
    assert (mask[image[..., 0] == 0] == IGNORE_INDEX).all()


@pytest.mark.parametrize(("options", "outside_label"), [({}, IGNORE_INDEX), ({"label": 0}, 0)])
def test_circle_crop_masks_the_outside_of_a_centered_circle(augment_sample, options, outside_label):
    transforms = {"circle_crop": {"p": 1, "radius": [0.4, 0.4], **options}}
    image, mask = augment_sample(transforms, WHITE_IMAGE, FOREGROUND_MASK, seed=0)
    assert (mask == 1).sum() == pytest.approx(np.pi * 24**2, rel=0.01)
    assert np.array_equal(mask, mask[::-1, ::-1])
    assert np.array_equal(mask == outside_label, image.sum(2) == 0)


def test_spotlight_is_additive_and_saturates(augment_sample):
    transforms = {"spotlight": {"p": 1, "radius": [0.2, 0.2], "strength": [0.4, 0.4]}}

    def add_spotlight(gray_level):
        image, _ = augment_sample(transforms, np.full_like(WHITE_IMAGE, gray_level), FOREGROUND_MASK, seed=3)
        return image.astype(int)

    highlight = add_spotlight(0)
    assert highlight.max() == pytest.approx(0.4 * 255, abs=1.5)
    assert np.abs(add_spotlight(100) - 100 - highlight).max() <= 1
    assert (add_spotlight(255) == 255).all()


def test_one_of_applies_exactly_one_transform(augment_batch):
    transforms = {"flip": {"p": 0.5}, "vertical_flip": {"p": 0.5}, "one_of": [["flip", "vertical_flip"]]}
    image, mask = create_scene(0)
    _, masks = augment_batch(transforms, image, mask, [[seed] for seed in range(20)])
    distinct_masks = {new_mask.tobytes() for new_mask in masks}
    assert distinct_masks == {mask[::-1].tobytes(), mask[:, ::-1].tobytes()}


def test_transforms_are_sampled_independently(augment_batch):
    transforms = {"flip": {"p": 0.5}, "vertical_flip": {"p": 0.5}}
    image, mask = create_scene(0)
    _, masks = augment_batch(transforms, image, mask, [[seed] for seed in range(40)])
    distinct_masks = {new_mask.tobytes() for new_mask in masks}
    assert len(distinct_masks) == 4
