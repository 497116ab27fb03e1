import inspect
import re
from dataclasses import fields

import pytest

import surgzoo
from surgzoo.errors import ConfigError
from surgzoo.training import TrainingOptions
from surgzoo.training.settings import Settings, resolve_settings


def test_training_options_has_the_fields_of_settings():
    explicit_parameters = {"model", "data"}
    assert explicit_parameters <= inspect.signature(surgzoo.train).parameters.keys()
    assert TrainingOptions.__optional_keys__ == {field.name for field in fields(Settings)} - explicit_parameters


def test_training_options_documents_every_key():
    documented_keys = re.findall(r"^    (\w+): ", inspect.getdoc(TrainingOptions), re.MULTILINE)
    assert documented_keys == list(TrainingOptions.__annotations__)


def test_train_suggests_lr_for_learning_rate(tmp_path):
    with pytest.raises(ConfigError, match=r"'learning_rate'\. Did you mean 'lr'\?"):
        surgzoo.train("unet_test_resnet", "phantom", out=tmp_path / "run", learning_rate=0.1)


def test_overrides_take_precedence_over_the_file_and_the_recipe(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("recipe: deeppyram\nlr: 5e-4\nepochs: 3\nsize: 96x128\npretrained: No")
    settings = resolve_settings(config, {"epochs": 7, "augment.rotate.degrees": "30", "augment.affine": None})
    assert settings.optimizer == "sgd"
    assert settings.lr == 5e-4
    assert settings.epochs == 7
    assert settings.size == (96, 128)
    assert settings.pretrained is False
    assert settings.augment.rotate.degrees == 30
    assert settings.augment.rotate.p == 0.5
    assert settings.augment.affine is None


@pytest.mark.parametrize("recipe", surgzoo.list_plugins("recipe"))
def test_settings_round_trip_through_yaml(recipe, tmp_path):
    overrides = {"recipe": recipe, "lr": 1e-5, "decoder_args": {"context": "none", "widths": [8, 16]}}
    settings = resolve_settings(None, overrides)
    (tmp_path / "settings.yaml").write_bytes(settings.to_yaml())
    assert resolve_settings(tmp_path / "settings.yaml", {}) == settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "Did you mean 'epochs'"),
        ("augment.flp.p=1", "Did you mean 'flip'"),
        ("augment.flip.p=2", "augment.flip.p: expected a value between 0 and 1"),
        ("augment.one_of=[[flp]]", "Did you mean 'flip'"),
        ("epochs=0", "epochs: expected at least 1"),
        ("epochs=2.5", "epochs: expected an integer"),
        ("lr=nan", "lr: expected a number"),
        ("lr=0,001", "lr: expected a number"),
        ("size=256", "size: expected a list of 2"),
        ("optimizer=adamm", "Did you mean"),
        ("recipe=deepyram", "'deeppyram'"),
        ("loss=ce_dise", "'ce_dice'"),
        ("head=pyramd", "'pyramid'"),
        ("decoder_args.contex=pvf", "'context'"),
        ("loss_args.smooth=1", "Unknown option 'smooth'"),
        ("device=cuda:99", "not available"),
        ("devices=0", "--devices: expected at least 1"),
        ("patience", "KEY=VALUE"),
    ],
)
def test_invalid_setting_fails_before_the_dataset_is_read(cli, assignment, message, tmp_path):
    command = ["train", "unet_test_resnet", "--data", tmp_path / "missing", "--out", tmp_path / "run"]
    assert message in cli(*command, "--set", assignment, fails=True)
    assert not (tmp_path / "run").exists()


def test_invalid_config_file_is_named_in_the_error(tmp_path):
    (tmp_path / "config.yaml").write_text("batchsize: 4")
    with pytest.raises(ConfigError, match=r"config\.yaml.*'batch_size'"):
        resolve_settings(tmp_path / "config.yaml", {})
