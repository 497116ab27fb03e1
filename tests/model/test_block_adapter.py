"""Context and fusion blocks in decoders that have no slot for them."""

import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import surgzoo
from support.builders import TINY_SETTINGS, create_trained_model, edit_config
from surgzoo.errors import ConfigError
from surgzoo.model.optimization import OptimizedModel
from surgzoo.nn import UDecoder
from surgzoo.nn.block_adapter import BlockAdapter
from surgzoo.testing import checks
from surgzoo.testing.contracts import create_small_model

BLOCKS = {"context": "pvf", "fusion": "dpr"}
LINKNET = "linknet_test_resnet"


class CoarsestDecoder(nn.Module):
    """Reads only the coarsest feature map, modifies it in place, and discards unknown options."""

    def __init__(self, channels, strides, **options):
        super().__init__()
        self.channels = channels[-1:]
        self.strides = strides[-1:]

    def forward(self, features):
        return [features[-1].mul_(2)]


class ContextOnlyUNet(UDecoder):
    def __init__(self, channels, strides, context=None):
        super().__init__(channels, strides, context=context)


class ForwardingUNet(UDecoder):
    def __init__(self, channels, strides, **options):
        super().__init__(channels, strides, **options)


class DetachedDecoder(CoarsestDecoder):
    def forward(self, features):
        return [features[-1].detach()]


def list_adapter_strides(model, role):
    adapter = model.decoder.adapter
    stages = zip(adapter.levels, adapter.stages, strict=True)
    return [model.encoder.strides[level] for level, stage in stages if getattr(stage, role) is not None]


@pytest.mark.parametrize(
    ("name", "context_strides", "fusion_strides"),
    [
        (LINKNET, [32, 16, 8], [16, 8, 4]),
        ("deeplabv3plus_test_resnet", [16], [4]),
        ("fcn16s_test_resnet", [32], [16]),
        ("fcn32s_test_resnet", [32], [32]),
        ("pspnet_test_resnet", [16], [16]),
        ("segnet_test_resnet", [32], [32]),
        ("probe_test_vit", [16, 16], [16, 16]),
        ("custom_test_resnet", [32], [32]),
    ],
)
def test_adapter_processes_only_the_levels_that_the_decoder_reads(name, context_strides, fusion_strides):
    surgzoo.register("decoder", "custom", CoarsestDecoder)
    with torch.device("meta"):
        model = surgzoo.create(name, decoder_args=BLOCKS)
    assert list_adapter_strides(model, "context") == context_strides
    assert list_adapter_strides(model, "fusion") == fusion_strides


def test_adapter_matches_the_documented_formula():
    adapter = BlockAdapter([8, 3, 16], [4, 8, 16], levels=[0, 2], **BLOCKS).eval()
    fine, unused, coarse = features = [torch.randn(1, 8, 12, 8), torch.randn(1, 3, 6, 4), torch.randn(1, 16, 3, 2)]
    coarse_stage, fine_stage = adapter.stages
    expected_coarse = 0.9 * coarse + 0.1 * coarse_stage.context.block(coarse)
    upsampled = F.interpolate(fine_stage.project(expected_coarse), (12, 8), mode="bilinear")
    expected_fine = 0.9 * fine + 0.1 * fine_stage.fusion.block(torch.cat([fine, upsampled], dim=1))
    torch.testing.assert_close(adapter(features), [expected_fine, unused, expected_coarse])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    channels=st.lists(st.integers(5, 12), min_size=3, max_size=3),
    levels=st.sets(st.integers(0, 2), min_size=1),
    roles=st.sets(st.sampled_from(list(BLOCKS)), min_size=1),
)
def test_new_adapter_barely_changes_the_features_and_trains_every_parameter(channels, levels, roles):
    torch.manual_seed(0)
    adapter = BlockAdapter(channels, [2, 4, 8], levels, **{role: BLOCKS[role] for role in roles})
    features = [torch.randn(2, width, 16 >> level, 24 >> level) for level, width in enumerate(channels)]
    adapted = adapter(features)
    for before, after in zip(features, adapted, strict=True):
        assert F.cosine_similarity(before.flatten(), after.flatten(), dim=0) > 0.97
    sum(adapted[level].square().sum() for level in levels).backward()
    assert all(parameter.grad is not None for parameter in adapter.parameters())
    assert all(parameter.grad.any() for name, parameter in adapter.named_parameters() if not name.endswith("bias"))


@pytest.mark.parametrize(("plugin", "adapter_roles"), [(ContextOnlyUNet, {"fusion"}), (ForwardingUNet, set())])
def test_each_block_is_native_if_the_decoder_declares_its_slot(plugin, adapter_roles, tmp_path):
    surgzoo.register("decoder", "custom", plugin)
    model = surgzoo.create("custom_test_resnet", decoder_args=BLOCKS)
    keys = " ".join(model.state_dict())
    assert set(re.findall(r"adapter\.stages\.\d\.(context|fusion)", keys)) == adapter_roles
    assert "stages.0.context.gain" in keys
    model.save(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert set(re.findall(r"The (\w+) block runs before the decoder", card)) == adapter_roles
    assert "The context block runs inside the decoder" in card


@pytest.mark.parametrize("decoder_args", [{"context": "none"}, {"context": None, "fusion": None}])
def test_absent_blocks_leave_the_keys_unchanged(decoder_args):
    model = surgzoo.create(LINKNET, decoder_args=decoder_args)
    assert model.state_dict().keys() == surgzoo.create(LINKNET).state_dict().keys()


def test_adapter_passes_options_to_the_block():
    model = surgzoo.create(LINKNET, decoder_args={"context": {"name": "pvf", "nominal_size": "64x128"}})
    assert [stage.context.block.gain.shape for stage in model.decoder.adapter.stages[:3]] == [(2, 4), (4, 8), (8, 16)]


@pytest.mark.parametrize(
    ("name", "decoder_args"), [("deeplabv3plus", {"separable": True}), ("fcn8s", {}), ("probe", {})]
)
def test_adapter_keeps_the_head_and_the_defaults_of_the_decoder(name, decoder_args):
    with torch.device("meta"):
        plain = surgzoo.create(f"{name}_test_resnet", decoder_args=decoder_args, head="pyramid")
        model = surgzoo.create(f"{name}_test_resnet", decoder_args=decoder_args | BLOCKS, head="pyramid")
    assert repr(model.head) == repr(plain.head)
    for attribute in ("default_loss", "default_pixel_count", "loss_stride"):
        assert getattr(model.decoder, attribute) == getattr(plain.decoder, attribute)


@pytest.mark.parametrize(
    ("name", "decoder_args", "message"),
    [
        (LINKNET, {"context": "dpr"}, "'dpr' cannot be the context: it is made for fusion='dpr'"),
        (LINKNET, {"context": "pvff"}, "Unknown block 'pvff'. Did you mean 'pvf'"),
        (LINKNET, {"contxt": "pvf"}, "Did you mean 'context'"),
        (LINKNET, {"upsample": "bilinear"}, "'upsample'. Choose from: context, fusion."),
        (LINKNET, {"fusion": ["dpr"]}, "The decoder 'linknet': fusion: expected a mapping"),
        (LINKNET, {"context": {"maps": False}}, "context: expected the block's name"),
        (LINKNET, {"context": {"name": "pvf", "map": False}}, "Did you mean 'maps'"),
        ("custom_test_resnet", BLOCKS, "passes no gradient"),
    ],
)
def test_create_raises_for_an_invalid_block(name, decoder_args, message):
    surgzoo.register("decoder", "custom", DetachedDecoder)
    with pytest.raises(ConfigError, match=re.escape(message)):
        surgzoo.create(name, decoder_args=decoder_args)


def test_model_with_an_adapter_reloads_in_inference_mode_and_folds_batch_norms(tmp_path):
    model = create_trained_model(LINKNET, decoder_args=BLOCKS)
    model.save(tmp_path)
    with torch.inference_mode():
        reloaded = surgzoo.load(tmp_path)
    optimized = OptimizedModel(reloaded, "fp32")
    frames = torch.randint(256, (1, 40, 70, 3), dtype=torch.uint8)
    torch.testing.assert_close(optimized(frames), model(model.normalize(frames)))
    assert surgzoo.info(reloaded)["gflop"] > surgzoo.info(LINKNET)["gflop"]

    edit_config(tmp_path, decoder_args={"fusion": {"name": "double_conv", "mid_channels": 10**7}})
    with pytest.raises(ConfigError, match="far larger than its weights"):
        surgzoo.load(tmp_path)


@pytest.mark.slow
def test_model_with_an_adapter_trains_on_a_frozen_encoder_and_fine_tunes(frames, tmp_path):
    options = TINY_SETTINGS | {"model": LINKNET, "decoder_args": BLOCKS, "freeze_encoder": "always"}
    run = surgzoo.train(data=frames, out=tmp_path / "run", **options)
    gates = [parameter for name, parameter in surgzoo.load(run).named_parameters() if name.endswith("gate")]
    assert len(gates) == 6
    assert all((gate != 0.1).any() for gate in gates)
    assert surgzoo.explain(run, frames / "images" / "v0_000.png", out=tmp_path / "maps", classes=["background"])
    assert surgzoo.create(run, num_classes=5)(torch.randn(2, 3, 32, 32)).shape == (2, 5, 32, 32)


@pytest.mark.slow
def test_model_with_an_adapter_exports_to_onnx():
    decoder_args = {"fusion": "double_conv"}
    checks.check_onnx_export(lambda num_classes: create_small_model("fcn16s_test_resnet", decoder_args=decoder_args))
