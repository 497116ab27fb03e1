"""Each architecture against its definition."""

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

import surgzoo
from support.builders import count_parameters
from surgzoo.testing.contracts import create_small_model
from surgzoo_plugins.architectures.barnet import apply_bilinear_attention
from surgzoo_plugins.architectures.dunet import DeformableConv

QUICK_DECODERS = {"deeppyram", "fcn8s"}  # the other decoders of a sweep are marked slow
DECODERS = [
    pytest.param(name, marks=() if name in QUICK_DECODERS else pytest.mark.slow)
    for name in surgzoo.list_plugins("decoder")
]


@pytest.mark.slow
def test_decoder_needs_configure_the_encoder():
    with torch.device("meta"):
        dilated_encoder = surgzoo.create("deeplabv3plus").encoder
        assert dilated_encoder.strides == [4, 8, 16]
        assert dilated_encoder.channels[-1] == 2048
        assert surgzoo.create("deeplabv3plus_vgg11").encoder.strides == [4, 8, 16, 32]
        assert surgzoo.create("albunet").encoder.backbone.maxpool.kernel_size == 2
        assert surgzoo.create("deeppyram_resnet34").encoder.strides == [1, 2, 4, 8, 16]
        assert surgzoo.create("fcn8s").decoder.channels[1:] == [256, 512, 4096]


def test_fcn_head_upsamples_bilinearly_and_sums_scores():
    model = surgzoo.create("fcn16s_test_resnet", num_classes=2).eval()
    images = torch.randn(1, 3, 160, 192)
    assert not model(images).any()

    coarse_score, fine_score = model.head.scores
    nn.init.normal_(coarse_score.weight)
    nn.init.normal_(fine_score.weight)
    *_, fine, coarse = model.encoder(images)
    expected = F.interpolate(coarse_score(coarse), scale_factor=2, mode="bilinear") + fine_score(fine)
    expected = F.interpolate(expected, scale_factor=16, mode="bilinear")
    interior = (..., slice(32, -32), slice(32, -32))
    torch.testing.assert_close(model(images)[interior], expected[interior], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("decoder_args", "apply_gate"),
    [({}, torch.mul), ({"gates": "multiply"}, torch.mul), ({"gates": "add"}, torch.add)],
    ids=["default", "multiply", "add"],
)
def test_fednet_gates_option_selects_the_operation(decoder_args, apply_gate):
    model = surgzoo.create("fednet_test_resnet", decoder_args=decoder_args)
    features = model.encoder(torch.randn(1, 3, 32, 48))
    for level, fusion in enumerate(model.decoder.fusions):
        low_level, *coarser_features = features[level:]
        high_level = sum(
            F.interpolate(layer(feature), low_level.shape[2:], mode="bilinear", align_corners=True)
            for layer, feature in zip(fusion.narrow, coarser_features, strict=True)
        )
        expected = sum(
            apply_gate(x, gate(x.mean((2, 3), keepdim=True)))
            for x, gate in zip((high_level, low_level), fusion.gates, strict=True)
        )
        torch.testing.assert_close(fusion(features[level:]), expected)


def test_fednet_gates_option_adds_no_parameters():
    assert count_parameters("fednet_test_resnet", decoder_args={"gates": "add"}) == count_parameters(
        "fednet_test_resnet"
    )


def test_segnet_unpools_each_value_to_its_argmax():
    model = surgzoo.create("segnet_test_resnet")
    stage_inputs = []
    model.decoder.stages[-1].register_forward_pre_hook(lambda _, inputs: stage_inputs.append(inputs[0]))
    *skips, coarsest = model.encoder(torch.randn(2, 3, 128, 128))
    coarsest = torch.rand_like(coarsest)
    model.decoder([*skips, coarsest])
    is_maximum = coarsest == F.interpolate(F.max_pool2d(coarsest, 2), scale_factor=2)
    torch.testing.assert_close(stage_inputs[0], coarsest * is_maximum)


def test_dunet_convolution_is_initially_regular():
    layer = DeformableConv(3, 5)
    x = torch.randn(2, 3, 9, 11)
    torch.testing.assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias, padding=1))


def test_bilinear_attention_matches_its_formula():
    x = torch.randn(1, 4, 3, 5, dtype=torch.float64)
    pixels = x.view(4, 15)
    gram = pixels @ pixels.T
    signed_root = gram.sign() * gram.abs().sqrt()
    expected = pixels + signed_root / signed_root.norm() @ pixels
    torch.testing.assert_close(apply_bilinear_attention(x).reshape(4, 15), expected, atol=1e-5, rtol=1e-5)


def test_segformer_matches_fusion_after_upsampling():
    model = surgzoo.create("segformer_test_resnet").eval()
    decoder = model.decoder
    features = model.encoder(torch.randn(1, 3, 64, 96))
    upsampled = [
        F.interpolate(layer(feature), (16, 24), mode="bilinear")
        for layer, feature in zip(decoder.project, features, strict=True)
    ]
    expected = decoder.out(decoder.fuse(torch.cat(upsampled, 1)))
    torch.testing.assert_close(decoder(features)[0], expected)


def test_dense_unetpp_connects_each_node_to_its_whole_row():
    decoder = surgzoo.create("unetpp_convstack", decoder_args={"dense": True}).decoder
    assert decoder.stages[-1].fusion[0][0].in_channels == 64 + 3 * 32 + 64
    model = create_small_model("unetpp_test_resnet", decoder_args={"dense": True})
    assert model(torch.randn(2, 3, 33, 40)).shape == (2, 3, 33, 40)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(
    ("encoder", "head"), [("test_vit", "plain+superlabel"), ("test_convnext", "pyramid+superlabel+deep_supervision")]
)
def test_decoder_trains_with_other_encoders_and_stacked_heads(decoder, encoder, head):
    model = create_small_model(f"{decoder}_{encoder}", head=head)
    loss = surgzoo.create_loss("focal", model=model)
    outputs = model.outputs(torch.randn(2, 3, 45, 77))
    loss(outputs, torch.randint(3, (2, 45, 77))).backward()
    unused_names = [
        name for name, parameter in model.named_parameters() if parameter.requires_grad and parameter.grad is None
    ]
    assert unused_names == []


@pytest.mark.slow
def test_encoder_with_strided_pointwise_stem_matches_timm_and_trains():
    model = surgzoo.create("unet_mobileone_s0").eval()
    images = torch.randn(2, 3, 64, 96)
    reference = timm.create_model("mobileone_s0", features_only=True).eval()
    reference.load_state_dict(model.encoder.backbone.state_dict())
    torch.testing.assert_close(model.encoder(images), reference(images))
    model(images).sum().backward()
    assert model.encoder.backbone.stem.conv_scale.conv.weight.grad.isfinite().all()


def test_create_raises_with_the_cause_for_an_unsupported_encoder():
    with pytest.raises(surgzoo.SurgzooError, match=r"'tresnet_m'.* encoder.*\(.+\)"):
        surgzoo.create("unet_tresnet_m")
