"""`Model.forward`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import surgzoo


@pytest.fixture(scope="module", params=["deeppyram", "linknet", "unet"])
def small_model(request):
    return surgzoo.create(f"{request.param}_test_resnet", num_classes=2)


@pytest.mark.slow
@pytest.mark.parametrize("decoder", surgzoo.list_plugins("decoder"))
def test_forward_accepts_surgical_video_sizes(decoder):
    with torch.device("meta"):
        model = surgzoo.create(decoder, num_classes=3)
        for size in (135, 241), (480, 854), (540, 960):
            assert model(torch.empty(2, 3, *size)).shape == (2, 3, *size)


@given(height=st.integers(1, 70), width=st.integers(1, 70), batch_size=st.integers(1, 2), training=st.booleans())
def test_forward_accepts_any_size_in_either_mode(small_model, height, width, batch_size, training):
    logits = small_model.train(training)(torch.randn(batch_size, 3, height, width))
    assert logits.shape == (batch_size, 2, height, width)
    assert logits.isfinite().all()
    assert all(module.training == training for module in small_model.modules())


def test_padding_does_not_shift_the_logits():
    model = surgzoo.create("unet_test_resnet").eval()
    image = torch.randn(1, 3, 64, 64)
    image[..., 50:, :] = 0
    image[..., 41:] = 0
    torch.testing.assert_close(model(image[..., :50, :41]), model(image)[..., :50, :41])


def test_batch_size_one_trains_through_batch_norm_after_global_pooling():
    model = surgzoo.create("unet_resnest14d")  # its attention normalizes 1x1 feature maps
    model(torch.randn(1, 3, 64, 64)).mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
