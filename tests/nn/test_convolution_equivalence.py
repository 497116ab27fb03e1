"""The optimized convolutions against those of torch and torchvision."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.ops import deform_conv2d

from support.builders import DEVICES
from surgzoo.nn import WideConv, deform_conv, onednn, up_conv
from surgzoo.nn.onednn import TiledGradientMode


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.randn_like(actual)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, output_gradient), torch.autograd.grad(expected, inputs, output_gradient)
    )


def create_deform_inputs(batch_size, in_channels, out_channels, height, width, **tensor_options):
    """Return a random input, offsets, weight and bias."""
    shapes = [
        (batch_size, in_channels, height, width),
        (batch_size, 18, height, width),
        (out_channels, in_channels, 3, 3),
        (out_channels,),
    ]
    return [torch.randn(shape, dtype=torch.float64, **tensor_options) for shape in shapes]


@pytest.mark.parametrize("device", DEVICES)
@given(
    batch_size=st.integers(1, 3),
    in_channels=st.integers(1, 6),
    out_channels=st.integers(1, 4),
    height=st.integers(1, 12),
    width=st.integers(1, 12),
    dilation=st.sampled_from([1, 3, 6]),
)
def test_deform_conv_matches_torchvision(device, batch_size, in_channels, out_channels, height, width, dilation):
    inputs = create_deform_inputs(
        batch_size, in_channels, out_channels, height, width, device=device, requires_grad=True
    )
    expected = deform_conv2d(*inputs, padding=dilation, dilation=dilation)
    assert_same_values_and_gradients(deform_conv(*inputs, dilation), expected, inputs)


@given(
    batch_size=st.integers(1, 2),
    out_channels=st.integers(1, 6),
    height=st.integers(60, 200),
    dilation=st.sampled_from([1, 6]),
    max_offset=st.sampled_from([1, 30]),
)
def test_deform_conv_matches_torchvision_across_tiles(batch_size, out_channels, height, dilation, max_offset):
    x, offsets, weight, bias = create_deform_inputs(batch_size, 4, out_channels, height, 5)
    offsets = max_offset * offsets.clamp(-1, 1)
    with torch.no_grad():
        expected = deform_conv2d(x, offsets, weight, bias, padding=dilation, dilation=dilation)
        torch.testing.assert_close(deform_conv(x, offsets, weight, bias, dilation), expected)


def test_deform_conv_keeps_sampling_positions_precise_under_autocast():
    x = torch.randn(1, 8, 4, 1024)
    offsets = torch.rand(1, 18, 4, 1024)
    weight = torch.randn(2, 8, 3, 3)
    bias = torch.randn(2)
    expected = deform_conv2d(x, offsets, weight, bias, padding=3, dilation=3)
    with torch.autocast("cpu", torch.bfloat16):
        actual = deform_conv(x, offsets.bfloat16(), weight, bias, 3)
    assert (actual - expected).norm() / expected.norm() < 0.02


@given(
    batch_size=st.integers(1, 2),
    height=st.integers(9, 28),
    width=st.integers(1, 9),
    dilation=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    bias=st.booleans(),
)
def test_tiled_weight_gradients_match_torch(batch_size, height, width, dilation, bias):
    layer = nn.Conv2d(16, 3, 3, padding=dilation, dilation=dilation, bias=bias).double()
    x = torch.randn(batch_size, 16, height, width, dtype=torch.float64, requires_grad=True)
    with mock.patch.object(onednn, "TILE_ELEMENT_COUNT", 3 * 16 * width), TiledGradientMode():
        actual = layer(x)
        assert "Conv3x3" in actual.grad_fn.name()
        expected = torch.stack([layer(sample) for sample in x])  # unbatched inputs use torch's implementation
        assert_same_values_and_gradients(actual, expected, [x, *layer.parameters()])


@given(
    batch_size=st.integers(1, 2),
    height=st.integers(1, 18),
    width=st.integers(1, 18),
    kernel_size=st.sampled_from([3, 9, 15]),
)
def test_wide_and_transposed_convolutions_match_torch(batch_size, height, width, kernel_size):
    x = torch.randn(batch_size, 4, height, width, dtype=torch.float64, requires_grad=True)
    for layer, base_class in (WideConv(4, 3, kernel_size), nn.Conv2d), (up_conv(4, 3, 3), nn.ConvTranspose2d):
        layer.double()
        assert_same_values_and_gradients(layer(x), base_class.forward(layer, x), [x, *layer.parameters()])
