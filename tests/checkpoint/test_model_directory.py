"""Saving and loading model directories."""

import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import surgzoo
from support.builders import create_trained_model, edit_config, read_all_files
from surgzoo import SurgzooError


@pytest.mark.parametrize("decoder", [pytest.param("deeppyram", marks=pytest.mark.slow), "linknet"])
def test_save_and_load_round_trip(decoder, tmp_path):
    model = create_trained_model(f"{decoder}_test_resnet", num_classes=3, head="pyramid", head_args={"kernel_size": 1})
    model.save(tmp_path)
    loaded_model = surgzoo.load(tmp_path)
    x = torch.randn(1, 3, 40, 50)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "config.json", "model.safetensors"]
    assert not loaded_model.training
    torch.testing.assert_close(loaded_model.outputs(x), model.outputs(x))


@pytest.mark.slow
def test_loading_and_augmenting_make_no_request(model_directory, python, tmp_path):
    code = f"""
        import sys
        requests = []
        def block_network(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo"):
                requests.append(arguments)
                raise OSError("no network")
        sys.addaudithook(block_network)
        import numpy, surgzoo
        from surgzoo.training.augmentation.albumentations_backend import SampleAugmenter
        from surgzoo.training.augmentation.config import AugmentationConfig
        SampleAugmenter(AugmentationConfig())
        print(surgzoo.load({str(model_directory)!r}).predict(numpy.zeros((20, 30, 3), "uint8")).shape, requests)
    """
    assert python(code, HF_HOME=str(tmp_path / "empty")).strip() == "(20, 30) []"


@pytest.mark.slow
def test_create_with_other_num_classes_resets_only_the_head(tmp_path, caplog):
    original_model = create_trained_model(num_classes=13, head="pyramid")
    original_model.save(tmp_path)
    edit_config(tmp_path, class_table={"classes": [{"name": f"organ {i}"} for i in range(13)]})
    new_model = surgzoo.create(tmp_path, num_classes=3)
    body_weights = {key: value for key, value in new_model.state_dict().items() if not key.startswith("head.")}
    assert all(torch.equal(value, original_model.state_dict()[key]) for key, value in body_weights.items())
    assert new_model(torch.randn(2, 3, 32, 32)).shape[1] == 3
    assert new_model.config.classes.names == ["background", "class_1", "class_2"]
    assert "head is reset" in caplog.text
    assert not new_model.trained


def test_create_with_a_wrapper_head_keeps_the_trained_head(model_directory):
    model = surgzoo.create(model_directory, head="pyramid").eval()
    x = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(model(x), surgzoo.load(model_directory)(x))
    assert model.trained
    assert "pyramid_1" in model.outputs(x)


def test_model_name_takes_precedence_over_a_directory(model_directory, monkeypatch):
    model_directory.rename(model_directory.with_name("unet_test_resnet"))
    monkeypatch.chdir(model_directory.parent)
    assert not surgzoo.create("unet_test_resnet").trained
    assert surgzoo.create("./unet_test_resnet").trained


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "Upgrade surgzoo"),
        ({"decoder": "absent"}, "Unknown decoder 'absent'"),
        ({"encoder": "hf-hub:org/name"}, "Unknown encoder"),
        ({"encoder": "resnet18"}, "does not fit"),
        ({"num_classes": 9}, "class_table lists 3 classes"),
        ({"size": [10**6, 10**6]}, "between 1 and 8192"),
    ],
)
def test_load_raises_for_an_invalid_config(model_directory, changes, message):
    edit_config(model_directory, **changes)
    with pytest.raises(SurgzooError, match=message):
        surgzoo.load(model_directory)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_load_names_a_truncated_file(model_directory, name):
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:200])
    with pytest.raises(SurgzooError, match=name):
        surgzoo.load(model_directory)


def test_save_does_not_overwrite_unrelated_files(tmp_path):
    (tmp_path / "README.md").write_text("user text")
    with pytest.raises(SurgzooError, match="would be overwritten"):
        create_trained_model().save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "user text"


@pytest.mark.parametrize("name", [".", "model", "last", "../link"])
def test_save_raises_for_a_run_and_its_checkpoints(run, tmp_path, name):
    run_directory = shutil.copytree(run, tmp_path / "run")
    (tmp_path / "link").symlink_to(run_directory / "last")
    expected = read_all_files(run_directory)
    with pytest.raises(SurgzooError, match="only `train` writes"):
        surgzoo.load(run).save(run_directory / name)
    assert read_all_files(run_directory) == expected
    surgzoo.load(run).save(run_directory / "tuned")


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), [("model", "."), (".", "model")])
def test_save_raises_if_one_model_would_shadow_another(tmp_path, first, second):
    model = create_trained_model()
    model.save(tmp_path / first)
    with pytest.raises(SurgzooError, match="`load` would"):
        model.save(tmp_path / second)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"name": "linknet_test_resnet"}, {"num_classes": 4}, {"head": "pyramid"}])
def test_save_raises_for_a_different_architecture(tmp_path, options):
    create_trained_model().save(tmp_path)
    expected = read_all_files(tmp_path)
    with pytest.raises(SurgzooError, match="different model"):
        create_trained_model(**options).save(tmp_path)
    assert read_all_files(tmp_path) == expected


def test_save_raises_for_a_model_from_another_run(model_directory):
    model = surgzoo.load(model_directory)
    edit_config(model_directory, provenance={"salt": "another"})
    for other in (model, create_trained_model(num_classes=3)):
        with pytest.raises(SurgzooError, match="another training"):
            other.save(model_directory)


@pytest.mark.slow
def test_save_replaces_an_earlier_save_of_the_same_model(model_directory, tmp_path):
    for model, directory in (
        (surgzoo.load(model_directory), model_directory),
        (create_trained_model(), tmp_path / "custom_loop"),
    ):
        for _ in range(2):
            model.head.classifier.bias.data += 1
            model.save(directory)
            assert torch.equal(surgzoo.load(directory).head.classifier.bias, model.head.classifier.bias)


def test_model_directory_contains_no_path_file_name_or_video_id(run, frames):
    text = "".join((run / "model" / name).read_text() for name in ("config.json", "README.md"))
    assert [name for name in (frames.name, str(run.path), "v0", "v1_", "_000") if name in text] == []


def write_format_1_directory(name, directory):
    """Write a model from a recorded config and tensor shapes. The values derive from the keys, so none are stored."""
    fixture_path = Path(__file__).parents[1] / "compatibility" / "fixtures" / f"{name}.json"
    fixture = json.loads(fixture_path.read_text())
    tensors = {}
    for key, shape in fixture["shapes"].items():
        size = int(np.prod(shape))
        values = np.sin(np.arange(size) ** 2 % 1009 + zlib.crc32(key.encode()) % 997).reshape(shape)
        is_scale = key.endswith(("running_var", "weight")) and len(shape) == 1
        fan_in = np.prod(shape[1:] or 200)
        tensors[key] = np.asarray(1 + values / 4 if is_scale else values * (2 / fan_in) ** 0.5, np.float32)
    (directory / "config.json").write_text(json.dumps(fixture["config"]))
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    return fixture


def drop_new_keys(value, old_value):
    """Return `value` without the keys, at any depth, that `old_value` lacks."""
    if isinstance(old_value, dict):
        return {key: drop_new_keys(value[key], old_item) for key, old_item in old_value.items()}
    if isinstance(old_value, list):
        return [drop_new_keys(*pair) for pair in zip(value, old_value, strict=True)]
    return value


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1-deeppyram", "1-linknet"])
def test_format_1_directory_loads_and_saves_without_loss(name, tmp_path):
    fixture = write_format_1_directory(name, tmp_path)
    model = surgzoo.load(tmp_path)
    logits = model(torch.arange(3 * 64 * 96.0).sin().view(1, 3, 64, 96))[0, :, ::21, ::31]
    torch.testing.assert_close(logits.flatten().tolist(), fixture["logits"], atol=1e-3, rtol=1e-3)
    model.save(tmp_path / "resaved")
    resaved = json.loads((tmp_path / "resaved" / "config.json").read_text())
    assert drop_new_keys(resaved, fixture["config"]) == fixture["config"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder_args": {"widths": [10**6] * 4}}, "far larger than its weights"),
        ({"decoder_args": {"widths": [10**17] * 4}}, "Cannot build a model|far larger"),
        ({"decoder_args": {"fusion": {"name": "double_conv", "mid_channels": 10**8}}}, "far larger"),
        (
            {"decoder_args": {"widths": [10**7, 1, 1, 1], "fusion": {"name": "double_conv", "mid_channels": 1}}},
            "larger",
        ),
        ({"encoder": "vit_7b_patch16_dinov3"}, "far larger"),
        ({"decoder_args": json.loads('{"a":' * 500 + "1" + "}" * 500)}, "20 levels"),
        ({"encoder": "local-dir:/etc"}, "Unknown encoder"),
        ({"encoder_args": {"pretrained": True}}, "Unknown option"),
        ({"encoder_args": {"checkpoint_path": "/etc/hostname"}}, "Unknown option"),
        ({"decoder": "os:system"}, "Unknown decoder"),
        ({"plugins": [{"kind": "decoder", "name": "x", "distribution": "x; rm -r y"}]}, "expected a package name"),
    ],
)
def test_load_rejects_a_malicious_config(model_directory, changes, message, monkeypatch):
    monkeypatch.setattr("surgzoo.model.loading.BASE_MEMORY_LIMIT", 1 << 27)  # a lower limit is reached sooner
    edit_config(model_directory, **changes)
    with pytest.raises(SurgzooError, match=message):
        surgzoo.load(model_directory)


@pytest.mark.slow
def test_load_raises_if_the_feature_maps_exceed_memory(tmp_path):
    bottleneck = {"name": "double_conv", "mid_channels": 1}
    create_trained_model(decoder_args={"widths": [20_000, 1, 1, 1], "fusion": bottleneck}).save(tmp_path)
    edit_config(tmp_path, size=[64, 64])
    assert surgzoo.load(tmp_path).trained
    edit_config(tmp_path, size=[8192, 8192])
    with pytest.raises(SurgzooError, match="more memory than this machine has"):
        surgzoo.load(tmp_path)


def test_load_rejects_a_pickle_or_a_pipe_as_weights(model_directory):
    class PicklePayload:
        def __reduce__(self):
            return os.mkdir, (str(model_directory / "executed"),)

    for name in ("model.safetensors", "pytorch_model.bin"):
        torch.save(PicklePayload(), model_directory / name)
    with pytest.raises(SurgzooError, match="corrupt"):
        surgzoo.load(model_directory)
    assert not (model_directory / "executed").exists()
    (model_directory / "model.safetensors").unlink()
    os.mkfifo(model_directory / "model.safetensors")
    with pytest.raises(SurgzooError, match="missing"):
        surgzoo.load(model_directory)
