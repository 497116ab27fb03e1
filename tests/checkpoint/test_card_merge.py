"""User edits survive when a model card is regenerated."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st

import surgzoo
from surgzoo.checkpoint.config import WeightSource
from surgzoo.checkpoint.model_card import render_model_card

RELEASED_CARD = Path(__file__).with_name("fixtures") / "released_card.md"  # written by commit fb52a38


@pytest.fixture(scope="module")
def config(run):
    return surgzoo.load(run).config


def render_card(config, *previous_cards, repo_id=None):
    return render_model_card(config, trained=True, repo_id=repo_id, previous_cards=previous_cards)


def render_metadata(config, *previous_cards):
    return ModelCard(render_card(config, *previous_cards).decode()).data


def replace_sources(config, *sources):
    return replace(config, training=None, sources=sources)


@given(positions=st.lists(st.integers(0, 70), min_size=1, max_size=4), uses_crlf=st.booleans())
def test_user_text_survives_at_any_position(config, positions, uses_crlf):
    blocks = [
        f"## Note {number}\n\n```python\nimport surgzoo\n{number}\n```\n\n| a{number} |\n|---|\n| b |"
        for number in range(len(positions))
    ]
    front_matter, body = render_card(config).decode().split("\n---\n")
    paragraphs = body.split("\n\n")
    for block, position in zip(blocks, positions, strict=True):
        paragraphs.insert(position % (len(paragraphs) + 1), block)
    edited_text = f"{front_matter}\n---\n" + "\n\n".join(paragraphs)
    edited_card = edited_text.replace("\n", "\r\n").encode("utf-8-sig") if uses_crlf else edited_text.encode()

    new_record = replace(config.training, epoch=77, scores={"mean_iou": 0.1234}, caveats=())
    new_config = replace(config, training=new_record)
    card = render_card(new_config, edited_card, repo_id="lab/net")
    assert render_card(new_config, card, card, repo_id="lab/net") == card
    text = card.decode()
    for block in blocks:
        assert text.count(block) == 1
        text = text.replace(block, "")
    assert text.split() == render_card(new_config, repo_id="lab/net").decode().split()


def test_unedited_released_card_is_replaced(config):
    assert render_card(config, RELEASED_CARD.read_bytes()) == render_card(config)


def test_edits_of_a_released_card_keep_their_position(config):
    edited_text = RELEASED_CARD.read_text().replace("license: mit", "license: mit\nlanguage: de")
    edited_text = edited_text.replace("## Licence", "## Thanks\n\nTo all.\n\n## Licence")
    edited_text = edited_text.replace("- It sees", "- Not for children.\n- It sees")
    card = ModelCard(render_card(config, edited_text.encode()).decode())
    assert card.data.language == "de"
    assert "videos.\n- Not for children.\n- It segments" in card.text
    assert "frames.\n\n## Thanks\n\nTo all.\n\n## License\n" in card.text
    assert not re.search("Licence|Colour|Ward", card.text)


def test_user_metadata_survives_until_the_generated_value_changes(config):
    edited_card = render_card(config).replace(b"license: unknown", b"license: mit\nlanguage: de")
    edited_card = edited_card.replace(b"- medical", b"- medical\n- liver")
    edited_card = edited_card.replace(b"- It segments", b"- Not for children.\n- It segments")
    card = ModelCard(render_card(config, render_card(config, edited_card)).decode())
    assert (card.data.license, card.data.language, card.data.tags[-1]) == ("mit", "de", "liver")
    assert "videos.\n- Not for children.\n- It segments" in card.text

    stricter_config = replace(config, training=replace(config.training, license="cc-by-nc-4.0"))
    assert render_metadata(stricter_config, edited_card).license == "cc-by-nc-4.0"


def test_license_name_follows_the_license(config):
    mit_source = WeightSource("data", "a", "MIT")
    standard_config = replace_sources(config, mit_source)
    custom_config = replace_sources(config, mit_source, WeightSource("data", "b", "Research use (only)"))
    custom_card = render_card(custom_config)
    assert render_metadata(custom_config).license == "other"
    assert render_metadata(custom_config, custom_card).license_name == "mit-and-research-use-only"
    assert render_metadata(standard_config, custom_card).license_name is None
    assert render_metadata(custom_config, custom_card.replace(b"license: other", b"license: mit")).license_name is None

    renamed_card = custom_card.replace(b"mit-and-research-use-only", b"our-terms")
    assert render_metadata(custom_config, renamed_card).license_name == "our-terms"
    assert render_metadata(standard_config, renamed_card).license_name is None

    edited_card = render_card(standard_config).replace(b"license: mit", b"license: other")
    assert render_metadata(standard_config, edited_card).license_name == "custom"
    assert render_metadata(custom_config, render_card(standard_config, edited_card)).license_name != "custom"


def test_user_values_survive_when_a_key_is_first_generated(config):
    card = render_card(replace_sources(config, WeightSource("data", "a", "MIT")))
    card = card.replace(b"license: mit", b"license: other\nlicense_name: our-terms\nbase_model: lab/parent")
    new_config = replace_sources(config, WeightSource("encoder", "resnet18.a1_in1k", "custom terms"))
    metadata = render_metadata(new_config, card)
    assert (metadata.license_name, metadata.base_model) == ("our-terms", "lab/parent")


@pytest.mark.parametrize("user_text", ["# Title\n\nAll of it.", "---\na: [\n---\nInvalid front matter."])
def test_card_without_checksums_is_kept_as_user_text(model_directory, user_text):
    card_path = model_directory / "README.md"
    card_path.write_text(user_text)
    surgzoo.load(model_directory).save(model_directory)
    card = ModelCard(card_path.read_text())
    assert user_text in card.text
    assert card.data.eval_results
