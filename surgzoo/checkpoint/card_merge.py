"""Merges user edits from previous versions of a model card into a regenerated one.

A card ends with a comment that lists a checksum for each generated metadata key and text line. Any key or line that
matches none of them is a user edit.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import yaml

from surgzoo.checkpoint.licenses import CUSTOM_LICENSE_NAME, OTHER_LICENSE
from surgzoo.errors import ConfigError
from surgzoo.schema import to_list
from surgzoo.utils.files import YamlLimitError, parse_yaml

MAX_LINE_COUNT = 10_000
MAX_NUMBER_LENGTH = 100  # characters
MODEL_INDEX_KEY = "model-index"  # always regenerated, since scores apply to one set of weights only

_CHECKSUM_COMMENT = "<!-- surgzoo tells its own lines from yours by these: {} / {} -->"  # a stored format
_CHECKSUM_PATTERN = re.compile(
    "^" + _CHECKSUM_COMMENT.format("([0-9a-f ]*)", "([0-9a-f ]*)") + r"[ \t]*$\n*", re.MULTILINE
)
_FRONT_MATTER_PATTERN = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*\n", re.DOTALL)
_USER_PRECEDENCE_KEYS = ("base_model", "license_name")  # a user's value overrides even a changed generated value
_LICENSE_DETAIL_KEYS = ("license_name", "license_link")  # valid only for the license that they were written for


class _ParsedCard(NamedTuple):
    metadata: dict[str, Any]
    text: str
    key_checksums: list[str]
    line_checksums: list[str]


def merge_card(metadata: dict[str, Any], text: str, previous_cards: Sequence[bytes]) -> str:
    """Return a card with the generated `metadata` and `text`, and the user edits in `previous_cards`."""
    lines, separators = _split_lines(text)
    line_checksums = [_compute_line_checksum(line) for line in lines]
    key_checksums = [_compute_key_checksum(key, value) for key, value in metadata.items()]

    merged_metadata = metadata
    user_blocks = [""] * len(separators)  # the user's text before each generated line, and after the last
    for content in previous_cards:
        previous = _parse_card(content)
        merged_metadata = _merge_metadata(merged_metadata, previous.metadata, set(previous.key_checksums))
        for index, block in _find_user_blocks(previous, line_checksums):
            user_blocks[index] = _merge_blocks(user_blocks[index], block)
    if merged_metadata["license"] == OTHER_LICENSE and "license_name" not in merged_metadata:  # set by the user
        merged_metadata = merged_metadata | {"license_name": CUSTOM_LICENSE_NAME}
        key_checksums.append(_compute_key_checksum("license_name", CUSTOM_LICENSE_NAME))

    segments = zip(user_blocks, separators, [*lines, ""], strict=True)
    body = "".join((block or separator) + line for block, separator, line in segments).strip("\n")
    checksum_comment = _CHECKSUM_COMMENT.format(" ".join(key_checksums), " ".join(line_checksums))
    return f"{format_front_matter(merged_metadata)}\n{body}\n\n{checksum_comment}\n"


def format_front_matter(metadata: dict[str, Any]) -> str:
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True, width=1 << 20)}---\n"


def _merge_metadata(current: dict[str, Any], previous: dict[str, Any], generated_checksums: set[str]) -> dict[str, Any]:
    """Return `current` with the user's values from `previous`: those that are not in `generated_checksums`."""
    overrides = {}
    for key, value in previous.items():
        if key == "tags":
            unique_tags = {repr(tag): tag for tag in current[key] + to_list(value)}  # a tag may be unhashable
            overrides[key] = list(unique_tags.values())
        elif key != MODEL_INDEX_KEY and _compute_key_checksum(key, value) not in generated_checksums:
            # A user's value is kept until the generated value changes, as it does with a new source license.
            has_changed = key in current and _compute_key_checksum(key, current[key]) not in generated_checksums
            if key in _USER_PRECEDENCE_KEYS or not has_changed:
                overrides[key] = value
    license_id = overrides.get("license", current["license"])
    if current["license"] != license_id:
        current = _drop_license_details(current)
    if previous.get("license", license_id) != license_id:
        overrides = _drop_license_details(overrides)
    return current | overrides


def _drop_license_details(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in _LICENSE_DETAIL_KEYS}


def _parse_card(content: bytes) -> _ParsedCard:
    try:
        text = "\n".join(content.decode("utf-8-sig").splitlines()) + "\n"
    except UnicodeError:
        raise ConfigError("The model card README.md is not UTF-8 text. Save it as UTF-8.") from None
    comment = _CHECKSUM_PATTERN.search(text)
    key_checksums = comment[1].split() if comment else []
    line_checksums = comment[2].split() if comment else []
    if max(text.count("\n"), len(line_checksums)) > MAX_LINE_COUNT:
        raise ConfigError(f"The model card README.md is over the limit of {MAX_LINE_COUNT:,} lines. Shorten it.")

    text = _CHECKSUM_PATTERN.sub("", text)
    if front_matter := _FRONT_MATTER_PATTERN.match(text):
        metadata = _load_metadata(front_matter[1])
        if metadata is not None:  # invalid front matter is kept as text
            return _ParsedCard(metadata, text[front_matter.end() :], key_checksums, line_checksums)
    return _ParsedCard({}, text, key_checksums, line_checksums)


def _load_metadata(front_matter: str) -> dict[str, Any] | None:
    """Return the front matter with native YAML types, or None if it is not a valid mapping. Raise if over a limit."""
    try:
        if isinstance(parse_yaml(front_matter, "The front matter of README.md"), dict):
            return yaml.load(front_matter, _MetadataLoader)
    except YamlLimitError:
        raise
    except (ValueError, LookupError, yaml.YAMLError):  # PyYAML raises built-in errors for `!!int x` and `!!bool x`
        pass
    return None


class _MetadataLoader(yaml.SafeLoader):
    """Reads long scalars as strings: a base-60 integer such as 1:1:...:1 takes quadratic time to construct."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and len(node.value) > MAX_NUMBER_LENGTH:
            return node.value
        return super().construct_object(node, deep)


def _split_lines(text: str) -> tuple[list[str], list[str]]:
    """Return the non-blank lines, and the whitespace before each line and after the last."""
    tokens = re.split(r"(?m)^([^\S\n]*\S.*)$", "\n\n" + text.strip("\n") + "\n\n")
    return tokens[1::2], tokens[::2]


def _find_user_blocks(card: _ParsedCard, new_checksums: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the index of the new line that each block of user lines precedes, and the block with its whitespace."""
    lines, separators = _split_lines(card.text)
    actual_checksums = [_compute_line_checksum(line) for line in lines]
    new_indices = _map_line_indices(card.line_checksums, new_checksums)
    user_edits = SequenceMatcher(None, card.line_checksums, actual_checksums).get_opcodes()
    for operation, _, next_line_index, start, stop in user_edits:
        if operation in ("insert", "replace"):
            block = "".join(separators[index] + lines[index] for index in range(start, stop)) + separators[stop]
            yield new_indices[next_line_index], block


def _map_line_indices(old_checksums: list[str], new_checksums: list[str]) -> list[int]:
    """Return the index in the new card of each previously generated line, followed by that of the end."""
    new_indices = []
    matcher = SequenceMatcher(None, old_checksums, new_checksums)
    for _, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        # Replaced lines correspond by offset, so that user text keeps its position when the template is reworded.
        new_indices += [min(new_start + offset, new_stop) for offset in range(old_stop - old_start)]
    return [*new_indices, len(new_checksums)]


def _merge_blocks(first: str, second: str) -> str:
    """Join two user blocks at one position, as from the local and the remote card, without duplicate paragraphs."""
    if first.strip() in second or second.strip() in first:
        return max(second, first, key=len)
    first_paragraphs = set(first.strip("\n").split("\n\n"))
    new_paragraphs = [paragraph for paragraph in second.strip("\n").split("\n\n") if paragraph not in first_paragraphs]
    return "\n\n".join([first.rstrip("\n"), *new_paragraphs]) + "\n\n"


def _compute_line_checksum(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()) >> 8:06x}"


def _compute_key_checksum(key: object, value: object) -> str:
    return _compute_line_checksum(repr((key, value)))
