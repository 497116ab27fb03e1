"""The format-independent representation of one frame's annotation."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from surgzoo.classes import Color
from surgzoo.imaging import MAX_PIXELS
from surgzoo.utils import normalize_unicode
from surgzoo_plugins.annotations.limits import MAX_SHAPES, LimitError
from surgzoo_plugins.annotations.rasterization import Region
from surgzoo_plugins.annotations.rle import Size

# A "region" segments its object, a "box" only bounds it, and a "mark" (a point or a line) has no area.
# These strings are keys in the dataset cache.
ShapeKind = Literal["region", "box", "mark"]

ShapeCounts = dict[str, dict[str, int]]  # by shape kind, then by label


class Shape(NamedTuple):
    """One annotated object. Its geometry is not parsed until `create_region` is called."""

    label: str
    kind: ShapeKind
    create_region: Callable[[Size], Region] | None = None


class Annotation(NamedTuple):
    """The size and the shapes of one frame."""

    size: Size | None  # None if the format does not state it, so that the image has to be opened
    shapes: Sequence[Shape]  # in z-order, bottom first
    is_ordered: bool = True  # False if the format defines no z-order

    def count_shapes(self) -> ShapeCounts:
        counts: ShapeCounts = {"region": Counter(), "box": Counter(), "mark": Counter()}
        for shape in self.shapes:
            counts[shape.kind][shape.label] += 1
        return counts


def create_annotation(height: object, width: object, shapes: Sequence[Shape], is_ordered: bool = True) -> Annotation:
    """Check the limits on size and shape count. `height` and `width` are numbers, numeric strings or None."""
    if len(shapes) > MAX_SHAPES:
        raise LimitError(f"a frame with {len(shapes):,} shapes is over the limit of {MAX_SHAPES:,} shapes")
    if height is None and width is None:
        return Annotation(None, shapes, is_ordered)
    row_count = int(float(str(height)))
    column_count = int(float(str(width)))
    if row_count < 1 or column_count < 1 or row_count * column_count > MAX_PIXELS:
        raise ValueError(f"a frame of {row_count}x{column_count} is empty or over the limit of {MAX_PIXELS:,} pixels")
    return Annotation((row_count, column_count), shapes, is_ordered)


def parse_label(name: object) -> str:
    """Return `name` in NFC form, with its whitespace collapsed."""
    label = " ".join(normalize_unicode(str(name)).split())
    if name is None or not label:
        raise ValueError(f"expected a non-empty label, got {name!r}")
    return label


def parse_hex_color(text: str | None) -> Color | None:
    """Return the RGB color of `#rrggbb`, or None if `text` is empty."""
    channels = bytes.fromhex((text or "").lstrip("#"))
    return (channels[0], channels[1], channels[2]) if channels else None
