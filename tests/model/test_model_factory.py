"""`create`, `load` and `info`."""

import pytest
import timm
import torch

import surgzoo
from support.builders import create_trained_model
from surgzoo import SurgzooError


@pytest.mark.slow
def test_create_loads_the_pretrained_encoder_and_warns_that_the_decoder_is_new(caplog):
    try:
        reference = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except OSError as error:
        pytest.skip(f"the Hub is unreachable: {error}")
    model = surgzoo.create("linknet_resnet18.a1_in1k", pretrained=True)
    assert torch.equal(model.encoder.backbone.layer4[1].conv2.weight, reference.layer4[1].conv2.weight)
    assert "decoder is new" in caplog.text
    assert not model.trained


def test_create_raises_for_encoder_weights_with_a_saved_model(model_directory):
    with pytest.raises(SurgzooError, match="pretrained='encoder' does not apply"):
        surgzoo.create(model_directory, pretrained="encoder")
    assert surgzoo.create(model_directory, pretrained=True).trained


@pytest.mark.parametrize("function", [surgzoo.create, surgzoo.info])
def test_unknown_keyword_raises_with_a_suggestion(function):
    with pytest.raises(SurgzooError, match="Did you mean 'num_classes'"):
        function("unet_test_resnet", num_class=3)


def test_load_restores_the_normalization_of_the_encoder(tmp_path):
    create_trained_model("unet_vit_tiny_patch16_224").save(tmp_path)
    model = surgzoo.load(tmp_path)
    assert model.config.mean == model.config.std == (0.5, 0.5, 0.5)
    frames = torch.tensor([[[[0, 255, 51]]]], dtype=torch.uint8)
    assert model.normalize(frames).flatten().tolist() == pytest.approx([-1, 1, -0.6])


def test_info_counts_parameters_and_flops():
    model_info = surgzoo.info("deeppyram_vgg16")
    assert model_info["parameters"]["encoder"] == 14_714_688
    assert model_info["gflop"] == pytest.approx(401, abs=1)


def test_info_raises_for_options_with_a_model_instance():
    with pytest.raises(SurgzooError, match="num_classes"):
        surgzoo.info(surgzoo.create("unet_test_resnet"), num_classes=5)
