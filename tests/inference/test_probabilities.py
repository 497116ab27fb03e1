"""`predict --probabilities`, `stream(probabilities=True)`, and ensembles in the CLI."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import surgzoo
from support.builders import create_scene, save_image
from support.references import compute_reference_probabilities
from support.videos import create_frames, write_video
from surgzoo import SurgzooError


@pytest.mark.parametrize("flags", [[], ["--tile", "48x64"]])
def test_predict_writes_the_probabilities_of_an_ensemble(run, cli, tmp_path, flags):
    models = [surgzoo.load(run), surgzoo.load(run)]
    with torch.no_grad():
        models[1].head.classifier.bias[1] += 3
    models[1].save(tmp_path / "second")
    frame = create_scene(0)[0]
    path = save_image(frame, tmp_path / "frame.png")
    cli("predict", run.path, tmp_path / "second", path, "--probabilities", "--out", tmp_path / "out", *flags)
    probabilities = np.load(tmp_path / "out/probabilities/frame.npy")
    expected = np.mean([compute_reference_probabilities(model, frame) for model in models], 0)
    np.testing.assert_allclose(probabilities, expected, atol=0.02)
    assert np.array_equal(Image.open(tmp_path / "out/masks/frame.png"), probabilities.argmax(0))


def test_predict_raises_for_misplaced_models(run, cli, tmp_path):
    path = save_image(create_scene(0)[0], tmp_path / "frame.png")
    assert "Every argument is a model" in cli("predict", run.path, "hf-hub:org/name", "--out", tmp_path, fails=True)
    assert "before the inputs" in cli("predict", run.path, path, run.path, "--out", tmp_path / "out", fails=True)


def test_rerun_replaces_the_probabilities_of_a_shortened_video(run, tmp_path):
    for frame_count in (4, 2):
        video = write_video(tmp_path / "clip.mp4", create_frames(frame_count))
        surgzoo.predict(run, video, tmp_path / "out", probabilities=True)
    paths = sorted((tmp_path / "out/probabilities/clip").iterdir())
    assert [path.name for path in paths] == ["000000.npy", "000001.npy"]
    expected = [prediction.probabilities for prediction in surgzoo.stream(run, video, probabilities=True)]
    assert np.array_equal(list(map(np.load, paths)), expected)
    assert not (tmp_path / "out/masks").exists()


def test_predict_keeps_a_users_array(run, tmp_path):
    path = save_image(create_scene(0)[0], tmp_path / "frame.png")
    (tmp_path / "out/probabilities").mkdir(parents=True)
    np.save(tmp_path / "out/probabilities/frame.npy", [1])
    surgzoo.predict(run, path, tmp_path / "out")
    with pytest.raises(SurgzooError, match=r"frame\.npy"):
        surgzoo.predict(run, path, tmp_path / "out", probabilities=True)
    assert np.load(tmp_path / "out/probabilities/frame.npy") == [1]


def test_video_whose_probabilities_exceed_the_disk_is_refused(run, tmp_path, monkeypatch):
    video = write_video(tmp_path / "clip.mp4", create_frames(4))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(SurgzooError, match="probabilities of the 4 frames of clip"):
        surgzoo.predict(run, video, tmp_path / "out", probabilities=True)
    assert not (tmp_path / "out/probabilities").exists()


def test_smoothed_probabilities_are_a_moving_average(run):
    frames = [create_scene(seed)[0] for seed in range(2)]
    first, second = surgzoo.stream(run, frames, probabilities=True, precision="fp32")
    _, smoothed = surgzoo.stream(run, frames, probabilities=True, precision="fp32", smooth=second.seconds)
    assert np.abs(smoothed.probabilities - (first.probabilities + second.probabilities) / 2).mean() < 0.005
    assert np.array_equal(smoothed.mask, smoothed.probabilities.argmax(0))
    assert next(surgzoo.stream(run, frames)).probabilities is None
