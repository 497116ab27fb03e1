import re

import pytest
import torch
import yaml
import zoo_table

import surgzoo
from support.builders import count_parameters
from surgzoo import registry
from surgzoo.checkpoint.architecture_card import read_card
from surgzoo.model import CARDS_DIRECTORY
from surgzoo.nn import UDecoder

DECODERS = surgzoo.list_plugins("decoder", "surgzoo")
REQUIRED_SECTIONS = ("Choose it", "## Published result", "## Where we differ", "## Context and fusion blocks")


@pytest.mark.parametrize("decoder", DECODERS)
def test_card_has_the_required_sections(decoder):
    text = registry.load("card", decoder).read_text(encoding="utf-8")
    assert [section for section in REQUIRED_SECTIONS if section not in text] == []


@pytest.mark.parametrize(
    "decoder", [pytest.param(name, marks=() if name == "raunet" else pytest.mark.slow) for name in DECODERS]
)
def test_card_parameter_counts_match_the_models(decoder):
    card_counts = zoo_table.read_parameter_counts(registry.load("card", decoder))
    expected = {name: count for name, count in card_counts.items() if name.startswith(f"{decoder}_")}
    assert expected
    assert {name: count_parameters(name) for name in expected} == expected


@pytest.mark.slow
@pytest.mark.parametrize("decoder", DECODERS)
def test_card_states_where_blocks_go(decoder):
    text = registry.load("card", decoder).read_text(encoding="utf-8")
    if issubclass(registry.load("decoder", decoder), UDecoder):
        assert "has its own [slots]" in text
        return
    with torch.device("meta"):
        model = surgzoo.create(decoder, decoder_args={"context": "ppm", "fusion": "double_conv"})
    adapter = model.decoder.adapter
    stages = sorted(zip(adapter.levels, adapter.stages, strict=True))
    expected = [
        ", ".join(str(model.encoder.strides[level]) for level, stage in stages if getattr(stage, role))
        for role in ("context", "fusion")
    ]
    match = re.search(rf"`{model.config.name}`: `context` at strides? (.*); `fusion` at strides? (.*)\.", text)
    assert list(match.groups()) == expected


@pytest.mark.slow
def test_deeppyram_card_ablation_counts_match_the_models():
    text = (CARDS_DIRECTORY / "deeppyram.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| `(\w+)` \| `(\{.*\})` \| ([\d,]+) \|", text)
    assert len(rows) == 8
    for head, decoder_args, expected in rows:
        parameter_count = count_parameters("deeppyram_vgg16", head=head, decoder_args=yaml.safe_load(decoder_args))
        assert f"{parameter_count:,}" == expected


def test_reinterpretations_are_labeled(cli):
    assert [name for name in DECODERS if read_card(name).reinterpretation] == ["barnet", "paanet", "pspnet"]
    assert "PAANet (a re-interpretation)" in cli("info", "paanet_test_resnet")


@pytest.mark.parametrize(
    ("decoder", "references"),
    [
        ("deeppyram", ["arXiv:2109.05352", "arXiv:2207.01453"]),
        ("deeppyrampp", ["arXiv:2109.05352", "arXiv:2207.01453"]),
        ("linknet", ["arXiv:1707.03718", "ICMLA 2018, 624-628"]),
        ("ternausnet", ["arXiv:1801.05746", "ICMLA 2018, 624-628"]),
    ],
)
def test_card_cites_every_source_paper(decoder, references):
    citation = read_card(decoder).citation
    assert [reference for reference in references if reference not in citation] == []


def test_readme_table_is_up_to_date():
    readme_tables = zoo_table.TABLE_PATTERN.findall(zoo_table.README.read_text(encoding="utf-8"))
    assert readme_tables == [zoo_table.format_table()], "run: python scripts/zoo_table.py"
