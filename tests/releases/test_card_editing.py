"""Pinning a commit in the front matter of an architecture card."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from surgzoo.errors import ConfigError
from surgzoo.hub.client import Repo
from surgzoo.model import CARDS_DIRECTORY
from surgzoo.releases.card_editing import render_pinned_card

NAME = "unet_resnet18.new"
REPO = Repo("lab/new", "abc")
ENTRY = "unet_resnet18.new: lab/new@abc"
BODY = "\n# Title\n\n---\nweights:\n  unet_resnet18.new: an example\n"


def pin_weights(directory, content, name=NAME, repo=REPO):
    path = directory / "card.md"
    path.write_bytes(content)
    return render_pinned_card(path, name, repo)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("front_matter", "expected"),
    [
        ("", f"weights:\n  {ENTRY}\n"),
        ("title: 'Nét'  # kept\n", f"title: 'Nét'  # kept\nweights:\n  {ENTRY}\n"),
        ("weights: {}\n", f"weights: {{{ENTRY}}}\n"),
        ("weights: {a_b: x/y} # kept\n", f"weights: {{a_b: x/y, {ENTRY}}} # kept\n"),
        ("weights:\n    a_b: x/y # kept\ntitle: é\n", f"weights:\n    a_b: x/y # kept\n    {ENTRY}\ntitle: é\n"),
        (
            f"title: é\nweights:\n  {NAME}: 'x/y@old' # kept\n  a_b: x/y\n",
            f"title: é\nweights:\n  {ENTRY} # kept\n  a_b: x/y\n",
        ),
    ],
)
def test_pinning_changes_only_the_entry(tmp_path, front_matter, expected, newline):
    def encode_card(text):
        return f"\ufeff---\n{text}---\n{BODY}".replace("\n", newline).encode() + b"\xff"

    assert pin_weights(tmp_path, encode_card(front_matter)) == encode_card(expected)


@given(
    title=st.text(max_size=100),
    weights=st.dictionaries(st.sampled_from([NAME, "a_b", "a_b.c"]), st.sampled_from(["x/y", "hf-hub:x/y@v1"])),
    flow_style=st.sampled_from([False, None]),
    indent=st.integers(2, 6),
)
def test_pinning_equals_a_dict_update_and_is_idempotent(tmp_path_factory, title, weights, flow_style, indent):
    directory = tmp_path_factory.mktemp("card")
    metadata = {"weights": weights, "title": title}
    front_matter = yaml.safe_dump(metadata, default_flow_style=flow_style, indent=indent, sort_keys=False)
    content = pin_weights(directory, f"---\n{front_matter}---\n{BODY}".encode())
    actual = next(yaml.safe_load_all(content))
    assert actual["title"] == title
    assert list(actual["weights"].items()) == list((weights | {NAME: "lab/new@abc"}).items())
    assert content.endswith(BODY.encode())
    assert pin_weights(directory, content) == content


def test_every_bundled_card_can_be_pinned():
    for path in CARDS_DIRECTORY.glob("*.md"):
        assert ENTRY.encode() in render_pinned_card(path, NAME, REPO)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# Title\n", "has no front matter"),
        ("---\ntitel: a\n---\n", "Did you mean 'title'"),
        ("---\n{title: a}\n---\n", "plain `key: value` lines"),
        (f"---\nweights:\n  a_b: &shared x/y\n  {NAME}: *shared\n---\n", "plain `key: value` lines"),
    ],
)
def test_pinning_rejects_a_card_that_it_would_corrupt(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        pin_weights(tmp_path, content.encode())
