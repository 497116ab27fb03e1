"""The functions, parameters, defaults and flags of commit fb52a38 still exist."""

import inspect
import pkgutil

import pytest
from released import read_fixture

from surgzoo.cli import main

NAMES = read_fixture("names")


@pytest.mark.parametrize(("name", "expected"), NAMES["parameters"].items(), ids=NAMES["parameters"])
def test_released_name_keeps_its_parameters_and_defaults(name, expected):
    target = pkgutil.resolve_name(name)
    declared = inspect.signature(target).parameters if expected else {}
    parameters = [parameter for parameter in declared.values() if parameter.name != "self"]
    actual = [
        parameter.name if parameter.default is parameter.empty else f"{parameter.name}={parameter.default!r}"
        for parameter in parameters
    ]
    assert [parameter for parameter in expected if parameter not in actual] == []
    positional = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    for actual_name, released_parameter in zip(positional, expected, strict=False):
        assert actual_name == released_parameter.partition("=")[0]


@pytest.mark.parametrize(("command_line", "expected"), NAMES["flags"].items(), ids=NAMES["flags"])
def test_released_command_keeps_its_flags(command_line, expected):
    command = main
    for name in command_line.split():
        command = command.commands[name]
    actual = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(expected) <= actual
