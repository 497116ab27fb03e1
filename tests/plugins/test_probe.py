"""The `probe` decoder, its token grid and the `few_shot` recipe."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import yaml
from PIL import Image
from torch.nn import functional as F

import surgzoo
from surgzoo.training.settings import resolve_settings

TINY_PROBE = {"model": "probe_test_vit", "pretrained": False, "epochs": 2, "size": (96, 128), "precision": "fp32"}


@pytest.fixture(scope="module")
def probe_run(frames, tmp_path_factory):
    return surgzoo.train(data=frames, out=tmp_path_factory.mktemp("probe") / "run", **TINY_PROBE)


def test_encoder_returns_the_normalized_tokens_of_timm(tmp_path):
    reference = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True, init_values=0.5).eval()
    torch.nn.init.normal_(reference.norm.weight)
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "encoder.safetensors")
    model = surgzoo.create("probe", encoder_weights=tmp_path / "encoder.safetensors").eval()

    image = torch.randn(1, 3, 3 * 16, 5 * 16)
    resized = F.interpolate(image, (3 * 14, 5 * 14), mode="bilinear")
    with torch.no_grad():
        expected = reference.get_intermediate_layers(resized, [5, 8, 11], reshape=True, norm=True)
        torch.testing.assert_close(model.encoder(image), list(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "expected_recipe"),
    [
        ({"model": "probe"}, "few_shot"),
        ({"model": "probe_resnet18"}, "few_shot"),
        ({"model": "probe", "recipe": "default"}, "default"),
        ({"model": "unet_resnet18"}, "default"),
        ({"model": "no_such_model"}, "default"),
    ],
)
def test_decoder_selects_the_default_recipe(overrides, expected_recipe):
    settings = resolve_settings(None, overrides)
    assert settings.recipe == expected_recipe
    assert settings.is_encoder_frozen(settings.epochs) == (expected_recipe == "few_shot")


def test_saved_probe_is_fine_tuned_with_few_shot(probe_run):
    assert resolve_settings(None, {"model": probe_run}).recipe == "few_shot"


def test_few_shot_trains_only_the_decoder(probe_run):
    assert yaml.safe_load((probe_run / "settings.yaml").read_text())["recipe"] == "few_shot"
    assert probe_run.history[-1]["mean_iou"] > 0.6
    torch.manual_seed(0)
    initial_encoder = surgzoo.create("probe_test_vit", num_classes=3).encoder
    torch.testing.assert_close(surgzoo.load(probe_run).encoder.state_dict(), initial_encoder.state_dict())


def test_validation_on_cached_features_equals_evaluate(probe_run, frames):
    scores = surgzoo.evaluate(probe_run / "last", frames, split="val")
    assert probe_run.history[-1]["mean_iou"] == pytest.approx(scores["mean_iou"], abs=1e-4)


@pytest.mark.slow
def test_probe_is_exported_explained_and_shared(probe_run, frames, hub, tmp_path):
    image = frames / "images" / "v0_000.png"
    expected = surgzoo.load(probe_run).predict(image, precision="fp32")
    assert len(np.unique(expected)) == 3

    pushed = surgzoo.push(probe_run, "lab/probe")
    assert np.array_equal(surgzoo.load(pushed.address).predict(image, precision="fp32"), expected)
    assert len(surgzoo.explain(probe_run, image, tmp_path / "explained")) == 2

    pytest.importorskip("onnxruntime")
    surgzoo.export(probe_run, tmp_path / "probe.onnx")
    surgzoo.predict(tmp_path / "probe.onnx", image, out=tmp_path / "predictions")
    actual = np.array(Image.open(tmp_path / "predictions" / "masks" / image.name))
    assert (actual == expected).mean() > 0.995
