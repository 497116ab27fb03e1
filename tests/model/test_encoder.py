"""The adaptation of timm models and encoder plugins to a feature pyramid."""

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import surgzoo
from support.builders import count_parameters, create_trained_model
from surgzoo import SurgzooError
from surgzoo.model.optimization import OptimizedModel
from surgzoo.testing import checks


class FusingEncoder(nn.Module):
    """Returns strides 4 and 8, and adds a stride-64 branch to the second."""

    channels = (4, 4)
    strides = (4, 8)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 4, stride=4), nn.BatchNorm2d(4))

    def forward(self, image):
        fine = self.stem(image)
        coarse = F.avg_pool2d(fine, 2)
        return [fine, coarse + F.interpolate(F.avg_pool2d(coarse, 8), scale_factor=8)]


@pytest.fixture(scope="module")
def hrnet_model():
    return create_trained_model("pspnet_hrnet_w18_small", num_classes=3)


@pytest.mark.parametrize(
    "decoder",
    ["linknet", pytest.param("deeppyram", marks=pytest.mark.slow), pytest.param("unet", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    ("encoder", "strides"),
    [
        ("convstack", [1, 2, 4, 8, 16]),
        pytest.param("efficientnet_b0", [2, 4, 8, 16, 32], marks=pytest.mark.slow),
        pytest.param("convnext_atto", [4, 8, 16, 32], marks=pytest.mark.slow),
        pytest.param("swin_tiny_patch4_window7_224", [4, 8, 16, 32], marks=pytest.mark.slow),  # NHWC
        ("vit_tiny_patch16_224", [4, 8, 16, 32]),
        pytest.param("vit_small_patch14_dinov2", [4, 8, 16, 32], marks=pytest.mark.slow),
    ],
)
def test_every_trainable_parameter_gets_a_gradient(decoder, encoder, strides):
    model = surgzoo.create(f"{decoder}_{encoder}", num_classes=3, head="pyramid")
    assert set(model.encoder.strides) <= set(strides)
    outputs = model.outputs(torch.randn(2, 3, 45, 77))
    assert outputs["logits"].shape == (2, 3, 45, 77)
    surgzoo.create_loss(model=model)(outputs, torch.randint(3, (2, 45, 77))).backward()
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert [name for name, parameter in trainable.items() if parameter.grad is None] == []
    frozen_count = sum(parameter.numel() for parameter in model.parameters() if not parameter.requires_grad)
    assert frozen_count < 0.8 * count_parameters(model.config.name)


@pytest.mark.slow
def test_nhwc_features_match_timm():
    model = surgzoo.create("unet_swin_tiny_patch4_window7_224").eval()
    reference = timm.create_model("swin_tiny_patch4_window7_224", features_only=True).eval()
    reference.load_state_dict(model.encoder.backbone.state_dict())
    image = torch.randn(1, 3, 224, 224)
    for actual, expected in zip(model.encoder(image), reference(image), strict=True):
        torch.testing.assert_close(actual, expected.permute(0, 3, 1, 2), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_fixed_size_encoder_accepts_any_size():
    model = surgzoo.create("unet_hiera_tiny_224")
    assert model.encoder.layout.fixed_size == (224, 224)
    assert model(torch.randn(1, 3, 50, 90)).shape == (1, 1, 50, 90)


@pytest.mark.parametrize("encoder", ["convstack", "vgg11"])
def test_drop_path_rate_raises_if_the_encoder_lacks_it(encoder):
    with pytest.raises(SurgzooError, match="drop_path_rate"):
        surgzoo.create(f"unet_{encoder}", encoder_args={"drop_path_rate": 0.1})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pspnet_hrnet_w18_small", "fednet_hrnet_w18_small", "pspnet_sam2_hiera_tiny"])
def test_timm_encoder_accepts_odd_multiples_of_the_output_stride(name):
    with torch.device("meta"):
        assert surgzoo.create(name, num_classes=3)(torch.empty(2, 3, 70, 110)).shape == (2, 3, 70, 110)


@given(height=st.integers(1, 140), width=st.integers(1, 140), input_scale=st.integers(1, 2))
def test_plugin_encoder_with_a_large_internal_stride_accepts_any_size(height, width, input_scale):
    surgzoo.register("encoder", "fusing", FusingEncoder)
    model = surgzoo.create("unet_fusing", encoder_args={"input_scale": input_scale})
    assert model(torch.randn(2, 3, height, width)).shape == (2, 1, height, width)


def test_internal_padding_does_not_shift_the_features(hrnet_model):
    image = torch.randn(1, 3, 48, 80)
    expected = hrnet_model.encoder(F.pad(image, (0, 16, 0, 16)))[0][..., :3, :5]
    torch.testing.assert_close(hrnet_model.encoder(image)[0], expected)


def test_encoder_does_not_pad_a_supported_size():
    encoder = surgzoo.create("pspnet_test_resnet").eval().encoder
    image = torch.randn(1, 3, 48, 80)
    assert torch.equal(encoder(image)[0], encoder.backbone(image)[0])


def test_optimized_model_supports_internal_padding(hrnet_model):
    frames = torch.randint(256, (1, 70, 110, 3), dtype=torch.uint8)
    optimized_model = OptimizedModel(hrnet_model, "fp32")
    assert not any(isinstance(module, nn.BatchNorm2d) for module in optimized_model.model.decoder.modules())
    expected = hrnet_model(hrnet_model.normalize(frames))
    torch.testing.assert_close(optimized_model(frames), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_onnx_export_supports_internal_padding():
    pytest.importorskip("onnxruntime")
    surgzoo.register("encoder", "fusing", FusingEncoder)
    checks.check_onnx_export(lambda num_classes: surgzoo.create("unet_fusing", num_classes=num_classes))
