import re

import pytest
from click.testing import CliRunner

import surgzoo
from surgzoo import testing
from surgzoo.errors import ConfigError
from surgzoo.testing import __main__ as sweeps

# The cases of the other decoders, encoders, blocks, heads and losses are marked slow.
QUICK_PLUGINS = {("decoder", "unet"), ("loss", "dice")}
QUICK_KINDS = {"dataset", "recipe", "card", "converter", "writer"}

FAULTY_PLUGINS = """
    import torch
    from torch import nn

    class Valid(nn.Module):
        def __init__(self, channels, strides):
            super().__init__()
            self.projection = nn.Conv2d(channels[-1], 4, 1)
            self.channels = [4]
            self.strides = strides[-1:]

        def forward(self, features):
            return [self.projection(features[-1])]

    class WrongStrides(Valid):
        def __init__(self, channels, strides):
            super().__init__(channels, strides)
            self.strides = [2]

    class UnusedParameter(Valid):
        def __init__(self, channels, strides):
            super().__init__(channels, strides)
            self.unused = nn.Linear(2, 2)

    class UnsavedState(Valid):
        def __init__(self, channels, strides):
            super().__init__(channels, strides)
            self.offset = torch.randn(1, 4, 1, 1) + 5

        def forward(self, features):
            return [self.projection(features[-1]) + self.offset]

    class Imprecise(Valid):
        def forward(self, features):
            x = self.projection(features[-1])
            return [(x * 100 + 30000) - 30000]

    class IgnoredBlock(Valid):
        def __init__(self, channels, strides, context=None):
            super().__init__(channels, strides)

    class UnmaskedLoss(nn.Module):
        def forward(self, logits, target):
            return logits.float().square().mean()
"""

BROKEN_PLUGINS = """
    from torch import nn

    class WrongChannels(nn.Module):
        def __init__(self, channels, strides):
            super().__init__()
            self.projection = nn.Conv2d(3, 4, 1)
            self.channels = [4]
            self.strides = strides[-1:]

        def forward(self, features):
            return [self.projection(features[-1])]

    class CatchAllReader:
        recognises = read = staticmethod(lambda tree: True)

    RECIPE = {"epoch": 3}
"""


def get_marks(case):
    is_quick = case.kind in QUICK_KINDS or (case.kind, case.name) in QUICK_PLUGINS
    return () if is_quick else pytest.mark.slow


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=get_marks(case)) for case in testing.cases("surgzoo")], ids=str
)
def test_bundled_plugin_satisfies_contract(case):
    case.run()


@pytest.mark.slow
def test_cases_detect_each_contract_violation(install):
    class_names = ("Valid", "WrongStrides", "UnusedParameter", "UnsavedState", "Imprecise", "IgnoredBlock")
    decoders = {class_name.lower(): class_name for class_name in class_names}
    install("faulty", FAULTY_PLUGINS, {"decoders": decoders, "losses": {"unmasked": "UnmaskedLoss"}})
    failures = set()
    for case in testing.cases("faulty"):
        try:
            case.run()
        except AssertionError:
            failures.add((case.name, case.check))
    assert failures == {
        ("wrongstrides", "shapes"),
        ("unusedparameter", "gradients"),
        ("unusedparameter", "autocast"),
        ("unusedparameter", "blocks"),
        ("ignoredblock", "blocks"),
        ("unsavedstate", "save_and_reload"),
        ("imprecise", "autocast"),
        ("unmasked", "ignored_pixels"),
    }


def test_case_ids_keep_their_released_names():
    assert {case.check for case in testing.cases("surgzoo")} == {
        *("shapes", "gradients", "autocast", "save_and_reload", "blocks"),
        *("trains", "ignored_pixels"),
        *("recognition", "settings", "front_matter", "other_layouts", "registration", "files"),
    }


def test_check_plugin_selects_cases_by_kind():
    assert surgzoo.check_plugin("deeppyram", kind="recipe") == {"recipe-deeppyram-settings": None}
    assert len(surgzoo.check_plugin("surgzoo", kind="converter")) == len(surgzoo.list_plugins("converter", "surgzoo"))
    with pytest.raises(ConfigError, match="Did you mean 'kind'"):
        surgzoo.check_plugin("deeppyram", kinds="recipe")


def test_plugin_check_reports_the_error_its_location_and_the_contract(install, cli):
    entry_points = {
        "decoders": {"broken": "WrongChannels"},
        "datasets": {"catch_all": "CatchAllReader"},
        "recipes": {"misspelled": "RECIPE"},
    }
    install("broken", BROKEN_PLUGINS, entry_points)
    install("exits", "raise SystemExit('no license key')", {"losses": {"exits": "Loss"}})
    assert re.search(
        r"FAIL decoder-broken-shapes\n.*3 channels.*\n.*broken.py:12: return \[self.projection.*\n.*Contract: Logits",
        cli("plugin", "check", "broken", fails=True),
    )
    assert "true for an empty directory" in cli("plugin", "check", "catch_all", fails=True)
    assert "Did you mean 'epochs'" in cli("plugin", "check", "misspelled", fails=True)
    assert "from exits 1.0 cannot be imported" in cli("plugin", "check", "exits", fails=True)
    assert "Did you mean 'broken'" in cli("plugin", "check", "brokn", fails=True)


@pytest.mark.parametrize(
    ("pass_count", "error_class", "outcome", "exit_code"),
    [
        (19, sweeps.UnsupportedModelError, "unsupported", 0),
        (18, sweeps.UnsupportedModelError, "unsupported", 1),
        (19, RuntimeError, "failed", 1),
    ],
)
def test_sweep_tolerates_only_a_few_unsupported_models(monkeypatch, pass_count, error_class, outcome, exit_code):
    def raise_error():
        raise error_class("cause")

    sweep_cases = [sweeps.SweepCase("valid", lambda: None)] * pass_count + [sweeps.SweepCase("invalid", raise_error)]
    monkeypatch.setattr(sweeps, "iter_encoder_cases", lambda decoders: iter(sweep_cases))
    result = CliRunner().invoke(sweeps.main, ["encoders", "--decoder", "unet"])
    assert result.output == f"{outcome} invalid: cause\nencoders: {pass_count} passed, 1 {outcome}\n"
    assert result.exit_code == exit_code
