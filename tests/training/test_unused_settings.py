"""An argument of `train`, `evaluate` or the CLI that would have no effect is an error."""

import pytest
import yaml

import surgzoo
from support.builders import TINY_SETTINGS
from surgzoo import SurgzooError
from surgzoo.studies.grid import StudyConfig
from surgzoo.studies.plan import make_plan


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights_tag": "a1_in1k"}, "a1_in1k has no effect, since test_resnet has no such weights"),
        ({"model": "unet_resnet18.a1_in1k", "weights_tag": "tv_in1k"}, "names the weights 'a1_in1k'"),
        ({"model": "unet_convstack", "weights_tag": "tv_in1k"}, "its tags: none"),
        ({"decay": 0.5}, "schedule is cosine"),
        ({"layer_decay": 0.8, "encoder_lr_scale": 0}, "layer_decay=0.8 has no effect, since encoder_lr_scale is 0"),
        ({"layer_decay": 0.8, "freeze_encoder": 1}, "freezes the encoder in every epoch"),
        ({"repeat_threshold": 0.5}, "no class is rare enough"),
        ({"augment_with": "torch", "workers": 2}, "uses no worker processes"),
        ({"fold": 0, "folds": 2, "val_fraction": 0.5}, "no effect, since the split is by video, fold 0"),
    ],
)
def test_train_raises_for_an_unused_setting(settings, message, frames, tmp_path):
    with pytest.raises(SurgzooError, match=message):
        surgzoo.train(data=frames, out=tmp_path / "run", **TINY_SETTINGS | settings)


def test_study_raises_only_for_a_setting_that_no_trial_uses(frames, tmp_path):
    def list_trial_decays(schedules):
        settings = {"model": TINY_SETTINGS["model"], "decay": 0.5}
        config = StudyConfig(data=str(frames), settings=settings, grid={"schedule": schedules})
        return [trial.settings.get("decay") for trial in make_plan(config, tmp_path).trials]

    assert list_trial_decays(["cosine", "step"]) == [None, 0.5]
    with pytest.raises(SurgzooError, match=r"In every run of the study, decay=0\.5 has no effect"):
        list_trial_decays(["cosine", "constant"])


def test_fine_tuning_raises_for_a_weights_tag(run, frames, tmp_path):
    with pytest.raises(SurgzooError, match="the model is a checkpoint"):
        surgzoo.train(run, frames, out=tmp_path / "run", weights_tag="tv_in1k")


@pytest.mark.slow
def test_recipe_weights_tag_is_not_recorded_for_an_encoder_without_it(frames, tmp_path):
    run = surgzoo.train(data=frames, out=tmp_path / "run", recipe="deeppyram", size=(32, 32), **TINY_SETTINGS)
    assert yaml.safe_load((run / "settings.yaml").read_text())["weights_tag"] is None
    assert surgzoo.load(run).config.training.settings["weights_tag"] is None


@pytest.mark.slow
def test_resume_applies_or_rejects_an_explicit_none(frames, tmp_path):
    run = surgzoo.train(data=frames, out=tmp_path / "run", patience=3, **TINY_SETTINGS)
    surgzoo.train(out=run, resume=True, patience=None)
    assert run.read_settings(resume=True).patience is None
    with pytest.raises(SurgzooError, match="Cannot resume with augment"):
        surgzoo.train(out=run, resume=True, augment=None)


def test_evaluate_raises_for_an_unused_option(run, frames):
    with pytest.raises(SurgzooError, match=r"mask.values"):
        surgzoo.evaluate(run, frames, mask_values="ids")
    with pytest.raises(SurgzooError, match=r"device.* has no effect"):
        surgzoo.evaluate(frames / "masks", frames, device="cpu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train unet --data a --out b --out run", "--out takes one value, and is given 2 times"),
        ("train unet --pretrained --no-pretrained --out run", "--pretrained takes one value"),
        ("data check a --fold 0 --fold=1", "--fold takes one value"),
        ("train unet --epochs 1 --set epochs=2 --out run", "epochs is given both"),
        ("train unet --set lr=1 --set lr=2 --out run", "lr is given twice"),
    ],
)
def test_cli_rejects_a_repeated_option(cli, arguments, message):
    assert message in cli(*arguments.split(), fails=True)
