"""DeepPyram's optimized blocks against direct implementations."""

import pytest
import torch
from original import OriginalDPR, OriginalPVF
from torch import nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

import surgzoo
from surgzoo_plugins.architectures.deeppyram import (
    DeformablePyramidReception,
    PyramidViewFusion,
    SharedPyramidReception,
)


def assert_block_matches_reference(block, reference_class, channels):
    block.double()
    x = torch.randn(2, channels, 11, 14, dtype=torch.float64, requires_grad=True)
    actual = block(3 * x)
    expected = reference_class(block)(3 * x)
    torch.testing.assert_close(actual, expected)
    inputs = [x, *block.parameters()]
    output_gradient = torch.randn_like(actual)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, output_gradient), torch.autograd.grad(expected, inputs, output_gradient)
    )


@pytest.mark.parametrize("channels", [16, 21])
def test_pyramid_view_fusion_matches_reference(channels):
    block = PyramidViewFusion(channels, stride=2, nominal_size=(22, 28))
    nn.init.normal_(block.gain)
    nn.init.normal_(block.bias)
    assert_block_matches_reference(block, OriginalPVF, channels)


@pytest.mark.parametrize("channels", [16, 21])
def test_deformable_pyramid_reception_matches_reference(channels):
    assert_block_matches_reference(DeformablePyramidReception(channels, 5), OriginalDPR, channels)


def test_shared_pyramid_reception_matches_its_definition():
    block = SharedPyramidReception(8, 3).double()
    x = torch.randn(2, 8, 13, 15, dtype=torch.float64)
    deformed = [
        deform_conv2d(x, F.hardtanh(layer(x)), block.kernel.weight, padding=dilation, dilation=dilation)
        for layer, dilation in zip(block.offsets, (3, 6), strict=True)
    ]
    branches = torch.stack([block.kernel(x), *deformed])
    scores = torch.einsum("bnchw,c->bnhw", branches, block.score.weight.flatten())
    scores[0] += block.score.bias
    blended = (branches * scores.softmax(0)[:, :, None]).sum(0)
    hidden = block.out[2](F.layer_norm(blended, blended.shape[1:]).relu())
    torch.testing.assert_close(block(x), F.layer_norm(hidden, hidden.shape[1:]).relu())


@pytest.mark.parametrize(("fusion", "expected"), [("aspp_plus", {1, 3, 6}), ("double_conv", {1})])
def test_fusion_blocks_with_equal_parameter_counts_differ_in_dilation(fusion, expected):
    decoder = surgzoo.create("deeppyram_test_resnet", decoder_args={"fusion": fusion}).decoder
    assert {layer.dilation[0] for layer in decoder.modules() if isinstance(layer, nn.Conv2d)} == expected
