"""`Predictor`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import surgzoo
from support.builders import DEVICES, create_scene, create_trained_model
from support.references import compute_reference_probabilities
from surgzoo import SurgzooError


@pytest.mark.parametrize("device", DEVICES)
def test_predictor_matches_the_reference(run, device):
    predictor = surgzoo.Predictor(run, device=device, precision="fp32")
    frame = create_scene(0, size=(135, 241))[0]
    expected = compute_reference_probabilities(surgzoo.load(run), frame)
    np.testing.assert_allclose(predictor.predict_proba(frame), expected, atol=0.02)
    assert (predictor.predict([frame])[0] == expected.argmax(0)).mean() > 0.998
    assert predictor.class_names == ["background", "class_10", "class_20"]


@pytest.mark.parametrize("device", DEVICES)
def test_predictor_and_its_model_do_not_affect_each_other(run, device):
    model = surgzoo.load(run).train()
    predictor = surgzoo.Predictor(model, device=device)
    assert (model.training, next(model.parameters()).device.type) == (True, "cpu")
    frame = create_scene(0)[0]
    expected = predictor.predict_proba(frame)
    with torch.no_grad():
        model.head.classifier.weight.neg_()
    assert np.array_equal(predictor.predict_proba(frame), expected)


@pytest.mark.parametrize("num_classes", [1, 3])
def test_ensemble_with_flip_averages_the_probabilities(num_classes):
    models = [create_trained_model(name, num_classes=num_classes) for name in ("unet_test_resnet", "fpn_test_resnet")]
    frame = create_scene(0)[0]
    members = [compute_reference_probabilities(model, frame) for model in models]
    members += [compute_reference_probabilities(model, frame[:, ::-1])[..., ::-1] for model in models]
    actual = surgzoo.Predictor(models, flip=True, precision="fp32").predict_proba(frame)
    np.testing.assert_allclose(actual, np.mean(members, 0), atol=1e-5)


def test_tiled_probabilities_come_from_the_nearest_tile(run):
    frame = np.hstack([create_scene(seed)[0] for seed in range(3)])
    predictor = surgzoo.Predictor(run, tile="48x64", precision="fp32")
    probabilities = predictor.predict_proba([frame])[0]
    model = surgzoo.load(run)
    first_tile, last_tile = (compute_reference_probabilities(model, tile) for tile in (frame[:, :64], frame[:, -64:]))
    np.testing.assert_allclose(probabilities[..., :32], first_tile[..., :32], atol=0.02)
    np.testing.assert_allclose(probabilities[..., -32:], last_tile[..., -32:], atol=0.02)
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-5)
    assert (predictor.predict(frame) == probabilities.argmax(0)).mean() > 0.999


@pytest.mark.parametrize("name", ["unet_test_resnet", "segnet_test_resnet", "deeppyram_test_resnet"])
def test_concurrent_calls_with_different_sizes_equal_serial_calls(name):
    predictor = surgzoo.Predictor(create_trained_model(name, num_classes=3))
    frames = [create_scene(index, size=(32 * (1 + index % 2), 32 * (1 + index % 3)))[0] for index in range(24)]
    expected = [predictor.predict_proba(frame) for frame in frames]
    with ThreadPoolExecutor(6) as pool:
        for actual, serial in zip(pool.map(predictor.predict_proba, frames), expected, strict=True):
            np.testing.assert_allclose(actual, serial, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flp": True}, "option of Predictor.*Did you mean 'flip'"),
        ({"tile": (8, 8)}, "tile"),
        ({"precision": "fp8"}, "precision"),
        ({"model": torch.nn.Identity()}, "model: expected a Model, .* got Identity"),
        ({"model": []}, "model: expected a Model, .* got none"),
    ],
)
def test_predictor_raises_for_an_invalid_argument(run, options, message):
    with pytest.raises(SurgzooError, match=message):
        surgzoo.Predictor(**{"model": run} | options)


def test_predictor_raises_for_an_untrained_model_or_a_mismatched_ensemble(run):
    with pytest.raises(SurgzooError, match="untrained"):
        surgzoo.Predictor(surgzoo.create("unet_test_resnet"))
    model = surgzoo.load(run)
    model.config = replace(model.config, size=(32, 32))
    with pytest.raises(SurgzooError, match="same size"):
        surgzoo.Predictor([run, model])
