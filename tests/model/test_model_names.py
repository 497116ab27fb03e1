"""The errors for invalid model and plugin names."""

import re

import pytest
from torch import nn

import surgzoo
from surgzoo import SurgzooError
from surgzoo.errors import ConfigError


def list_plugins_that_are_not_decoders():
    """Return (kind, name) pairs. A wrapper loss has the name of its head, and is listed only as a head."""
    kind_by_name = {name: kind for kind in ("loss", "head", "block") for name in surgzoo.list_plugins(kind, "surgzoo")}
    decoders = surgzoo.list_plugins("decoder")
    return [(kind, name) for name, kind in kind_by_name.items() if name not in decoders]


@pytest.mark.parametrize(("kind", "name"), list_plugins_that_are_not_decoders())
def test_create_suggests_a_working_call_for_a_plugin_of_another_kind(kind, name):
    with pytest.raises(ConfigError, match=f"'{name}' is a {kind}, not a decoder") as raised:
        surgzoo.create(f"{name}_test_resnet")
    suggested_call = re.search("`(.+?)`", str(raised.value))[1]
    assert f'"{name}"' in suggested_call
    assert '"unet_test_resnet"' in suggested_call
    result = eval(suggested_call, {"create": surgzoo.create, "create_loss": surgzoo.create_loss})
    assert isinstance(result, nn.Module)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dpr_vgg16", 'create("unet_vgg16", decoder_args={"fusion": "dpr"})'),
        ("pvf", 'create("unet_resnet18", decoder_args={"context": "pvf"})'),
        ("deeplab_resnet50", "Did you mean the decoder 'deeplabv3"),
        ("unnet_vgg16", "Did you mean 'unet'"),
    ],
)
def test_create_explains_an_unknown_decoder(name, expected):
    with pytest.raises(ConfigError, match=re.escape(expected)):
        surgzoo.create(name)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("dpr", "--set decoder_args.fusion=dpr"),
        ("focal", "--loss focal"),
        ("superlabel", "--head superlabel --set 'head_args.groups=[[0], [1]]'"),
    ],
)
def test_cli_suggests_a_command_for_a_plugin_of_another_kind(cli, name, flags):
    output = cli("info", f"{name}_vgg16", fails=True)
    assert f"as in `surgzoo train unet_vgg16 {flags}`." in output
    assert "create(" not in output


@pytest.mark.parametrize("kind", ["decoders", "studies"])
def test_list_raises_for_a_pattern_without_matches(cli, kind):
    assert "matches 'absent*'" in cli("list", kind, "absent*", fails=True)


def test_check_plugin_raises_for_an_unknown_kind():
    with pytest.raises(SurgzooError, match="Did you mean 'decoder'"):
        surgzoo.check_plugin("unet", "decoders")
