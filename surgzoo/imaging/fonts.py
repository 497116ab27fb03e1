"""Fonts for user-supplied text in images, and numbered substitutes where no installed font has the glyphs."""

import io
import threading
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw, ImageFont

from surgzoo.classes import Color
from surgzoo.utils.console import console

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WHITE = (255, 255, 255)

_NONCHARACTER = "\ufdd0"  # only a placeholder font, such as Last Resort, has a glyph for it

_label_lock = threading.Lock()


def load_font(size: int, text: str = "") -> ImageFont.FreeTypeFont:
    """Return a font that has the glyphs of `text`, or else the default font."""
    return _load_font_file(_find_font_file(text) or _get_default_font_file(), size)


def draw_text(image: Image.Image, position: tuple[int, int], text: str, size: int, color: Color = WHITE) -> None:
    """Draw one line with its top left corner at `position`. All fonts use one baseline, whatever their ascent."""
    left, top = position
    ImageDraw.Draw(image).text((left, top + size), text, color, load_font(size, text), anchor="ls")


def make_labels(texts: Sequence[str], noun: str, start: int = 0) -> tuple[str, ...]:
    """Return the texts, with "<noun> <number>" for each that no font can draw. The key is printed once."""
    with _label_lock:
        return _make_labels(tuple(texts), noun, start)


def encode_figure(figure: "Figure") -> bytes:
    """Render a matplotlib figure as a PNG, with each text in a font that has its glyphs."""
    from matplotlib.text import Text

    for artist in figure.findobj(Text):
        text = _replace_missing_glyphs(artist.get_text())
        artist.set_text(text)
        if not text.isascii():
            artist.get_fontproperties().set_file(_find_font_file(text))
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # Matplotlib measures the line height with the letters "lp", which a font for one script may lack.
        warnings.filterwarnings("ignore", r"Glyph \d+ \([lp]\) missing")
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _replace_missing_glyphs(text: str) -> str:
    """Return `text` if a font can draw it, and otherwise with "?" for each character that the default font lacks."""
    if _find_font_file(text):
        return text
    default_file = _get_default_font_file()
    return "".join(character if _has_glyphs(default_file, character) else "?" for character in text)


@lru_cache(64)
def _make_labels(texts: tuple[str, ...], noun: str, start: int) -> tuple[str, ...]:
    labels = []
    substitutions = []
    for number, text in enumerate(texts, start):
        label = " ".join(text.split())
        if not _find_font_file(label):
            substitutions.append(f"{noun} {number} = {label}")
            label = f"{noun} {number}"
        labels.append(label)
    if substitutions:
        key = "; ".join(substitutions)
        console.print(f"No installed font has the glyphs of these names, so images show numbers: {key}")
    return tuple(labels)


@lru_cache(1024)
def _find_font_file(text: str) -> str | None:
    default_file = _get_default_font_file()
    if text.isascii() or _has_glyphs(default_file, text):
        return default_file
    return next((file for file in _list_system_fonts() if _has_glyphs(file, text)), None)


def _has_glyphs(file: str, text: str) -> bool:
    from matplotlib.font_manager import get_font

    font = get_font(file)
    return all(font.get_char_index(ord(character)) for character in text if character != "\n")


@cache
def _list_system_fonts() -> list[str]:
    """Return the installed scalable fonts, with upright, regular-weight and sans-serif ones first."""
    # Unlike matplotlib's font cache, this search sees a font that was installed after matplotlib's first use.
    from matplotlib.font_manager import findSystemFonts, get_font, ttfFontProperty

    sort_keys = {}
    for file in findSystemFonts():
        try:
            entry = ttfFontProperty(get_font(file))
        except (OSError, RuntimeError, ValueError):  # a corrupt file, or a bitmap font
            continue
        if not _has_glyphs(file, _NONCHARACTER):
            sort_keys[file] = (entry.style != "normal", entry.weight != 400, "sans" not in entry.name.lower(), file)
    return sorted(sort_keys, key=sort_keys.__getitem__)


@cache
def _get_default_font_file() -> str:
    # Matplotlib's DejaVu Sans covers accents, Greek and Cyrillic, which Pillow's own font does not. It is found
    # without importing matplotlib, which is slow.
    package_file = Path(find_spec("matplotlib").origin)  # type: ignore[arg-type, union-attr]
    return str(package_file.with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf")


@lru_cache(64)
def _load_font_file(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)
