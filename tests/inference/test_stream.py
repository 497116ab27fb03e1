import threading

import numpy as np
import pytest

import surgzoo
from support.videos import create_frames, write_corrupt_video, write_video
from surgzoo.errors import CorruptVideoError


@pytest.fixture(scope="module")
def model(run):
    return surgzoo.load(run)


def test_overlay_has_the_frame_size_unless_a_legend_is_requested(model):
    (prediction,) = surgzoo.stream(model, create_frames(1, (160, 288)))
    overlay = prediction.overlay()
    assert overlay.shape == prediction.frame.shape
    assert np.array_equal(overlay[prediction.mask == 0], prediction.frame[prediction.mask == 0])

    with_legend = prediction.overlay(legend=True)
    with_remark = prediction.overlay("remark")
    assert len(overlay) < len(with_legend) < len(with_remark)
    assert np.array_equal(with_legend[:160], overlay)
    assert np.array_equal(with_remark[: len(with_legend)], with_legend)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_truncated_video_raises_after_the_last_decodable_frame(model, tmp_path, name):
    iterator = surgzoo.stream(model, write_corrupt_video(tmp_path / name, truncate=True))
    predictions = []
    with pytest.raises(CorruptVideoError, match="is corrupt or truncated after"):
        predictions.extend(iterator)
    assert 10 < len(predictions) < 40


def test_closing_the_iterator_early_stops_its_threads(model, tmp_path):
    initial_thread_count = threading.active_count()
    for _ in surgzoo.stream(model, write_video(tmp_path / "clip.mp4", create_frames(4) * 50)):
        assert threading.active_count() > initial_thread_count
        break
    assert threading.active_count() == initial_thread_count


def test_smoothing_suppresses_an_outlier_follows_a_change_and_is_causal(model):
    def predict_masks(frames, half_life):
        return [prediction.mask for prediction in surgzoo.stream(model, frames, smooth=half_life, precision="fp32")]

    first, second = create_frames(2)
    frames = [first] * 4 + [second] + [first] * 4 + [second] * 12
    raw_masks = predict_masks(frames, 0)
    smoothed_masks = predict_masks(frames, 0.1)
    assert (smoothed_masks[4] != raw_masks[0]).mean() < (raw_masks[4] != raw_masks[0]).mean() / 4
    assert (smoothed_masks[-1] == raw_masks[-1]).mean() > 0.98
    assert np.array_equal(predict_masks(frames[:9], 0.1), smoothed_masks[:9])
