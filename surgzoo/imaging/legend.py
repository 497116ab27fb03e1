"""The class legend: a band below an overlay, so that it never covers the image."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from surgzoo.classes import ClassTable, Color
from surgzoo.imaging.fonts import draw_text, load_font, make_labels

MIN_FONT_SIZE = 12

_MAX_LABEL_LENGTH = 60
_MIN_HEIGHT_LIMIT = 160  # pixels that the band may use even below a smaller frame


class _Entry(NamedTuple):
    label: str
    color: Color | None = None  # of the swatch


class _Layout(NamedTuple):
    """The dimensions of a band, in pixels."""

    width: int
    font_size: int

    @property
    def row_height(self) -> int:
        return self.font_size * 3 // 2

    @property
    def margin(self) -> int:
        return self.font_size // 3

    def get_label_offset(self, entry: _Entry) -> int:
        return self.font_size + self.margin if entry.color else 0

    def measure_entry(self, entry: _Entry) -> int:
        label_width = round(load_font(self.font_size, entry.label).getlength(entry.label))
        return self.get_label_offset(entry) + label_width


def render_legend(
    class_table: ClassTable,
    frame_size: Sequence[int],
    class_ids: Iterable[int] | None = None,
    remark: str = "",
) -> np.ndarray:
    """Render a legend at the frame's width, with a font size that scales with the frame.

    The height does not depend on `class_ids` or on the text of `remark`, so frames of one size get overlays of one
    size. Classes beyond the height limit are only counted. Bands are cached, so a video renders its legend once.

    Args:
        class_table: The class names and colors. The background is omitted.
        frame_size: The frame's height and width.
        class_ids: The classes to list. The default is all.
        remark: A line of text, which gets its own row below the classes.

    Returns:
        A uint8 RGB array, which the caller must not modify.
    """
    height, width = frame_size
    layout = _Layout(width, font_size=max(MIN_FONT_SIZE, min(width // 60, height // 24)))
    labels = make_labels(class_table.names, "class")
    entry_by_id = {
        class_id: _Entry(label[:_MAX_LABEL_LENGTH], color)
        for class_id, (label, color) in enumerate(zip(labels, class_table.colors, strict=True))
        if class_id != class_table.background
    }
    all_entries = tuple(entry_by_id.values())
    entries = all_entries
    if class_ids is not None:
        entries = tuple(entry_by_id[class_id] for class_id in class_ids if class_id in entry_by_id)
    max_height = max(height, _MIN_HEIGHT_LIMIT)
    row_count = min(len(_wrap_entries(all_entries, layout)), max_height // layout.row_height)
    band = _render_rows(entries, row_count, layout)
    if not remark:
        return band
    # A live source changes the remark in every frame, so its row bypasses the cache.
    remark_row = Image.new("RGB", (width, layout.row_height))
    draw_text(remark_row, (layout.margin, 0), remark[:_MAX_LABEL_LENGTH], layout.font_size)
    return np.concatenate([band, np.asarray(remark_row)])


@lru_cache(16)
def _render_rows(entries: tuple[_Entry, ...], row_count: int, layout: _Layout) -> np.ndarray:
    rows = _wrap_entries(entries, layout)
    if len(rows) > row_count:
        visible_rows = rows[: row_count - 1]
        omitted_count = len(entries) - sum(map(len, visible_rows))
        rows = [*visible_rows, [(layout.margin, _Entry(f"+ {omitted_count} more"))]]
    band = Image.new("RGB", (layout.width, row_count * layout.row_height + layout.margin))
    for row_index, row in enumerate(rows):
        top = layout.margin + row_index * layout.row_height
        for left, entry in row:
            if entry.color:
                swatch_top = top + layout.font_size // 8
                band.paste(entry.color, (left, swatch_top, left + layout.font_size, swatch_top + layout.font_size))
            draw_text(band, (left + layout.get_label_offset(entry), top), entry.label, layout.font_size)
    return np.asarray(band)


@lru_cache(16)
def _wrap_entries(entries: tuple[_Entry, ...], layout: _Layout) -> list[list[tuple[int, _Entry]]]:
    """Return the rows, each with the left edge of its entries. An entry wider than the band gets its own row."""
    rows: list[list[tuple[int, _Entry]]] = []
    left = layout.margin
    for entry in entries:
        entry_width = layout.measure_entry(entry)
        if not rows or left + entry_width + layout.margin > layout.width:
            rows.append([])
            left = layout.margin
        rows[-1].append((left, entry))
        left += entry_width + layout.font_size
    return rows
