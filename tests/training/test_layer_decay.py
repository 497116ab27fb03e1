"""Layer-wise learning rate decay."""

import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay
from torch import nn

import surgzoo
from surgzoo.training.layer_decay import compute_layer_scales
from surgzoo.training.optimizers import Optimization
from surgzoo.training.settings import resolve_settings


def get_named_scales(backbone):
    scales = compute_layer_scales(backbone, 0.5)
    return {name: scales[parameter] for name, parameter in backbone.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize(
    "architecture",
    ["test_resnet", "test_convnext", "test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224", "caformer_s18"],
)
def test_scales_match_timm_through_features_only(architecture):
    with torch.device("meta"):
        classifier = timm.create_model(architecture)
        backbone = timm.create_model(architecture, features_only=True)
    groups = param_groups_layer_decay(classifier, layer_decay=0.5)
    timm_scales = {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
    actual = list(get_named_scales(backbone).values())
    # The backbone has the classifier's parameters up to its last feature map.
    expected = [timm_scales[parameter] for parameter in classifier.parameters()][: len(actual)]
    assert len(set(actual)) > 2
    assert actual == [scale / max(expected) for scale in expected]


def test_last_trainable_layer_has_the_full_learning_rate():
    backbone = timm.create_model("test_resnet", features_only=True)
    backbone.layer4.requires_grad_(False)
    scales = get_named_scales(backbone)
    assert scales["layer3.0.conv1.weight"] == 1
    assert scales["conv1.0.weight"] == 0.5**3


def test_plugin_that_wraps_a_timm_model_has_its_layers():
    trunk = timm.create_model("test_convnext", features_only=True)
    wrapper = nn.ModuleDict({"trunk": trunk, "projection": nn.Conv2d(8, 8, 1, bias=False)})
    expected = {f"trunk.{name}": scale for name, scale in get_named_scales(trunk).items()}
    assert get_named_scales(wrapper) == expected | {"projection.weight": 1}


def test_plugin_layers_are_the_elements_of_its_outermost_containers():
    stages = nn.ModuleList(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)) for _ in range(2))
    scales = get_named_scales(nn.ModuleDict({"stem": nn.Conv2d(3, 8, 1), "stages": stages}))
    assert list(scales.values()) == [0.25] * 2 + [0.5] * 4 + [1] * 4


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "adam", "sgd"])
def test_step_size_decays_toward_the_input(optimizer):
    def compute_step_sizes(layer_decay):
        torch.manual_seed(0)
        model = surgzoo.create("unet_test_resnet").double()
        overrides = {"optimizer": optimizer, "layer_decay": layer_decay, "encoder_lr_scale": 0.5}
        settings = resolve_settings(None, overrides | {"model": "unet_test_resnet", "precision": "fp32"})
        parameters = dict(model.named_parameters())
        initial_values = {name: parameter.detach().clone() for name, parameter in parameters.items()}
        for parameter in parameters.values():
            parameter.grad = torch.randn_like(parameter)
        Optimization(model, settings, torch.device("cpu"), steps_per_epoch=1).step(0)
        return {name: (parameter - initial_values[name]).norm().item() for name, parameter in parameters.items()}

    uniform = compute_step_sizes(None)
    expected_ratios = {"layer4": 1, "layer3": 0.5, "layer2": 0.25, "layer1": 0.125, "conv1": 0.0625, "bn1": 0.0625}
    for name, step_size in compute_step_sizes(0.5).items():
        expected_ratio = expected_ratios[name.split(".")[2]] if name.startswith("encoder.") else 1
        assert step_size / uniform[name] == pytest.approx(expected_ratio, rel=1e-4), name
