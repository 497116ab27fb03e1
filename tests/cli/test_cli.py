import shlex

import click
import pytest

import surgzoo
from surgzoo.cli import main
from surgzoo.cli.messages import translate_parameters


@pytest.mark.parametrize("command", ["--help", "--version", "train --help", "list", "list models", "list encoders"])
def test_listing_and_help_import_no_torch(python, command):
    code = f"""
        import sys
        from surgzoo.cli import main
        main({command.split()}, standalone_mode=False)
        print(sorted({{"torch", "numpy"}} & set(sys.modules)))
    """
    assert python(code).endswith("\n[]\n")


@pytest.mark.parametrize("command", [*main.commands, "data check", "data clear-cache", "plugin new", "plugin check"])
def test_short_help_flag_prints_the_help(cli, command):
    assert cli(*command.split(), "-h") == cli(*command.split(), "--help")


def test_list_prints_plugins_and_models(cli):
    assert "ce_log_dice" in cli("list")
    assert cli("list", "losses").split() == surgzoo.list_plugins("loss")
    assert cli("list", "models", "linknet_vgg1?").split() == [f"linknet_vgg{depth}" for depth in (11, 13, 16, 19)]


def test_info_prints_parameter_count_and_classes(cli, run):
    assert "23,624,660" in cli("info", "deeppyram_vgg16")
    assert "background, class_10, class_20" in cli("info", run.path)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("list decodrs", "'decoder'"),
        ("info linknet_resnet81", "'resnet18'"),
        ("train --data phantom --out {tmp}/r", "needs a model"),
        ("train unet --out {tmp}/r", "Pass --data"),
        ("train --out {tmp}/r --resume", "no run to resume"),
        ("train unet --data {tmp}/nowhere --out {tmp}/r", "nowhere does not exist"),
        ("train unet --data {frames}/images --out {tmp}/r", "no images directory"),
        ("train unet --data phantom --out {run}/history.csv/r", "Cannot write"),
        ("train unet --data phantom --out {tmp}/r --config {tmp}/none.yaml", "none.yaml"),
        ("train unet --data phantom --out {tmp}/r --size 12by16", "size: expected"),
        ("train unet --data phantom --out {tmp}/r --set learning_rate=1", "Did you mean 'lr'?"),
        ("evaluate unet_resnet18 --data phantom", "a run directory"),
        ("evaluate {run}/state.pt --data phantom", "is a file"),
        ("predict {run} {tmp}/nowhere.png --out {tmp}/p", "nowhere.png does not exist"),
        ("predict {run} {tmp} --out {tmp}/p", "contains no images"),
        ("predict {run} phantom --out {run}/history.csv", "not a writable directory"),
        ("import {tmp}/none.pth --model deeppyram --out {tmp}/m", "none.pth does not exist"),
        ("import {tmp}/none.pth --model unet --out {tmp}/m", "no converter"),
    ],
)
def test_invalid_command_prints_an_error_and_writes_nothing(cli, run, frames, tmp_path, command, expected):
    arguments = shlex.split(command.format(tmp=tmp_path, run=run.path, frames=frames))
    assert expected in cli(*arguments, fails=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_offline_encoder_download_suggests_training_from_scratch(python, tmp_path):
    code = f"""
        import surgzoo
        try:
            surgzoo.train("unet_resnet18", "phantom", out={str(tmp_path / "run")!r})
        except surgzoo.SurgzooError as error:
            print(error)
    """
    assert "pretrained=False" in python(code, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "empty"))


@pytest.mark.parametrize(
    ("command", "reference", "expected"),
    [
        ("train", "`out=`", "--out"),
        ("train", '`split="random"`', "--split random"),
        ("train", "`resume=True`", "--resume"),
        ("train", "`pretrained=False`", "--no-pretrained"),
        ("train", "`batch_size=4`", "--batch-size 4"),
        ("train", "`patience=5`", "--set patience=5"),
        ("train", '`decoder_args={"fusion": "dpr"}`', """--set 'decoder_args={"fusion": "dpr"}'"""),
        ("train", "`num_classes=3`", "`num_classes=3`"),
        ("predict", "`patience=5`", "`patience=5`"),
        ("explain", "`classes=`", "--class"),
    ],
)
def test_translate_parameters_uses_the_flags_of_the_running_command(command, reference, expected):
    with click.Context(main.commands[command]):
        assert translate_parameters(f"Pass {reference}.") == f"Pass {expected}."


def test_decoder_with_data_dependent_control_flow_trains_and_has_info(cli, install, frames, tmp_path):
    source = """
        from surgzoo.nn import UDecoder

        class Asserting(UDecoder):
            def forward(self, features):
                assert features[0].isfinite().all().item()
                return super().forward(features)
    """
    install("asserting", source, {"decoders": {"asserting": "Asserting"}})
    cli("train", "asserting_test_resnet", "--data", frames, "--out", tmp_path / "run", "--no-pretrained", "--epochs", 1)
    assert "unknown GFLOP" in cli("info", tmp_path / "run")
