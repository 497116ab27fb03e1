"""Border cropping and frame resizing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, edit_config, save_image
from surgzoo.checkpoint.config import Crop
from surgzoo.model.processing import resize_frame


@pytest.fixture
def cropping_model(model_directory):
    edit_config(model_directory, crop={"frame_size": [60, 100], "box": [20, 4, 84, 52]})
    return surgzoo.load(model_directory)


def add_borders(pixels, intensity=0):
    padding = ((4, 8), (20, 16), (0, 0))
    return np.pad(pixels, padding[: pixels.ndim], constant_values=intensity)


def test_every_prediction_path_crops_black_borders(cropping_model, tmp_path):
    content = create_scene(0)[0]
    frame = add_borders(content)
    expected = add_borders(cropping_model.predict(content, precision="fp32"))
    (mask_path,) = surgzoo.predict(cropping_model, save_image(frame, tmp_path / "frame.png"), tmp_path / "out")
    (prediction,) = surgzoo.stream(cropping_model, [frame], precision="fp32")
    assert np.array_equal(cropping_model.predict(frame, precision="fp32"), expected)
    for mask in (np.array(Image.open(mask_path)), prediction.mask):  # these fold BatchNorm, which rounds differently
        assert np.count_nonzero(mask != expected) <= 2


def test_cropped_borders_have_the_probabilities_of_the_background(cropping_model):
    content = create_scene(0)[0]
    background, *foreground = cropping_model.predict_proba(content)
    expected = [add_borders(background, 1), *map(add_borders, foreground)]
    assert np.array_equal(cropping_model.predict_proba(add_borders(content)), expected)


def test_predict_keeps_borders_that_are_not_black(cropping_model, run):
    frame = add_borders(create_scene(0)[0], intensity=100)
    assert np.array_equal(cropping_model.predict(frame), surgzoo.load(run).predict(frame))


@pytest.mark.slow
def test_train_records_the_crop_of_the_dataset_reader(tmp_path):
    for sequence in (1, 2):
        frame, class_ids = create_scene(sequence, classes=2, size=(1080, 1920))
        directory = tmp_path / "data" / f"instrument_dataset_{sequence}"
        save_image(frame, directory / "left_frames/frame000.png", compress_level=0)
        save_image(class_ids * 10, directory / "ground_truth/Left_Prograsp_Forceps_labels/frame000.png")
    run = surgzoo.train(data=tmp_path / "data", out=tmp_path / "run", size=(32, 32), **TINY_SETTINGS)
    assert surgzoo.load(run).config.crop == Crop((1080, 1920), (320, 28, 1600, 1052))


@given(st.tuples(st.integers(2, 90), st.integers(2, 90)))
def test_resize_frame_matches_pillow(size):
    frame = create_scene(0)[0]
    expected = np.array(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR), int)
    resized = resize_frame(frame, size).numpy()
    assert abs(resized - expected).max() <= 1
