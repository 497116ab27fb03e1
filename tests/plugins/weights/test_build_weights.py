"""The script that builds the models of surgzoo-weights."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from support.builders import write_dataset
from surgzoo import SurgzooError
from surgzoo.classes import Class, ClassTable
from surgzoo.data import open_dataset


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "plugins" / "weights")
    return importlib.import_module("build_weights")


def predict_tools(image, precision):
    """Return the tool class, 2, for the green pixels of the upper rows, and another class for the rest."""
    mask = np.where(image[..., 1] > 150, 2, 1)
    mask[24:] = 1
    mask[:2] = 2
    return mask


def test_instrument_score_matches_a_direct_jackknife(script, tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, videos=6, length=2))
    table = ClassTable((Class("background"), Class("organ"), Class("tool")))
    model = SimpleNamespace(config=SimpleNamespace(classes=table), predict=predict_tools)
    score = script.score_instruments(model, dataset, dataset.frames, dataset.table.names[1])

    truth = np.array([dataset.read_mask(frame) == 1 for frame in dataset.frames]).reshape(6, -1)
    prediction = np.array([predict_tools(frame.read_image(), "fp32") == 2 for frame in dataset.frames]).reshape(6, -1)
    intersections = (truth & prediction).sum(1)
    unions = (truth | prediction).sum(1)
    iou = intersections.sum() / unions.sum()
    replicates = (intersections.sum() - intersections) / (unions.sum() - unions)
    margin = stats.t.ppf(0.975, 5) * np.sqrt(5 * replicates.var())
    assert (score.frame_count, score.video_count) == (12, 6)
    assert score.iou == pytest.approx(iou)
    assert score.interval == pytest.approx([iou - margin, iou + margin])
    assert score.video_range == pytest.approx([min(intersections / unions), max(intersections / unions)])


def test_select_frames_raises_for_another_dataset(script, frames):
    with pytest.raises(SurgzooError, match=r"vocalfolds: expected .* 'surgical tool'"):
        script.select_frames(script.VOCALFOLDS, open_dataset(frames))


def test_write_weights_raises_for_a_checkpoint_selected_by_validation(script, run, tmp_path):
    with pytest.raises(SurgzooError, match="expected the last epoch"):
        script.write_weights(run / "model", tmp_path / "package")
