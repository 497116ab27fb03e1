"""The synthetic `phantom` dataset."""

import numpy as np

from surgzoo.data.phantom import create_sample_frame, draw_scene


def test_draw_scene_matches_the_released_pixels():
    image, mask = draw_scene(3, 1)
    assert np.bincount(mask.ravel()).tolist() == [10762, 1159, 367]
    np.testing.assert_allclose(image.mean(axis=(0, 1)), [133.9458, 64.0313, 57.4774], atol=1e-3)


def test_create_sample_frame_takes_height_and_width():
    assert create_sample_frame(0, (20, 30)).shape == (20, 30, 3)
