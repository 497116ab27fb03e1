"""`train` with a `Model` instance."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, have_same_weights, write_dataset
from surgzoo import SurgzooError
from surgzoo.checkpoint.provenance import UNKNOWN_TRAINING_CAVEAT
from surgzoo.errors import ConfigError
from surgzoo.training import Run
from surgzoo.training.validation import Validator

NAME = TINY_SETTINGS["model"]
DECODER_ARGS = TINY_SETTINGS["decoder_args"]
SETTINGS = {"epochs": 1, "batch_size": 4, "device": "cpu", "precision": "fp32"}
CLASS_NAMES = ["background", "liver", "tool"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Three videos of two frames, with the mask values 0, 1 and 2 and no class names."""
    return write_dataset(tmp_path_factory.mktemp("data"), videos=3)


@pytest.fixture
def train_model(data, tmp_path):
    def train(model, run_name="run", **settings):
        return surgzoo.train(model, out=tmp_path / run_name, **SETTINGS | {"data": data} | settings)

    return train


def create_model(**options):
    torch.manual_seed(0)
    return surgzoo.create(NAME, **{"num_classes": 3, "decoder_args": DECODER_ARGS} | options)


def copy_weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def find_changed_keys(model, weights):
    return {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, weights[name])}


def interrupt_training(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("name", "is_pretrained"), [(NAME, False), ("ternausnet_test_resnet", True)])
def test_instance_trains_exactly_like_its_name(name, is_pretrained, train_model, tmp_path):
    options = {}
    if is_pretrained:
        options["encoder_weights"] = tmp_path / "encoder.safetensors"
        save_file(surgzoo.create(NAME).encoder.backbone.state_dict(), options["encoder_weights"])
    expected = train_model(name, "name", pretrained=is_pretrained, **options)
    torch.manual_seed(0)
    actual = train_model(surgzoo.create(name, num_classes=3, **options))
    assert have_same_weights(actual, expected)
    assert actual.read_settings(resume=True).encoder_lr_scale == (0.5 if is_pretrained else 1)
    assert actual.history[0]["caveats"] == ""
    for file_name in ("config.json", "README.md"):
        assert str(tmp_path) not in (actual / "model" / file_name).read_text()


def test_loaded_instance_trains_exactly_like_its_path(run, frames, train_model):
    assert have_same_weights(train_model(surgzoo.load(run), data=frames), train_model(run, "path", data=frames))


def test_instance_gets_the_best_checkpoint_and_keeps_its_attributes(train_model, monkeypatch, tmp_path):
    scores = iter([0.9, 0.1])
    compute_metrics = Validator.compute_metrics
    monkeypatch.setattr(
        Validator, "compute_metrics", lambda self: compute_metrics(self) | {"foreground_iou": next(scores)}
    )
    model = create_model(class_names=CLASS_NAMES, size=(32, 32))
    model(torch.rand(2, 3, 32, 32)).sum().backward()  # changes the BatchNorm statistics, but is not training
    image, _ = create_scene(0)
    masks = []
    run = train_model(model, epochs=2, freeze_encoder=1, callbacks=[lambda row: masks.append(model.predict(image))])

    best_model = surgzoo.load(run)
    assert not find_changed_keys(model, best_model.state_dict())
    assert find_changed_keys(model, surgzoo.load(run / "last").state_dict())
    np.testing.assert_array_equal(masks[0], best_model.predict(image))
    assert (best_model.config.size, best_model.config.classes.names) == ((32, 32), CLASS_NAMES)
    assert best_model.config.has_known_training
    assert model.get_current_config() == best_model.config
    assert all(module.training for module in model.modules())
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert not (run / "initial.pt").exists()


def test_class_order_of_the_instance_is_kept(data, train_model, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    (data / "dataset.yaml").write_text("classes: [background, Tool, Liver]")
    model = create_model(class_names=CLASS_NAMES)
    run = train_model(model, data=data)
    assert [entry.labels for entry in model.config.classes.classes] == [(0,), (2,), (1,)]
    assert "iou_liver" in surgzoo.train(out=run, resume=True, epochs=2).history[1]


def test_binary_instance_keeps_two_outputs(train_model, tmp_path):
    model = create_model(num_classes=2, class_names=["background", "tool"])
    run = train_model(model, data=write_dataset(tmp_path / "data", values=(0, 255)))
    assert surgzoo.load(run).config.num_classes == 2
    assert "iou_tool" in run.history[0]


def test_weights_from_a_custom_loop_are_kept_and_marked_as_unknown(train_model, data):
    model = create_model()
    model(torch.rand(2, 3, 32, 32)).sum().backward()
    torch.optim.Adam(model.parameters()).step()
    initial_parameters = [parameter.detach().clone() for parameter in model.parameters()]
    run = train_model(model, lr=1e-9)
    torch.testing.assert_close(list(model.parameters()), initial_parameters)
    assert run.read_settings(resume=True).encoder_lr_scale == 0.5
    assert UNKNOWN_TRAINING_CAVEAT in run.history[0]["caveats"]
    assert UNKNOWN_TRAINING_CAVEAT in surgzoo.evaluate(model, data)["caveats"]


def test_frozen_parameters_stay_frozen_and_hooks_run(train_model):
    model = create_model()
    model.encoder.requires_grad_(False)
    model.decoder.requires_grad_(False)
    initial_weights = copy_weights(model)
    gradients = []
    next(model.head.parameters()).register_hook(gradients.append)
    train_model(model)
    assert {key.partition(".")[0] for key in find_changed_keys(model, initial_weights)} == {"head"}
    assert len(gradients) == 1


@pytest.mark.parametrize("interrupted_epoch", [1, 2])
def test_interrupted_run_resumes_without_the_instance(interrupted_epoch, cli, train_model, tmp_path, monkeypatch):
    def create_frozen_model():
        model = create_model(class_names=CLASS_NAMES)
        model.encoder.backbone.layer1.requires_grad_(False)
        return model

    expected = train_model(create_frozen_model(), "expected", epochs=2)
    model = create_frozen_model()
    initial_weights = copy_weights(model)
    with monkeypatch.context() as patch:
        if interrupted_epoch == 1:
            patch.setattr(Validator, "compute_metrics", interrupt_training)
        with pytest.raises(KeyboardInterrupt):
            train_model(model, epochs=2, callbacks=[interrupt_training])
    assert not find_changed_keys(model, initial_weights)
    assert not model.trained

    run = Run(tmp_path / "run")
    cli("train", "--out", run.path, "--resume")
    assert have_same_weights(run / "last", expected / "last")
    train_model(model, epochs=2, resume=True)
    assert not find_changed_keys(model, surgzoo.load(expected).state_dict())
    with pytest.raises(ConfigError, match="expected the run's frozen parameters"):
        train_model(create_model(), epochs=2, resume=True)


def test_diverged_run_leaves_the_instance_and_the_directory_reusable(train_model, tmp_path):
    model = create_model()
    initial_weights = copy_weights(model)
    with pytest.raises(SurgzooError, match="NaN"):
        train_model(model, lr=1e30, batch_size=1)
    assert not find_changed_keys(model, initial_weights)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_instance_trains_on_two_devices(train_model):
    model = create_model()
    model.encoder.requires_grad_(False)
    initial_weights = copy_weights(model)
    with model.head.register_forward_hook(lambda *arguments: None), pytest.raises(ConfigError, match="has hooks"):
        train_model(model, devices=2)
    run = train_model(model, devices=2)
    assert {key.partition(".")[0] for key in find_changed_keys(model, initial_weights)} == {"decoder", "head"}
    assert not find_changed_keys(model, surgzoo.load(run).state_dict())


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda model: setattr(model.encoder.backbone, "act1", nn.GELU()), "act1: ReLU.*got .*act1: GELU"),
        (lambda model: model.register_buffer("extra", torch.zeros(1)), "got extra of shape"),
        (lambda model: model.head.register_forward_hook(lambda _, __, logits: 2 * logits), "changes its outputs"),
        (lambda model: model.half(), "expected float32 weights, got torch.float16"),
        (lambda model: model.requires_grad_(False), "expected trainable parameters"),
    ],
)
def test_modified_instance_fails_before_training(modify, message, train_model, tmp_path):
    model = create_model()
    modify(model)
    with pytest.raises(ConfigError, match=message):
        train_model(model)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({}, {"pretrained": True}, "which has pretrained=False"),
        ({}, {"weights_tag": "r160_in1k"}, "weights_tag='r160_in1k' conflicts"),
        ({}, {"encoder_weights": "ssl.pth"}, "which has its own weights"),
        ({}, {"decoder_args": {"fusion": "dpr"}}, "decoder_args=.* conflicts"),
        ({}, {"recipe": "superlabel"}, "head='superlabel' conflicts"),
        ({"size": (32, 32)}, {"size": "64x64"}, r"which has size=\(32, 32\)"),
        ({"num_classes": 1}, {}, r"class_names=\['background', 'class_1', 'class_2'\]"),
        ({"num_classes": 4, "class_names": [*CLASS_NAMES, "fat"]}, {}, r"has the classes \(background, liver"),
    ],
)
def test_conflicting_setting_is_an_error(options, settings, message, train_model):
    with pytest.raises(ConfigError, match=message):
        train_model(create_model(**options), **settings)


def test_hook_that_changes_only_the_features_is_detected(train_model):
    model = surgzoo.create("fcn32s_test_resnet", num_classes=3)  # its initial logits are almost constant
    model.encoder.register_forward_hook(lambda _, __, features: [1.5 * feature for feature in features])
    with pytest.raises(ConfigError, match="changes its outputs"):
        train_model(model)


def test_other_module_is_an_error(train_model):
    with pytest.raises(ConfigError, match="got Sequential"):
        train_model(nn.Sequential(create_model()))
