"""The surgical foundation encoders, on generated weights in the layouts of their authors' files."""

import argparse
import io
import re

import numpy as np
import pytest
import timm
import torch
import torchvision
from timm.models.metaformer import Attention, SepConv
from torch import nn

import surgzoo
from support.fake_hub import Repo
from surgzoo import SurgzooError
from surgzoo_plugins import encoders

SURGENET_REPO = "TimJaspersTue/SurgeNetModels"
DINO_REPO = "rlpddejong/SurgeNetXL_DINOv1-v3"


class ReluSepConv(SepConv):
    def __init__(self, dim, **options):
        super().__init__(dim, act1_layer=nn.ReLU)


def randomize_parameters(model):
    """Change every parameter, so that a tensor that is not loaded changes the features."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    return model.eval()


def publish_checkpoint(hub, repo_id, file_name, content):
    stream = io.BytesIO()
    torch.save(content, stream)
    hub.repos.setdefault(repo_id, Repo()).commit({file_name: stream.getvalue()})


def rename_keys(tensors, substitutions):
    for pattern, replacement in substitutions.items():
        tensors = {re.sub(pattern, replacement, key): tensor for key, tensor in tensors.items()}
    return tensors


def create_constant_weights(create_model):
    """Return the state dict of a large model, with one stored value per tensor."""
    with torch.device("meta"):
        state_dict = create_model().state_dict()
    return {key: torch.rand(()).expand(tensor.shape) for key, tensor in state_dict.items()}


def create_meta_model(name):
    with torch.device("meta"), pytest.warns(UserWarning, match="meta parameter"):
        return surgzoo.create(name, pretrained=True)


def assert_same_features(model, image, expected):
    with torch.no_grad():
        torch.testing.assert_close(model.eval().encoder.backbone(image)[-1], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in surgzoo.list_plugins("encoder", "surgzoo") if "." in name])
def test_encoder_is_registered_with_its_terms(name):
    assert surgzoo.check_plugin(name) == {f"encoder-{name}-registration": None}
    plugin = surgzoo.registry.load("encoder", name)
    assert plugin.license == ("cc-by-nc-sa-4.0" if "surgenet" in name else "apache-2.0")
    assert "generated weights only" in plugin.note


@pytest.mark.slow
def test_surgenet_caformer_uses_relu(hub, tmp_path):
    reference = timm.models.MetaFormer(
        depths=[3, 3, 9, 3],
        dims=[64, 128, 320, 512],
        token_mixers=[ReluSepConv] * 2 + [Attention] * 2,
        norm_layers=[timm.models.metaformer.LayerNorm2dNoBias] * 2 + [timm.models.metaformer.LayerNormNoBias] * 2,
        mlp_act=nn.ReLU,
        num_classes=0,
    )
    substitutions = {
        r"^stem\.conv": "downsample_layers.0.conv",
        r"^stem\.norm": "downsample_layers.0.post_norm",
        r"^stages\.(\d)\.downsample\.norm": r"downsample_layers.\1.pre_norm",
        r"^stages\.(\d)\.downsample": r"downsample_layers.\1",
        r"\.blocks": "",
        r"^head\.norm": "norm",
    }
    tensors = rename_keys(randomize_parameters(reference).state_dict(), substitutions)
    # The authors' pointwise layers are linear layers.
    tensors = {key: tensor.squeeze() if tensor.shape[2:] == (1, 1) else tensor for key, tensor in tensors.items()}
    tensors["head.mlp.0.weight"] = torch.ones(8, 512)
    publish_checkpoint(hub, SURGENET_REPO, "SurgeNetXL_checkpoint_epoch0050_teacher.pth", tensors)

    model = surgzoo.create("unet_caformer_s18.surgenet_xl", pretrained=True)
    image = torch.randn(1, 3, 64, 64)
    expected = reference.forward_features(image)
    assert_same_features(model, image, expected)
    model.save(tmp_path)
    assert_same_features(surgzoo.load(tmp_path), image, expected)
    card = (tmp_path / "README.md").read_text()
    assert "license: cc-by-nc-sa-4.0\n" in card
    assert "state no input normalization" in card
    assert "generated weights only" in card

    address = encoders.SURGENET_XL_CAFORMER.address
    with pytest.raises(SurgzooError, match="48 tensors missing"):
        surgzoo.create("unet_caformer_s18", encoder_weights=address)


@pytest.mark.slow
def test_surgenet_convnextv2(hub):
    reference = randomize_parameters(timm.create_model("convnextv2_tiny"))
    substitutions = {
        r"^stem": "downsample_layers.0",
        r"^stages\.(\d)\.downsample": r"downsample_layers.\1",
        r"\.blocks": "",
        "conv_dw": "dwconv",
        r"mlp\.fc": "pwconv",
        r"mlp\.grn\.weight": "grn.gamma",
        r"mlp\.grn\.bias": "grn.beta",
        r"^head\.norm": "norm",
        r"^head\.fc": "head",
    }
    tensors = rename_keys(reference.state_dict(), substitutions)
    tensors = {key: tensor.view(1, 1, 1, -1) if ".grn." in key else tensor for key, tensor in tensors.items()}
    publish_checkpoint(hub, SURGENET_REPO, "SurgeNet_ConvNextv2_checkpoint_epoch0050_teacher.pth", tensors)

    model = surgzoo.create("linknet_convnextv2_tiny.surgenet", pretrained=True)
    image = torch.randn(1, 3, 64, 64)
    assert_same_features(model, image, reference.forward_features(image))


@pytest.mark.slow
@pytest.mark.parametrize("register_count", [0, 4])
def test_surgenet_dinov2_follows_the_file_and_reloads_offline(hub, tmp_path, register_count):
    reference = randomize_parameters(timm.create_model("vit_small_patch14_dinov2", img_size=336, init_values=0.1))
    registers = torch.randn(1, register_count, 384)
    tensors = reference.state_dict() | {"mask_token": torch.ones(1, 384), "ibot_head.weight": torch.ones(1)}
    if register_count:  # as the training code saves a network whose blocks are grouped into chunks
        tensors = rename_keys(tensors, {r"^blocks\.": "blocks.0."}) | {"register_tokens": registers}
    publish_checkpoint(hub, DINO_REPO, "DINOv2_ViTs14_size336_SurgeNetXL.pth", {"teacher": tensors})

    # DINOv2 adds the position embedding to the class and patch tokens, and then inserts the registers between them.
    image = torch.randn(1, 3, 336, 336)
    with torch.no_grad():
        tokens = torch.cat([reference.cls_token, reference.patch_embed(image)], 1) + reference.pos_embed
        tokens = reference.blocks(torch.cat([tokens[:, :1], registers, tokens[:, 1:]], 1))
    expected = tokens[:, 1 + register_count :].mT.unflatten(2, (24, 24))

    surgzoo.create("dpt_vit_small_patch14_dinov2.surgenet_xl", pretrained=True).save(tmp_path)
    hub.requests.clear()
    model = surgzoo.load(tmp_path)
    assert hub.requests == []
    assert_same_features(model, image, expected)
    assert model(torch.randn(1, 3, 45, 77)).shape == (1, 1, 45, 77)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "width"), [("base", 768), ("large", 1024)])
def test_larger_surgenet_dinov2_files_fit(hub, size, width):
    tensors = create_constant_weights(lambda: timm.create_model(f"vit_{size}_patch14_dinov2", img_size=336))
    tensors["register_tokens"] = torch.ones(1, 4, width)
    publish_checkpoint(hub, DINO_REPO, f"DINOv2_ViT{size[0]}14_size336_SurgeNetXL.pth", tensors)
    model = create_meta_model(f"unet_vit_{size}_patch14_dinov2.surgenet_xl")
    assert model.encoder.backbone.model.reg_token.shape == (1, 4, width)


def test_lemonfm_conversion_matches_torchvision(tmp_path):
    stages = [(32, 64, 1), (64, 96, 1), (96, 128, 1), (128, None, 1)]
    block_settings = [torchvision.models.convnext.CNBlockConfig(*stage) for stage in stages]
    reference = randomize_parameters(torchvision.models.ConvNeXt(block_settings, layer_scale=0.5))
    torch.save(reference.state_dict(), tmp_path / "lemonfm.pth")
    plugin = surgzoo.model.PretrainedEncoder(
        address=encoders.LEMONFM.address,
        convert=encoders.LEMONFM.convert,
        timm_args={"act_layer": "gelu", "norm_eps": 1e-6},
    )
    surgzoo.register("encoder", "test_convnext2.lemonfm", plugin)

    model = surgzoo.create("unet_test_convnext2.lemonfm", encoder_weights=tmp_path / "lemonfm.pth")
    image = torch.randn(1, 3, 64, 64)
    assert_same_features(model, image, reference.features(image))


@pytest.mark.slow
def test_lemonfm_training_checkpoint_fits(hub):
    tensors = rename_keys(create_constant_weights(torchvision.models.convnext_large), {"^": "backbone."})
    content = {
        "student": {"module.backbone.other": torch.ones(1)},
        "teacher": tensors | {"head.mlp.0.weight": torch.ones(1)},
        "optimizer": {"param_groups": [{"lr": np.float64(1e-4)}]},
        "args": argparse.Namespace(arch="convnext_large"),
    }
    publish_checkpoint(hub, "visurg/LemonFM", "lemonfm.pth", content)
    assert create_meta_model("unet_convnext_large.lemonfm").encoder.pretrained


@pytest.mark.slow
def test_endovit_drops_the_mae_decoder_and_sets_its_normalization(hub):
    tensors = create_constant_weights(lambda: timm.create_model("vit_base_patch16_224", num_classes=0))
    decoder_keys = ("mask_token", "decoder_pos_embed", "decoder_embed.weight", "decoder_blocks.0.norm1.weight")
    content = {"model": tensors | dict.fromkeys(decoder_keys, torch.ones(512)), "args": argparse.Namespace()}
    publish_checkpoint(hub, "egeozsoy/EndoViT", "pytorch_model.bin", content)

    model = surgzoo.create("segformer_vit_base_patch16_224.endovit", pretrained=True)
    for key, tensor in model.encoder.backbone.model.state_dict().items():
        assert torch.equal(tensor, tensors[key]), key
    assert (model.config.mean, model.config.std) == ((0.3464, 0.2280, 0.2228), (0.2520, 0.2128, 0.2093))
