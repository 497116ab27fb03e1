"""The contact sheet: a grid of frames with their ground truth overlaid, for checking a dataset visually."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from surgzoo.data.cache import compute_cache_key
from surgzoo.data.dataset import Dataset, Frame
from surgzoo.imaging.fonts import draw_text, load_font, make_labels
from surgzoo.imaging.legend import render_legend
from surgzoo.imaging.visualization import draw_overlay, resize_mask
from surgzoo.utils.files import write_files
from surgzoo.utils.parallel import map_threaded

COLUMN_COUNT = 4
DEFAULT_TILE_COUNT = 12
MAX_TILE_COUNT = 40

# Lengths in pixels.
TILE_WIDTH = 480
_MARGIN = 8
_CAPTION_HEIGHT = 26
_CAPTION_FONT_SIZE = 15
_TITLE_HEIGHT = 48
_TITLE_FONT_SIZE = 32

_MIN_ASPECT_RATIO = 0.25  # height over width
_MAX_ASPECT_RATIO = 1.5
_MAX_TEXT_LENGTH = 200  # characters
_LAYOUT_VERSION = "2"  # part of the cache key


def encode_sheet(dataset: Dataset, suffix: str, comment: str = "") -> bytes:
    """Return the contact sheet as a PNG if `suffix` is ".png", and as a JPEG otherwise."""
    image_format = "PNG" if suffix.lower() == ".png" else "JPEG"
    buffer = io.BytesIO()
    _draw_sheet(dataset, _select_frames(dataset)).save(buffer, image_format, quality=90, comment=comment)
    return buffer.getvalue()


def write_cached_sheet(dataset: Dataset, path: Path) -> None:
    """Write a JPEG into the cache, unless the comment of the existing file contains the current cache key."""
    sources = [source for frame in _select_frames(dataset) for source in frame.sources]
    settings = ascii((_format_title(dataset), dataset.table, dataset.decodings))
    cache_key = compute_cache_key([_LAYOUT_VERSION, settings, *sources])
    if cache_key and path.is_file() and cache_key.encode() in path.read_bytes():
        return
    write_files({path: encode_sheet(dataset, ".jpg", cache_key or "")}, durable=False)


def _select_frames(dataset: Dataset) -> list[Frame]:
    """Select the frame with the most pixels of each class, rarest class first, and then evenly spaced frames."""
    pixel_counts = dataset.count_pixels(dataset.frames)
    class_totals = pixel_counts.sum(axis=0)
    class_ids = [class_id for class_id in class_totals.argsort() if class_totals[class_id]]
    indices = dict.fromkeys(pixel_counts[:, class_id].argmax() for class_id in class_ids)  # an ordered set
    row_count = math.ceil(len(indices) / COLUMN_COUNT)
    tile_count = min(MAX_TILE_COUNT, max(DEFAULT_TILE_COUNT, COLUMN_COUNT * row_count))
    # The second pass replaces the indices of the first that were already selected.
    for sample_count in (max(1, tile_count - len(indices)), tile_count):
        midpoints = (2 * np.arange(sample_count) + 1) * len(dataset.frames) // (2 * sample_count)
        indices |= dict.fromkeys(midpoints)
    return [dataset.frames[index] for index in sorted(list(indices)[:tile_count])]


def _draw_sheet(dataset: Dataset, frames: Sequence[Frame]) -> Image.Image:
    sizes = (dataset.inspections[frame.key].size for frame in frames)
    aspect_ratio = np.median([height / width for height, width in sizes])
    tile_height = round(TILE_WIDTH * np.clip(aspect_ratio, _MIN_ASPECT_RATIO, _MAX_ASPECT_RATIO))
    row_height = _CAPTION_HEIGHT + tile_height
    row_count = math.ceil(len(frames) / COLUMN_COUNT)
    sheet_width = TILE_WIDTH * min(COLUMN_COUNT, len(frames))
    grid_height = row_count * row_height

    # The title and the legend are above the grid, so that they occlude no part of a frame.
    legend = _draw_legend(dataset, frames, (grid_height, sheet_width))
    grid_top = _TITLE_HEIGHT + legend.height
    sheet = Image.new("RGB", (sheet_width, grid_top + grid_height))
    title = _truncate_start(_format_title(dataset), _TITLE_FONT_SIZE, sheet_width - 2 * _MARGIN)
    draw_text(sheet, (_MARGIN, _MARGIN), title, _TITLE_FONT_SIZE)
    sheet.paste(legend, (0, _TITLE_HEIGHT))

    captions = make_labels([frame.key for frame in frames], "frame", start=1)
    tiles = map_threaded(lambda frame: _draw_tile(dataset, frame, tile_height), frames, "Drawing")
    for index, (caption, tile) in enumerate(zip(captions, tiles, strict=True)):
        row, column = divmod(index, COLUMN_COUNT)
        left = column * TILE_WIDTH
        top = grid_top + row * row_height
        text = _truncate_start(caption, _CAPTION_FONT_SIZE, TILE_WIDTH - 2 * _MARGIN)
        draw_text(sheet, (left + _MARGIN, top + _MARGIN // 2), text, _CAPTION_FONT_SIZE)
        sheet.paste(tile, (left, top + _CAPTION_HEIGHT))
    return sheet


def _draw_tile(dataset: Dataset, frame: Frame, tile_height: int) -> Image.Image:
    image = frame.open_image()
    reduction_factor = max(1, min(image.size) // TILE_WIDTH)
    image = ImageOps.contain(image.reduce(reduction_factor), (TILE_WIDTH, tile_height))
    mask = resize_mask(dataset.read_mask(frame), image.size)
    return Image.fromarray(draw_overlay(np.array(image), mask, dataset.table))


def _draw_legend(dataset: Dataset, frames: Sequence[Frame], grid_size: tuple[int, int]) -> Image.Image:
    """Draw the legend of the classes that occur in `frames`, for a grid of `grid_size` (height, width)."""
    *class_totals, ignored_total = dataset.count_pixels(frames).sum(axis=0)
    class_ids = np.flatnonzero(class_totals).tolist()
    remark = "Ignored pixels are gray." if ignored_total else ""
    return Image.fromarray(render_legend(dataset.table, grid_size, class_ids, remark))


def _format_title(dataset: Dataset) -> str:
    listing = dataset.listing
    directory_name = listing.root.resolve().name if listing.root else ""
    (name,) = make_labels([listing.name or directory_name], "dataset", start=1)
    qualifier = " (synthetic)" if listing.synthetic else ""
    return f"{name}{qualifier}: ground truth"


def _truncate_start(text: str, font_size: int, max_width: int) -> str:
    """Drop leading characters until `text` fits `max_width`, since the end of a path identifies the frame."""
    truncated_text = text[-_MAX_TEXT_LENGTH:]
    font = load_font(font_size, text)
    while font.getlength(truncated_text) > max_width:
        truncated_text = "..." + truncated_text[4:]
    return truncated_text
