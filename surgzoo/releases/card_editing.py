"""Edits one entry of `weights:` in an architecture card, and preserves every other byte of the file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from surgzoo import schema
from surgzoo.checkpoint.architecture_card import ArchitectureCard
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.hub.client import HUB_PREFIX, Repo
from surgzoo.utils.files import MAX_YAML_BYTES, parse_yaml, read_bytes

_FRONT_MATTER_PATTERN = re.compile(r"\ufeff?---[ \t]*(?P<newline>\r?\n)(?P<content>.*?)^---", re.DOTALL | re.MULTILINE)


def read_card_file(path: Path) -> ArchitectureCard:
    """Parse the card at `path`, which need not belong to an installed plugin."""
    return _parse_card(_match_front_matter(path)["content"], path)


def render_pinned_card(path: Path, name: str, repo: Repo) -> bytes:
    """Return the content of the card at `path`, with `repo` registered as `name`. A new name is listed last."""
    match = _match_front_matter(path)
    card = _parse_card(match["content"], path)
    address = str(repo).removeprefix(HUB_PREFIX)
    front_matter = _set_weights_entry(match["content"], name, address, match["newline"])
    try:
        is_correct = _parse_card(front_matter, path) == replace(card, weights=card.weights | {name: address})
    except SurgzooError:
        is_correct = False
    if not is_correct:  # the YAML has a rare form, such as aliases
        raise ConfigError(f"Cannot add {name} to the front matter of {path}. Write it as plain `key: value` lines.")
    return _splice_text(match.string, *match.span("content"), front_matter).encode(errors="surrogateescape")


def _match_front_matter(path: Path) -> re.Match[str]:
    match = _FRONT_MATTER_PATTERN.match(read_bytes(path, MAX_YAML_BYTES).decode(errors="surrogateescape"))
    if not match:
        raise ConfigError(f"{path} has no front matter. Start it with YAML between two lines of `---`.")
    return match


def _parse_card(front_matter: str, path: Path) -> ArchitectureCard:
    return schema.parse(ArchitectureCard, parse_yaml(front_matter, str(path)) or {}, str(path))


def _set_weights_entry(front_matter: str, name: str, address: str, newline: str) -> str:
    entry = f"{name}: {address}"
    root = yaml.compose(front_matter, yaml.SafeLoader)
    weights = _find_value(root, "weights") if root else None
    if not weights:
        return f"{front_matter}weights:{newline}  {entry}{newline}"
    if value := _find_value(weights, name):
        return _splice_text(front_matter, value.start_mark.index, value.end_mark.index, address)
    if not weights.value:  # `{}`
        return _splice_text(front_matter, weights.start_mark.index, weights.end_mark.index, f"{{{entry}}}")

    last_key, last_value = weights.value[-1]
    index = last_value.end_mark.index
    if weights.flow_style:
        return _splice_text(front_matter, index, index, f", {entry}")
    index = front_matter.index("\n", index - 1) + 1  # after any comment on that line
    return _splice_text(front_matter, index, index, " " * last_key.start_mark.column + entry + newline)


def _find_value(mapping: yaml.Node, key: str) -> Any:
    return next((value_node for key_node, value_node in mapping.value if key_node.value == key), None)


def _splice_text(text: str, start: int, stop: int, replacement: str) -> str:
    return text[:start] + replacement + text[stop:]
