"""The `fpn` and `upernet` decoders against torchvision and segmentation_models.pytorch (smp), with copied weights."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torchvision.ops import FeaturePyramidNetwork

import surgzoo
from surgzoo.errors import ConfigError
from surgzoo_plugins.architectures.fpn import SemanticFPN
from surgzoo_plugins.architectures.upernet import UPerNet

CHANNELS = [5, 6, 7, 8]
STRIDES = [4, 8, 16, 32]


def create_features(height=64, width=96, channels=CHANNELS, strides=STRIDES):
    return [
        torch.randn(2, channel_count, height // stride, width // stride, dtype=torch.float64, requires_grad=True)
        for channel_count, stride in zip(channels, strides, strict=True)
    ]


def copy_weights(sources, destinations):
    """Copy the tensors of `sources` into `destinations`, in the order of their state dicts."""
    destination = nn.ModuleList(destinations)
    values = nn.ModuleList(sources).state_dict().values()
    destination.load_state_dict(dict(zip(destination.state_dict(), values, strict=True)))


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, output_gradient), torch.autograd.grad(expected, inputs, output_gradient)
    )


@pytest.mark.slow
@pytest.mark.parametrize("output_convs", [True, False])
def test_fpn_matches_the_pyramid_of_torchvision_and_the_branches_of_smp(output_convs, monkeypatch):
    from segmentation_models_pytorch.decoders.fpn import decoder as smp

    def interpolate(x, align_corners=None, **options):  # smp aligns the corners, and detectron2 does not
        return F.interpolate(x, **options)

    monkeypatch.setattr(smp, "F", SimpleNamespace(interpolate=interpolate))
    decoder = SemanticFPN(CHANNELS, STRIDES, width=16, branch_width=64, output_convs=output_convs).double()
    reference = smp.FPNDecoder(CHANNELS, pyramid_channels=16, segmentation_channels=64, dropout=0).double()
    copy_weights(decoder.branches, reference.seg_blocks[::-1])
    features = create_features()
    if output_convs:
        pyramid_network = FeaturePyramidNetwork(CHANNELS, 16).double()
        copy_weights([decoder.laterals, decoder.output_convs], [pyramid_network])
        pyramid = list(pyramid_network(dict(enumerate(features))).values())
        torch.testing.assert_close(decoder(features)[1:], pyramid[1:])
        expected = sum(block(level) for block, level in zip(reference.seg_blocks[::-1], pyramid, strict=True))
    else:
        copy_weights(decoder.laterals, [reference.p2, reference.p3, reference.p4, reference.p5])
        expected = reference(features)
    assert_same_values_and_gradients(decoder(features)[0], expected, features)


def test_fpn_raises_for_a_branch_width_that_group_norm_cannot_divide():
    with pytest.raises(ConfigError, match=r"branch_width: expected a multiple of 32.*got 48"):
        surgzoo.create("fpn_test_resnet", decoder_args={"branch_width": 48})


@pytest.mark.slow
@pytest.mark.parametrize("is_compiling", [False, True], ids=["reordered", "concatenated"])
@given(height=st.integers(1, 7), width=st.integers(1, 7), level_count=st.integers(2, 4), is_training=st.booleans())
def test_upernet_matches_smp(is_compiling, height, width, level_count, is_training):
    from segmentation_models_pytorch.decoders.upernet.decoder import UPerNetDecoder

    channels = CHANNELS[:level_count]
    strides = STRIDES[:level_count]
    decoder = UPerNet(channels, strides, width=4).double().train(is_training)
    reference = UPerNetDecoder([0, 0, *channels], decoder_channels=4).double().train(is_training)
    reference.feature_norms = nn.ModuleList()  # smp's addition to the paper
    copy_weights(
        [decoder.pooling, decoder.laterals[::-1], decoder.output_convs[::-1], decoder.fuse, decoder.out], [reference]
    )
    features = create_features(height * strides[-1], width * strides[-1], channels, strides)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda: is_compiling)
        actual = decoder(features)[0]
    assert_same_values_and_gradients(actual, reference([None, None, *features]), features)


@pytest.mark.parametrize("build_decoder", [partial(SemanticFPN, branch_width=32), UPerNet], ids=["fpn", "upernet"])
@pytest.mark.parametrize("strides", [[4, 8], [8, 16, 32], [4, 16, 32], [4, 8, 32]], ids=str)
def test_decoder_accepts_fewer_levels_and_gaps_between_strides(build_decoder, strides):
    channels = CHANNELS[: len(strides)]
    decoder = build_decoder(channels, strides, width=4).double()
    outputs = decoder(create_features(64, 96, channels, strides))
    expected_shapes = [
        (2, channel_count, 64 // stride, 96 // stride)
        for channel_count, stride in zip(decoder.channels, decoder.strides, strict=True)
    ]
    assert [output.shape for output in outputs] == expected_shapes
