"""`encoder_weights` in `train` and in studies."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import surgzoo
from support.builders import TINY_SETTINGS, read_all_files
from surgzoo import SurgzooError
from surgzoo.studies.grid import StudyConfig
from surgzoo.studies.plan import make_plan

SETTINGS = TINY_SETTINGS | {"pretrained": True}
FILE_NAME = "private_name.safetensors"


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """A state dict of test_resnet, saved as `FILE_NAME` in the working directory."""
    monkeypatch.chdir(tmp_path)
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, FILE_NAME)
    return state


def assert_backbone_has_weights(checkpoint, weights):
    for name, tensor in surgzoo.load(checkpoint).encoder.backbone.state_dict().items():
        assert torch.equal(tensor, weights[name]), name


@pytest.mark.slow
def test_run_starts_from_the_file_and_resumes_without_it(cli, weights, frames, tmp_path):
    flags = ["--encoder-weights", FILE_NAME, "--epochs", 1, "--set", "freeze_encoder=2", "--set", "ema=0.9"]
    cli("train", "unet_test_resnet", "--data", frames, "--out", "run", *flags)
    (tmp_path / FILE_NAME).unlink()
    run = surgzoo.train(out="run", resume=True, epochs=2)

    assert_backbone_has_weights(run / "last", weights)
    settings = run.read_settings(resume=True)
    assert settings.encoder_weights == str(tmp_path / FILE_NAME)
    assert settings.encoder_lr_scale == 0.5
    for checkpoint in ("model", "last"):
        assert not any(b"private_name" in content for content in read_all_files(run / checkpoint).values())


class PluginEncoder(nn.Module):
    """An encoder without pretrained weights of its own."""

    channels = (8, 8)
    strides = (2, 4)

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(in_channels, 8, 2, stride=2) for in_channels in (3, 8))

    def forward(self, image):
        fine = self.stages[0](image)
        return [fine, self.stages[1](fine)]


@pytest.mark.slow
def test_plugin_encoder_counts_as_pretrained(frames, tmp_path):
    surgzoo.register("encoder", "plugin", PluginEncoder)
    weights = PluginEncoder().state_dict()
    save_file(weights, tmp_path / FILE_NAME)
    settings = {"encoder_weights": tmp_path / FILE_NAME, "freeze_encoder": 1, "epochs": 1}
    run = surgzoo.train("unet_plugin", frames, out=tmp_path / "run", **settings)
    assert_backbone_has_weights(run / "last", weights)
    assert run.read_settings(resume=True).encoder_lr_scale == 0.05


@pytest.mark.slow
def test_recipe_weights_yield_to_the_overrides(weights, frames):
    surgzoo.register("recipe", "tagged", {"weights_tag": "r160_in1k", "freeze_encoder": 1})
    run = surgzoo.train(data=frames, out="first", recipe="tagged", encoder_weights=FILE_NAME, **SETTINGS)
    assert_backbone_has_weights(run / "last", weights)
    assert surgzoo.load(run).config.encoder == "test_resnet"
    assert run.read_settings(resume=True).weights_tag is None

    surgzoo.register("recipe", "with_file", {"encoder_weights": "missing.pth"})
    run = surgzoo.train(data=frames, out="second", recipe="with_file", **SETTINGS | {"pretrained": False})
    settings = run.read_settings(resume=True)
    assert (settings.encoder_weights, settings.encoder_lr_scale) == (None, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pretrained": False}, "has no effect, since pretrained is false"),
        ({"weights_tag": "r160_in1k"}, "weights_tag=r160_in1k has no effect, since encoder_weights"),
        ({"model": "runs/first"}, "has no effect, since the model is a checkpoint"),
        ({"encoder_weights": "missing.pth"}, "missing.pth"),
    ],
)
def test_train_raises_for_weights_that_it_cannot_use(settings, message, weights, frames, tmp_path):
    with pytest.raises(SurgzooError, match=message):
        surgzoo.train(data=frames, out="run", **SETTINGS | {"encoder_weights": FILE_NAME} | settings)
    assert not (tmp_path / "run").exists()


def test_study_identifies_the_weights_by_content(weights, frames, tmp_path):
    def plan_trials(file_name):
        settings = {"model": SETTINGS["model"], "encoder_weights": file_name}
        config = StudyConfig(data=str(frames), settings=settings, grid={"pretrained": [True, False]})
        return make_plan(config, tmp_path / "study").trials

    trials = plan_trials(FILE_NAME)
    assert [trial.settings.get("encoder_weights") for trial in trials] == [str(tmp_path / FILE_NAME), None]

    (tmp_path / FILE_NAME).rename("moved.safetensors")
    assert [trial.directory for trial in plan_trials("moved.safetensors")] == [trial.directory for trial in trials]
    with pytest.raises(SurgzooError, match=rf"cannot run.*{FILE_NAME}"):
        plan_trials(FILE_NAME)

    save_file(timm.create_model("test_resnet").state_dict(), FILE_NAME)
    is_reused = [new.directory == old.directory for new, old in zip(plan_trials(FILE_NAME), trials, strict=True)]
    assert is_reused == [False, True]
