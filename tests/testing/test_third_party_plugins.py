"""Plugins written as docs/plugins.md describes."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import surgzoo
from support.builders import TINY_SETTINGS, write_dataset
from surgzoo import SurgzooError, registry
from surgzoo.classes import IGNORE_INDEX
from surgzoo.nn import UDecoder

PLUGINS_PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"

MANIFEST = "classes: [{name: background, value: 0}, {name: liver, value: 1}, {name: hook, value: 2}]"


@pytest.mark.slow
def test_decoder_registered_in_process_trains_and_reloads(frames, tmp_path, monkeypatch, hub):
    for block in ("bilinear", "pixel_shuffle"):  # as when a notebook cell is run again

        @surgzoo.register("decoder", "custom")
        class CustomDecoder(UDecoder):
            blocks = {"upsample": block}

    run = surgzoo.train(data=frames, out=tmp_path / "run", **TINY_SETTINGS | {"model": "custom_test_resnet"})
    assert type(surgzoo.load(run).decoder) is CustomDecoder
    assert "custom_resnet18" in surgzoo.list_models("custom_*")
    assert "others cannot load this" in surgzoo.push(run, "lab/net").notes[0]
    with pytest.raises(SurgzooError, match="already comes from surgzoo"):
        surgzoo.register("decoder", "unet", CustomDecoder)
    monkeypatch.setattr(registry, "_in_process", {})
    with pytest.raises(SurgzooError, match=r"surgzoo\.register"):
        surgzoo.load(run)


@pytest.fixture
def _install_documented_head(install):
    """Install the head in docs/plugins.md as the third-party plugin "boosted"."""
    code_blocks = re.findall(r"```python\n(.*?)```", PLUGINS_PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (source,) = [code for code in code_blocks if "class BoostedHead" in code]
    install("boosted_head", source, {"heads": {"boosted": "BoostedHead"}})


@pytest.mark.usefixtures("_install_documented_head")
def test_check_plugin_builds_a_head_with_its_example_args():
    with pytest.raises(SurgzooError, match="class_id"):
        surgzoo.create("unet_test_resnet", head="boosted")
    failure_by_case = surgzoo.check_plugin("boosted")
    assert list(failure_by_case.values()) == [None] * 4


@pytest.mark.usefixtures("_install_documented_head")
@pytest.mark.parametrize(
    ("head", "head_args", "expected"),
    [
        ("boosted", {}, {"class_id": 2}),
        ("boosted+superlabel", {"class_id": "liver", "groups": "auto"}, {"class_id": 1, "groups": [[0], [1, 2]]}),
    ],
)
def test_train_saves_the_head_args_that_resolve_args_returns(tmp_path, head, head_args, expected):
    data = write_dataset(tmp_path / "data")
    (data / "dataset.yaml").write_text(MANIFEST)
    run = surgzoo.train(data=data, out=tmp_path / "run", head=head, head_args=head_args, **TINY_SETTINGS)
    assert surgzoo.load(run).config.head_args == expected


class UnmaskedCrossEntropy(nn.Module):
    def forward(self, logits, target):
        return F.cross_entropy(logits, target, reduction="sum")


def sum_cross_entropy(logits, target):
    if logits.shape[1] == 1:
        return F.binary_cross_entropy_with_logits(logits[:, 0], target.float(), reduction="sum")
    return F.cross_entropy(logits, target, reduction="sum")


def average_cross_entropy(logits, target):
    return sum_cross_entropy(logits, target) / len(target)


def sum_binary_cross_entropy(logits, target):
    channels = logits.shape[1]
    one_hot = F.one_hot(target, max(2, channels))[:, -channels:].float()
    return F.binary_cross_entropy_with_logits(logits, one_hot, reduction="sum")


TORCH_LOSSES = [
    (nn.CrossEntropyLoss, average_cross_entropy),
    (UnmaskedCrossEntropy, sum_cross_entropy),
    (nn.BCEWithLogitsLoss(reduction="sum"), sum_binary_cross_entropy),
]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("plugin", "reference_loss"), TORCH_LOSSES)
def test_torch_loss_is_applied_to_the_valid_pixels(plugin, reference_loss, channels):
    surgzoo.register("loss", "custom", plugin)
    logits = torch.randn(2, channels, 9, 7)
    target = torch.randint(max(2, channels), (2, 9, 7))
    target[:, :3] = IGNORE_INDEX
    is_valid = target != IGNORE_INDEX
    loss = surgzoo.create_loss("custom", surgzoo.create("unet_test_resnet", num_classes=channels))
    expected = reference_loss(logits.movedim(1, -1)[is_valid], target[is_valid])
    torch.testing.assert_close(loss(logits, target), expected)


@pytest.mark.parametrize("plugin", [plugin for plugin, _ in TORCH_LOSSES])
@pytest.mark.slow
def test_torch_loss_satisfies_the_loss_contracts(plugin):
    surgzoo.register("loss", "custom", plugin)
    assert not any(surgzoo.check_plugin("custom", "loss").values())


def test_check_plugin_reports_a_loss_with_an_unsupported_signature():
    surgzoo.register("loss", "triplet", nn.TripletMarginLoss)
    assert "neither class ids nor" in surgzoo.check_plugin("triplet")["loss-triplet-trains"]
