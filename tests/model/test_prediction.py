"""The inputs and the containers of `predict` and `predict_proba`."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import surgzoo
from support.builders import DEVICES, create_scene, save_image
from surgzoo import SurgzooError


@pytest.fixture(scope="module")
def model(run):
    return surgzoo.load(run)


def create_frames(count):
    return [create_scene(seed)[0] for seed in range(count)]


@given(st.lists(st.sampled_from([(48, 64), (33, 50), (5, 7), (120, 90)]), max_size=20), st.booleans())
def test_list_of_mixed_sizes_equals_one_call_per_image(run, sizes, has_size):
    model = surgzoo.load(run)
    model.config = model.config if has_size else replace(model.config, size=None)
    frames = [create_scene(seed, size=size)[0] for seed, size in enumerate(sizes)]
    results = model.predict_proba(frames, precision="fp32")
    assert isinstance(results, list)
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_allclose(result, model.predict_proba(frame, precision="fp32"), atol=1e-4)


def to_float_tensor(frame):
    return torch.from_numpy(frame).movedim(-1, -3) / 255


CONVERSIONS = {
    "tensor": torch.from_numpy,
    "channels_first": lambda frame: torch.from_numpy(frame).movedim(-1, -3),
    "float_tensor": to_float_tensor,
    "requires_grad": lambda frame: to_float_tensor(frame).requires_grad_(),
    "half_tensor": lambda frame: to_float_tensor(frame).half(),
    "float_array": lambda frame: frame / 255,
    "rgba": lambda frame: np.concatenate([frame, np.full_like(frame[..., :1], 255)], -1),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CONVERSIONS)
def test_each_representation_gives_the_same_probabilities(model, name, device):
    batch = np.stack(create_frames(11))
    converted = CONVERSIONS[name](batch)
    converted = converted.to(device) if isinstance(converted, torch.Tensor) else converted
    assert np.array_equal(model.predict_proba(converted[0]), model.predict_proba(batch[0]))
    assert np.array_equal(model.predict_proba(converted), model.predict_proba(list(batch)))


@pytest.mark.parametrize("count", [1, 3, 20])
def test_batch_gives_one_array(model, count):
    frames = create_frames(count)
    masks = model.predict(np.stack(frames))
    assert (masks.dtype, masks.shape) == (np.uint8, (count, 48, 64))
    assert np.array_equal(masks, model.predict(frames))


def test_gray_images_are_repeated_over_the_channels(model):
    gray = create_scene(0)[0][..., 1]
    expected = model.predict_proba(np.dstack([gray] * 3))
    for image in (gray, gray[..., None], torch.from_numpy(gray)[None]):
        assert np.array_equal(model.predict_proba(image), expected)


def test_list_may_mix_types_and_is_run_in_batches(run, tmp_path):
    model = surgzoo.load(run)
    frame = create_scene(0)[0]
    path = save_image(frame, tmp_path / "frame.png")
    batch_sizes = []
    model.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    masks = model.predict((path, str(path), Image.open(path), frame, torch.from_numpy(frame)))
    assert all(np.array_equal(mask, masks[0]) for mask in masks)
    assert batch_sizes == [5]


def test_list_of_16_bit_files_has_one_bit_depth(model, tmp_path):
    dark = create_scene(0)[0][..., 1].astype(np.uint16)
    paths = [save_image(dark, tmp_path / "dark.png"), save_image(dark * 16, tmp_path / "bright.png")]
    expected = model.predict_proba([(dark // 16).astype(np.uint8), dark.astype(np.uint8)])
    assert np.array_equal(model.predict_proba(paths), expected)


def test_iterator_is_read_lazily_and_leaves_the_mode_between_results(run):
    model = surgzoo.load(run).train()
    counter = itertools.count()
    masks = model.predict(create_scene(index)[0] for index in counter)
    assert next(masks).shape == (48, 64)
    assert (model.training, torch.is_grad_enabled()) == (True, True)
    assert next(counter) <= 17 + 2 * surgzoo.utils.parallel.CPU_COUNT


def test_iterator_may_reuse_its_buffer(model, tmp_path):
    frames = create_frames(6)
    buffer = np.empty_like(frames[0])
    expected = model.predict(frames)
    assert np.array_equal(list(model.predict(np.positive(frame, out=buffer) for frame in frames)), expected)

    save_image(frames[0], tmp_path / "stack.tif", append_images=list(map(Image.fromarray, frames[1:])))
    assert np.array_equal(list(model.predict(ImageSequence.Iterator(Image.open(tmp_path / "stack.tif")))), expected)


@pytest.mark.parametrize("container", [list, np.stack])
def test_results_larger_than_the_memory_are_refused(model, monkeypatch, container):
    monkeypatch.setattr("surgzoo.model.prediction.get_physical_memory", lambda: 100 * 48 * 64)
    assert len(model.predict(container(create_frames(1) * 100))) == 100
    with pytest.raises(SurgzooError, match=r"results of 101 images .* Pass `iter\(images\)`"):
        model.predict(container(create_frames(1) * 101))


VALUES = "expected uint8 values, or floats from 0 to 1, got"


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), "image: expected an RGB image of shape HxWx3, got shape (3, 8, 8)"),
        (np.zeros((0, 8, 3), np.uint8), "image: expected an RGB image of shape HxWx3, got shape (0, 8, 3)"),
        (torch.zeros(2, 5, 8, 8), "image[0]: expected an RGB image of shape HxWx3 or 3xHxW, got shape (5, 8, 8)"),
        (np.zeros((0, 8, 8, 3), np.uint8), "image: expected a batch of at least 1 image, got shape (0, 8, 8, 3)"),
        (np.zeros((8, 8, 3), np.int64), f"image: {VALUES} int64."),
        (np.full((8, 8, 3), 255.0), f"image: {VALUES} float64 from 255 to 255."),
        (np.full((8, 8, 3), np.nan), f"image: {VALUES} float64 from nan to nan."),
        (torch.full((3, 8, 8), -2.0), f"image: {VALUES} float32 from -2 to -2. Pass the image without normalization"),
        (
            [np.zeros((8, 8, 3), np.uint8), None],
            "image[1]: expected a path, a PIL image, an array or a tensor, got None",
        ),
        ({"frame.png"}, "image: expected a path, a PIL image, an array or a tensor, got set"),
        (b"\x89PNG", "image: expected a path, a PIL image, an array or a tensor, got bytes"),
    ],
)
def test_invalid_image_names_the_parameter_and_the_value(model, image, message):
    for method in (model.predict, model.predict_proba):
        with pytest.raises(SurgzooError, match=re.escape(message)):
            method(image)
