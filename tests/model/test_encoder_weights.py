"""`create(..., encoder_weights=...)`, and the encoders that plugins register by name."""

import argparse
import hashlib
import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import resample_abs_pos_embed

import surgzoo
from support.builders import create_trained_model
from support.fake_hub import Repo, make_error_response
from surgzoo import SurgzooError
from surgzoo.model import PretrainedEncoder
from surgzoo.model.names import apply_weights_tag, explain_unused_tag

MODEL_NAME = "unet_test_resnet"


def create_state_dict(architecture="test_resnet", **options):
    """Return a timm classifier's state dict, in which no tensor has its initial values."""
    state_dict = timm.create_model(architecture, **options).state_dict()
    return {
        key: tensor + 0.05 * torch.rand_like(tensor) if tensor.is_floating_point() else tensor
        for key, tensor in state_dict.items()
    }


def add_prefix(prefix, tensors):
    return {prefix + key: tensor for key, tensor in tensors.items()}


def assert_resnet_loaded(model, tensors):
    for key, tensor in model.encoder.backbone.state_dict().items():
        assert torch.equal(tensor, tensors[key]), key


def publish_files(hub, files):
    return hub.repos.setdefault("lab/ssl", Repo()).commit(files)


@pytest.fixture(scope="module")
def tensors():
    return create_state_dict()


@pytest.fixture
def write_checkpoint(tmp_path):
    def write_file(content):
        path = tmp_path / "private_name.pth"
        torch.save(content, path)
        return path

    return write_file


@pytest.mark.parametrize(
    "architecture",
    [
        "test_resnet",
        "test_convnext",  # the feature extractor flattens the stages
        "test_efficientnet",  # it is a separate class
        "test_vit",  # it wraps the model
        pytest.param("hrnet_w18_small", marks=pytest.mark.slow),
        pytest.param("swin_tiny_patch4_window7_224", marks=pytest.mark.slow),
    ],
)
def test_features_match_timm(architecture, write_checkpoint):
    state_dict = create_state_dict(architecture, num_classes=7)
    backbone = surgzoo.create(f"unet_{architecture}", encoder_weights=write_checkpoint(state_dict)).encoder.backbone
    reference = timm.create_model(
        architecture,
        pretrained=True,
        pretrained_cfg_overlay={"state_dict": state_dict},
        features_only=True,
        out_indices=backbone.feature_info.out_indices,
    )
    image = torch.randn(1, *reference.pretrained_cfg["input_size"])
    torch.testing.assert_close(backbone.eval()(image), reference.eval()(image))


@pytest.mark.slow
def test_fully_convolutional_vgg_gets_fc6_and_fc7(write_checkpoint):
    with torch.device("meta"):
        shapes = {key: tensor.shape for key, tensor in timm.create_model("vgg11").state_dict().items()}
    state_dict = {key: torch.rand(()).expand(shape) for key, shape in shapes.items()}
    backbone = surgzoo.create("fcn32s_vgg11", encoder_weights=write_checkpoint(state_dict)).encoder.backbone
    assert torch.equal(backbone.features.features_0.weight, state_dict["features.0.weight"])
    assert torch.equal(backbone.layers[0].bias, state_dict["pre_logits.fc1.bias"])
    assert torch.equal(backbone.layers[3].bias, state_dict["pre_logits.fc2.bias"])


def test_torchvision_resnet_loads_into_a_decoder_that_prunes_stages(write_checkpoint):
    state_dict = torchvision.models.resnet18().state_dict()
    model = surgzoo.create("pspnet_resnet18", encoder_weights=write_checkpoint(state_dict))
    assert not hasattr(model.encoder.backbone, "layer4")
    assert_resnet_loaded(model, state_dict)


@given(
    containers=st.lists(st.sampled_from(["state_dict", "model", "teacher", "model_ema"]), max_size=2),
    wrappers=st.lists(st.sampled_from(["module.", "_orig_mod.", "backbone.", "encoder.", "model."]), max_size=3),
)
def test_containers_and_prefixes_are_unwrapped(tensors, tmp_path_factory, containers, wrappers):
    content = tensors
    for wrapper in wrappers:
        content = add_prefix(wrapper, content) | {"dino_head.weight": torch.ones(2)}
    for container in containers:
        content = {container: content, "epoch": 3, "optimizer": {"step": torch.ones(1)}}
    path = tmp_path_factory.getbasetemp() / "wrapped.pth"
    torch.save(content, path)
    assert_resnet_loaded(surgzoo.create(MODEL_NAME, encoder_weights=path), tensors)


@pytest.mark.parametrize(("other", "preferred"), [("student", "teacher"), ("state_dict", "state_dict_ema")])
def test_teacher_and_ema_containers_are_preferred(tensors, write_checkpoint, other, preferred):
    path = write_checkpoint({other: create_state_dict(), preferred: tensors})
    assert_resnet_loaded(surgzoo.create(MODEL_NAME, encoder_weights=path), tensors)


def test_teacher_prefix_is_preferred(tensors, write_checkpoint):
    content = add_prefix("student.backbone.", create_state_dict()) | add_prefix("teacher.backbone.", tensors)
    assert_resnet_loaded(surgzoo.create(MODEL_NAME, encoder_weights=write_checkpoint(content)), tensors)


def test_training_state_beside_the_weights_is_accepted(tensors, write_checkpoint):
    content = {"model": tensors, "args": argparse.Namespace(lr=0.1), "optimizer": {"lr": np.float64(0.1)}}
    path = write_checkpoint(content)
    assert_resnet_loaded(surgzoo.create(MODEL_NAME, encoder_weights=path), tensors)


@pytest.mark.parametrize("name", ["unet_test_convnext", "unet_test_vit", "unet_convstack"])
def test_encoder_of_a_surgzoo_model_file_is_loaded(name, tmp_path):
    original = surgzoo.create(name)
    original.save(tmp_path)
    model = surgzoo.create(name, encoder_weights=tmp_path / "model.safetensors")
    assert model.encoder.pretrained
    torch.testing.assert_close(model.encoder.backbone.state_dict(), original.encoder.backbone.state_dict())


def test_position_embedding_is_resampled(write_checkpoint):
    state_dict = create_state_dict("test_vit", img_size=64)
    vit = surgzoo.create("unet_test_vit", encoder_weights=write_checkpoint(state_dict)).encoder.backbone.model
    expected = resample_abs_pos_embed(state_dict["pos_embed"], list(vit.patch_embed.grid_size))
    torch.testing.assert_close(vit.pos_embed.data, expected)


def test_missing_tensor_is_named(tensors, write_checkpoint):
    path = write_checkpoint({key: tensor for key, tensor in tensors.items() if key != "layer2.0.bn1.running_var"})
    with pytest.raises(SurgzooError, match=r"1 tensor missing \(layer2\.0\.bn1\.running_var\)"):
        surgzoo.create(MODEL_NAME, encoder_weights=path)


@pytest.mark.parametrize(
    ("extra_key", "message"),
    [
        ("backbone.layer1.7.conv1.weight", r"1 tensor unexpected \(layer1\.7\.conv1\.weight\)"),
        ("adapter.weight", r"1 tensor unexpected \(adapter\.weight\)"),
        ("backbone.bn1.weight", r"1 tensor of another shape \(bn1\.weight is \[3\], not \[32\]\)"),
    ],
)
def test_leftover_or_misshapen_tensor_is_named(tensors, write_checkpoint, extra_key, message):
    path = write_checkpoint(add_prefix("backbone.", tensors) | {extra_key: torch.ones(3)})
    with pytest.raises(SurgzooError, match=message):
        surgzoo.create(MODEL_NAME, encoder_weights=path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"embeddings.patch_embeddings.projection.weight": torch.ones(1)}, "transformers library"),
        ({"register_tokens": torch.ones(1, 4, 64)}, "has register tokens"),
        ({"weights": {"a": torch.ones(1)}}, r"no state dict under a known key \(its keys: \['weights'\]"),
        ([torch.ones(1)], "expected a state dict, got list"),
    ],
)
def test_unsupported_layout_is_explained(write_checkpoint, content, message):
    with pytest.raises(SurgzooError, match=message):
        surgzoo.create("unet_test_vit", encoder_weights=write_checkpoint(content))


def test_pickled_code_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    (tmp_path / "pickled.pth").write_bytes(pickle.dumps({"model": Payload()}, protocol=2))
    with pytest.raises(SurgzooError, match="could run code"):
        surgzoo.create(MODEL_NAME, encoder_weights=tmp_path / "pickled.pth")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder_weights": "absent.pth"}, "absent.pth does not exist"),
        ({"encoder_weights": ""}, "expected a file path or a Hub address"),
        ({"encoder_weights": True}, "expected a file path or a Hub address"),
        ({"encoder_weights": "hf-hub:lab"}, "Invalid Hub address"),
        ({"encoder_weights": "hf-hub:lab/ssl/../file.pth"}, "Invalid Hub address"),
        ({"encoder_weights": "ssl.pth", "pretrained": True}, "Pass only one"),
        ({"encoder_weights": "ssl.pth", "pretrained": "encoder"}, "Pass only one"),
    ],
)
def test_invalid_arguments_raise(hub, options, message):
    with pytest.raises(SurgzooError, match=message):
        surgzoo.create(MODEL_NAME, **options)
    assert hub.requests == []


def test_saved_model_rejects_encoder_weights(tensors, write_checkpoint, tmp_path):
    surgzoo.create(MODEL_NAME).save(tmp_path / "model")
    with pytest.raises(SurgzooError, match="does not apply to the saved model"):
        surgzoo.create(tmp_path / "model", encoder_weights=write_checkpoint(tensors))


def test_saved_model_records_the_checksum_and_needs_no_file(tensors, write_checkpoint, tmp_path, caplog):
    path = write_checkpoint(tensors)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    create_trained_model(MODEL_NAME, encoder_weights=path).save(tmp_path / "model")
    path.unlink()

    assert "does not state the input normalization" in caplog.text
    assert_resnet_loaded(surgzoo.load(tmp_path / "model"), tensors)
    for file_name in ("config.json", "README.md"):
        text = (tmp_path / "model" / file_name).read_text()
        assert sha256 in text
        assert "does not state the input normalization" in text
        assert path.stem not in text
        assert tmp_path.name not in text


@pytest.mark.parametrize(
    "changes",
    [
        {"encoder_args": {"weights": "hf-hub:lab/ssl"}},
        {"encoder_args": {"pretrained": True}},
        {"encoder_args": {"variant": "hf-hub:lab/ssl"}},
        {"encoder_variant": "hf-hub:lab/ssl"},
    ],
)
def test_untrusted_config_cannot_cause_a_download(hub, tmp_path, changes):
    surgzoo.register("encoder", "test_resnet.lab", PretrainedEncoder(address="hf-hub:lab/ssl"))
    surgzoo.create("unet_test_resnet.lab").save(tmp_path)
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | changes))
    with pytest.raises(SurgzooError, match=next(iter(changes))):
        surgzoo.load(tmp_path)
    assert hub.requests == []


def test_hub_file_is_recorded_with_its_commit(hub, tensors, write_checkpoint, tmp_path):
    commit = publish_files(hub, {"runs/last.pth": write_checkpoint(tensors).read_bytes()})
    hub.repos["lab/ssl"].refs["v1"] = commit
    publish_files(hub, {"runs/last.pth": b"a later commit"})

    model = surgzoo.create(MODEL_NAME, encoder_weights="hf-hub:lab/ssl/runs/last.pth@v1")
    assert_resnet_loaded(model, tensors)
    assert [source.name for source in model.config.sources] == [f"hf-hub:lab/ssl/runs/last.pth@{commit}"]
    model.save(tmp_path / "model")
    assert "base_model: lab/ssl" in (tmp_path / "model" / "README.md").read_text()


def test_timm_repository_sets_the_normalization_and_license(hub, tensors):
    # The license in timm's config.json can be out of date, as DINOv2's is.
    metadata = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6], "license": "cc-by-nc-4.0"}
    config = json.dumps({"pretrained_cfg": metadata}).encode()
    publish_files(hub, {"model.safetensors": safetensors.torch.save(tensors), "config.json": config})
    publish_files(hub, {"README.md": b"---\nlicense: mit\n---\n# Weights"})

    model = surgzoo.create(MODEL_NAME, encoder_weights="hf-hub:lab/ssl")
    assert_resnet_loaded(model, tensors)
    assert (model.config.mean, model.config.std) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    assert [(source.license, source.note) for source in model.config.sources] == [("mit", None)]
    overridden = surgzoo.create(MODEL_NAME, encoder_weights="hf-hub:lab/ssl", encoder_args={"mean": [0, 0, 0]})
    assert (overridden.config.mean, overridden.config.std) == ((0, 0, 0), (0.4, 0.5, 0.6))


def test_cached_repository_loads_offline(hub, tensors, write_checkpoint, monkeypatch):
    commit = publish_files(hub, {"pytorch_model.bin": write_checkpoint(tensors).read_bytes()})
    # The Hub names the commit also for a missing file, which lets the client cache that it is missing.
    headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
    hub.responses[r"HEAD .*/(model\.safetensors|config\.json)"] = make_error_response(404, "Not found", headers)
    expected = surgzoo.create(MODEL_NAME, encoder_weights="hf-hub:lab/ssl").config.sources
    assert expected[0].name == f"hf-hub:lab/ssl/pytorch_model.bin@{commit}"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert surgzoo.create(MODEL_NAME, encoder_weights="hf-hub:lab/ssl").config.sources == expected


def test_repository_without_a_default_file_asks_for_its_name(hub):
    publish_files(hub, {"ssl.pth": b"weights"})
    with pytest.raises(SurgzooError, match=r"has no model\.safetensors or pytorch_model\.bin.*hf-hub:lab/ssl/FILE"):
        surgzoo.create(MODEL_NAME, encoder_weights="hf-hub:lab/ssl")


def test_third_party_encoder_is_used_like_a_timm_tag(hub, tensors, install, cli, tmp_path):
    source = """
        from surgzoo.model import PretrainedEncoder
        WEIGHTS = PretrainedEncoder(address="hf-hub:lab/ssl", license="cc-by-nc-4.0", credit="Lab", mean=(0, 0, 0))
    """
    install("lab_encoders", source, {"encoders": {"test_resnet.lab": "WEIGHTS"}})
    publish_files(hub, {"model.safetensors": safetensors.torch.save(tensors)})

    assert "unet_test_resnet.lab" in cli("list", "models", "unet_test_resnet*")
    assert "hf-hub:lab/ssl, license cc-by-nc-4.0" in cli("info", "unet_test_resnet.lab")
    assert "Did you mean 'test_resnet.lab'" in cli("info", "unet_test_resnet.lob", fails=True)
    assert apply_weights_tag(MODEL_NAME, "lab") == "unet_test_resnet.lab"
    assert explain_unused_tag(MODEL_NAME, "lab") is None
    assert surgzoo.check_plugin("lab_encoders") == {"encoder-test_resnet.lab-registration": None}
    assert hub.requests == []

    model = surgzoo.create("pspnet_test_resnet.lab", pretrained=True)
    assert_resnet_loaded(model, tensors)
    assert model.encoder.strides == surgzoo.create("pspnet_test_resnet").encoder.strides
    assert model.config.mean == (0, 0, 0)
    model.save(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "license: cc-by-nc-4.0\n" in card
    assert "By Lab." in card


def test_failed_download_of_a_registered_encoder_suggests_a_local_copy(hub):
    surgzoo.register("encoder", "test_resnet.lab", PretrainedEncoder(address="hf-hub:lab/absent"))
    with pytest.raises(SurgzooError, match=r"does not exist.*pass it as `encoder_weights=`"):
        surgzoo.create("unet_test_resnet.lab", pretrained=True)


@pytest.mark.parametrize(
    ("name", "plugin", "message"),
    [
        ("test_resnet.lab", torch.nn.Identity, "must be a PretrainedEncoder"),
        ("labnet.lab", PretrainedEncoder(address="hf-hub:lab/ssl"), "with a timm architecture"),
        ("labnet", PretrainedEncoder(address="hf-hub:lab/ssl"), "<architecture>.<tag>"),
    ],
)
def test_invalid_registration_is_explained(name, plugin, message):
    surgzoo.register("encoder", name, plugin)
    with pytest.raises(SurgzooError, match=message):
        surgzoo.create(f"unet_{name}")
