import pytest
import torch

import surgzoo
from surgzoo.training.initialization import apply_he_initialization


def test_he_initialization_preserves_the_variance_without_batch_norm():
    head = surgzoo.create("linknet_test_resnet").head
    features = torch.randn(4, 64, 16, 16).relu()
    head.layers[0] = torch.nn.ConvTranspose2d(64, 32, 3, stride=2)
    input_power = features.square().mean().item()
    assert head.layers(features).square().mean() < 0.05 * input_power
    apply_he_initialization(head)
    assert head.layers(features).square().mean().item() == pytest.approx(input_power, rel=0.6)
