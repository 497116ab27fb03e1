"""Limits on YAML inputs."""

import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support.builders import write_dataset
from surgzoo import SurgzooError
from surgzoo.checkpoint.card_merge import merge_card
from surgzoo.utils import files
from surgzoo.utils.files import parse_yaml

LONG_TEXT = "x" * 500_000

HEADER = {"license": "mit", "tags": []}


def merge_front_matter(front_matter):
    return merge_card(HEADER, "Text", [f"---\n{front_matter}\n---\n".encode()])


@pytest.mark.parametrize("source", ["dataset", "config", "study", "set", "card"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(f"name: [&a {'x' * 5000}{', *a' * 300}]", "1 MB of text"), (f"name: [{'1,' * 2000}]", "1,000 values")],
    ids=["aliases", "list"],
)
def test_every_yaml_input_is_limited(cli, tmp_path, monkeypatch, source, content, message):
    monkeypatch.setattr(files, "MAX_YAML_VALUES", 1000)
    path = write_dataset(tmp_path / "data") / "dataset.yaml"
    path.write_text(content)
    if source == "card":
        with pytest.raises(SurgzooError, match=f"over the limit of {message}"):
            merge_front_matter(content)
        return
    output_options = ["--data", "phantom", "--out", tmp_path / "out"]
    arguments = {
        "dataset": ["data", "check", path],
        "config": ["train", "--config", path, *output_options],
        "study": ["study", path, *output_options],
        "set": ["train", "--set", content.replace(": ", "="), *output_options],
    }
    assert f"over the limit of {message}" in cli(*arguments[source], fails=True)


def test_aliased_scalar_is_refused_without_expanding_it():
    content = f"[&a {'x' * 50_000}{', *a' * 2000}]"  # 100 MB once expanded
    tracemalloc.start()
    try:
        with pytest.raises(SurgzooError, match="1 MB of text"):
            parse_yaml(content, "input")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 << 20


def test_parsing_stops_at_the_value_limit(monkeypatch):
    monkeypatch.setattr(files, "MAX_YAML_VALUES", 1000)
    with pytest.raises(SurgzooError, match="1,000 values"):
        parse_yaml(f"[{'1,' * 500_000} @ a syntax error that is never reached", "input")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[" * 100_000, "20 levels"),
        ("&a [*a]", "20 levels"),
        ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)), "100,000 values"),
        ("x" * (2 << 20), "1 MB of text"),
        ("classes: !include classes.yaml", "tag '!include' is not supported"),
        ("{[1, 2]: a}", "a key must be text"),
        (f"? {LONG_TEXT}\n? {LONG_TEXT}", "given twice"),
        (f"a: *{LONG_TEXT}", "undefined alias"),
    ],
    ids=["depth", "cycle", "nested aliases", "length", "tag", "list as key", "repeated key", "unknown alias"],
)
def test_invalid_yaml_gets_a_short_error(content, message):
    with pytest.raises(SurgzooError, match=message) as raised:
        parse_yaml(content, "input")
    assert len(str(raised.value)) < 1500


@given(st.recursive(st.text(), lambda items: st.lists(items) | st.dictionaries(st.text(), items), max_leaves=10))
def test_documents_within_the_limits_round_trip(value):
    assert parse_yaml(yaml.safe_dump([value, value]), "input") == [value, value]  # repeats become aliases


@pytest.mark.parametrize("value", ["1" + ":1" * 3000, "0x" + "f" * 5000], ids=["base 60", "hexadecimal"])
def test_long_number_in_a_card_stays_text(value):
    card = merge_front_matter(f"note: {value}\nyear: 2020")
    assert yaml.safe_load(card.partition("\n---\n")[0]) == HEADER | {"note": value, "year": 2020}
