"""Text formatting, normalization and Markdown escaping."""

import re
import unicodedata

# Markdown's special characters, an underscore at a word boundary, an emoji code's colon, and a leading list marker.
_MARKDOWN_SYNTAX = re.compile(r"([\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|^[-+=])")
_NUMBERED_LIST_OR_LINK = re.compile(r"(^\d+|www)([.)])", re.IGNORECASE)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message without its period, for quoting in another message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def normalize_unicode(name: str) -> str:
    """Return the NFC form of `name`. macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", name)


def escape_markdown(text: str) -> str:
    """Return Markdown that renders as the literal `text`, on one line."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\1", collapse_whitespace(text))
    escaped = _NUMBERED_LIST_OR_LINK.sub(r"\1\\\2", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace and unprintable characters with one space."""
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable_text.split())
