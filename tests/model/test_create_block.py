"""`create_block`."""

import pickle
import re

import pytest
import torch

import surgzoo
from surgzoo import SurgzooError, registry
from surgzoo.errors import ConfigError


@pytest.mark.parametrize("name", surgzoo.list_plugins("block", "surgzoo"))
def test_block_has_the_documented_signature_and_output_shape(name):
    block = pickle.loads(pickle.dumps(surgzoo.create_block(name, channels=12)))
    x = torch.randn(2, 12, 5, 7)
    if registry.load("block", name).role == "upsample":
        assert block(x, (9, 14)).shape == (2, 12, 9, 14)
    else:
        assert block(x).shape == x.shape


@pytest.mark.parametrize("keyword", ["channels", "in_channels"])
def test_fusion_block_maps_to_out_channels(keyword):
    block = surgzoo.create_block("dpr", out_channels=5, **{keyword: 12})
    assert block(torch.randn(2, 12, 5, 7)).shape == (2, 5, 5, 7)


def test_block_equals_the_one_in_a_decoder():
    model = surgzoo.create("unet_test_resnet", decoder_args={"context": {"name": "pvf", "nominal_size": (64, 96)}})
    native = model.decoder.stages[0].context
    block = surgzoo.create_block("pvf", channels=model.encoder.channels[-1], stride=32, nominal_size=(64, 96))
    block.load_state_dict(native.state_dict())
    x = torch.randn(1, model.encoder.channels[-1], 4, 4)
    assert torch.equal(block(x), native(x))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pvff", {"channels": 8}, "Did you mean 'pvf'"),
        ("pvf", {}, "channels: expected an integer, got no value"),
        ("pvf", {"channels": 0}, "channels: expected at least 1, got 0"),
        ("pvf", {"channels": 3}, "channels: expected more than 4 for Pyramid View Fusion, got 3"),
        ("ppm", {"channels": 4}, "channels: expected more than 4 for pyramid pooling, got 4"),
        ("pvf", {"channels": 8, "stride": 0}, "stride: expected at least 1, got 0"),
        ("pvf", {"channels": 8, "out_channels": 4}, "Unknown option 'out_channels'"),
        ("dpr", {"channels": 8, "out_channels": 1.5}, "out_channels: expected an integer, got 1.5"),
        ("dpr", {"channels": 8, "in_channels": 8}, "Pass only one"),
    ],
)
def test_create_block_raises_for_invalid_arguments(name, options, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        surgzoo.create_block(name, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(1, 6, 4, 4), "x: expected Nx8xHxW floats, got torch.float32 of shape (1, 6, 4, 4)"),
        (torch.zeros(8, 8, 8), "of shape (8, 8, 8)"),
        (torch.zeros(1, 8, 4, 4, dtype=torch.uint8), "got torch.uint8"),
        ([torch.zeros(1, 4, 4, 4)] * 2, "x: expected one Nx8xHxW tensor, got list"),
    ],
)
def test_block_raises_for_an_invalid_input(x, message):
    with pytest.raises(SurgzooError, match=re.escape(message)):
        surgzoo.create_block("dpr", channels=8)(x)
