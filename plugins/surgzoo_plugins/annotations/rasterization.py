"""Converts geometry to pixels. Each `create_*` function takes the frame's `size` and returns a `Region`."""

import base64
import io
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from surgzoo.imaging import MAX_PIXELS
from surgzoo_plugins.annotations.limits import (
    MAX_COORDINATE,
    MAX_ROW_CROSSINGS,
    SHAPE_LIMIT,
    Cost,
    LimitError,
    check_cost,
)
from surgzoo_plugins.annotations.rle import Box, Size, check_runs, decode_runs, find_foreground_box, parse_runs

_MIN_RING_POINTS = 3  # a ring with fewer has no area
_ELLIPSE_VERTEX_COUNT = 360

_PNG_SIGNATURE = b"\x89PNG"
_PNG_HEADER = struct.Struct(">16xII")  # the width and height in the IHDR chunk
_MAX_PNG_BYTES_PER_PIXEL = 9  # uncompressed: 8 for 16-bit RGBA, and at most 1 for the row's filter type
_MAX_PNG_METADATA_BYTES = 1 << 20


class Region(NamedTuple):
    """A shape whose cost is known before it is rasterized. Only its bounding box is ever allocated."""

    box: Box  # clipped to the frame
    cost: Cost
    rasterize: Callable[[], np.ndarray]  # returns a boolean array with the size of `box`

    @property
    def is_empty(self) -> bool:
        return 0 in _get_size(self.box)


EMPTY_REGION = Region((slice(0, 0), slice(0, 0)), Cost(), lambda: np.zeros((0, 0), bool))


def parse_points(coordinates: Any) -> np.ndarray:
    """Return an (N, 2) array of (x, y), from pairs or from a flat list."""
    points = np.asarray(coordinates, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    if np.abs(points).max(initial=0) > MAX_COORDINATE:
        raise LimitError(f"a coordinate is over the limit of {MAX_COORDINATE:,}")
    return points


def rotate_points(offsets: np.ndarray, center: np.ndarray, radians: float) -> np.ndarray:
    """Return the points at `offsets` from `center`, rotated clockwise in image coordinates."""
    cos = np.cos(radians)
    sin = np.sin(radians)
    return center + offsets @ np.array([[cos, sin], [-sin, cos]])


def compute_corners(coordinates: Any, radians: float = 0) -> np.ndarray:
    """Return the corners of the bounding box of `coordinates`, rotated about its center."""
    points = parse_points(coordinates)
    top_left = points.min(0)
    bottom_right = points.max(0)
    offsets = (bottom_right - top_left) / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    return rotate_points(offsets, (top_left + bottom_right) / 2, radians)


def compute_ellipse(center: np.ndarray, radii: np.ndarray, radians: float) -> np.ndarray:
    """Return the vertices of a polygon that approximates an ellipse, rotated about its center."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    return rotate_points(radii * np.column_stack([np.cos(angles), np.sin(angles)]), center, radians)


def merge_regions(regions: Iterable[Region]) -> Region:
    """Return the union of `regions`. `SHAPE_LIMIT` applies to their total cost."""
    visible_regions = []
    cost = Cost()
    for region in regions:
        cost = cost.add(region.cost)
        check_cost(cost, SHAPE_LIMIT, "a shape")
        if not region.is_empty:
            visible_regions.append(region)
    if not visible_regions:
        return EMPTY_REGION._replace(cost=cost)
    if len(visible_regions) == 1:
        return visible_regions[0]._replace(cost=cost)
    rows = _merge_slices([region.box[0] for region in visible_regions])
    columns = _merge_slices([region.box[1] for region in visible_regions])
    height, width = _get_size((rows, columns))

    def rasterize() -> np.ndarray:
        union = np.zeros((height, width), bool)
        for region in visible_regions:
            union[_shift_box(region.box, columns.start, rows.start)] |= region.rasterize()
        return union

    return Region((rows, columns), cost.add(Cost(box_area=height * width)), rasterize)


def create_pillow_region(
    rings: Sequence[np.ndarray],
    draw_rings: Callable[[ImageDraw.ImageDraw, list[list[float]]], object],
    size: Size,
    margin: int = 1,
) -> Region:
    """Return the region that `draw_rings` draws.

    It receives the flat coordinates of each ring, and must stay within `margin` pixels of their bounding box.
    """
    box, cost = _measure_rings(rings, size, margin)
    rows, columns = box

    def rasterize() -> np.ndarray:
        # Only y is shifted, because Pillow's rounding of x depends on its magnitude.
        shifted_rings = [(ring - (0, rows.start)).ravel().tolist() for ring in rings]
        canvas = Image.new("1", (columns.stop, rows.stop - rows.start))
        draw_rings(ImageDraw.Draw(canvas), shifted_rings)
        return np.asarray(canvas.crop((columns.start, 0, *canvas.size)))

    return Region(box, cost, rasterize)


def create_pillow_polygon(exterior: Any, holes: Sequence[Any], size: Size) -> Region:
    """Fill a polygon as LabelMe and the Cataract-1K scripts do."""

    def draw_rings(draw: ImageDraw.ImageDraw, rings: list[list[float]]) -> None:
        draw.polygon(rings[0], fill=1)
        for hole in rings[1:]:
            draw.polygon(hole, fill=0)

    rings = _parse_polygon(exterior, holes, size)
    return create_pillow_region(rings, draw_rings, size) if rings else EMPTY_REGION


def create_opencv_polygon(exterior: Any, holes: Sequence[Any], size: Size) -> Region:
    """Fill a polygon as Supervisely's SDK does: coordinates are rounded down, and a ring includes its boundary."""
    import cv2

    rings = _parse_polygon(exterior, holes, size)
    if not rings:
        return EMPTY_REGION
    box, cost = _measure_rings(rings, size)
    rows, columns = box

    def rasterize() -> np.ndarray:
        origin = (columns.start, rows.start)
        vertices = [(np.floor(ring) - origin).astype(np.int32) for ring in rings]
        canvas = np.zeros(_get_size(box), np.uint8)
        cv2.fillPoly(canvas, vertices[:1], (1,))
        cv2.fillPoly(canvas, vertices[1:], (0,))
        return canvas.view(bool)

    return Region(box, cost, rasterize)


def create_coco_polygons(rings: Sequence[Any], size: Size) -> Region:
    """Fill the union of `rings` as COCO and CVAT do: a pixel is included if its center is inside."""
    return merge_regions(_create_coco_polygon(parse_points(ring), size) for ring in rings)


def create_rectangle(coordinates: Any, size: Size) -> Region:
    """Fill the bounding box of `coordinates`, including its edges."""
    points = parse_points(coordinates)
    if not len(points):
        return EMPTY_REGION
    corners = np.array([points.min(0), points.max(0)])
    return create_pillow_region([corners], lambda draw, rings: draw.rectangle(rings[0], fill=1), size)


def create_coco_mask(counts: Any, size: Size) -> Region:
    """Decode a column-major RLE that covers the frame."""
    lengths = parse_runs(counts)
    check_runs(lengths, size)
    columns, rows = find_foreground_box(lengths, size[0])
    box = (rows, columns)
    return Region(box, Cost(box_area=_get_area(box)), lambda: _decode_column_major(lengths, size, box))


def create_row_major_mask(lengths: np.ndarray, size: Size) -> Region:
    """Decode a row-major RLE that covers the frame."""
    check_runs(lengths, size)
    box = find_foreground_box(lengths, size[1])
    return Region(box, Cost(box_area=_get_area(box)), lambda: decode_runs(lengths, size[1], box))


def create_cvat_mask(counts: Any, width: int, origin: Any, size: Size) -> Region:
    """Decode a row-major RLE that covers a patch of `width` whose top left corner is at `origin`."""
    lengths = parse_runs(counts)
    height = int(lengths.sum()) // max(1, width)
    check_runs(lengths, (height, width))
    box, patch_box = _locate_patch((height, width), origin, size)
    return Region(box, Cost(box_area=_get_area(box)), lambda: decode_runs(lengths, width, patch_box))


def create_png_mask(data: str, origin: Any, size: Size) -> Region:
    """Decode a base64 PNG, optionally zlib-compressed, whose top left corner is at `origin`."""
    width, height = _PNG_HEADER.unpack_from(_decode_png_bytes(data, _PNG_HEADER.size))
    box, (rows, columns) = _locate_patch((height, width), origin, size)

    def rasterize() -> np.ndarray:
        max_length = _MAX_PNG_BYTES_PER_PIXEL * width * height + _MAX_PNG_METADATA_BYTES
        content = _decode_png_bytes(data, max_length)
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            if image.size != (width, height):
                raise ValueError("the PNG header of a bitmap is corrupt")
            patch = image.crop((columns.start, rows.start, columns.stop, rows.stop))
        if patch.has_transparency_data:
            patch = patch.convert("RGBA").getchannel("A")
        return np.atleast_3d(np.asarray(patch)).max(2) > 0

    return Region(box, Cost(box_area=width * height), rasterize)


def _create_coco_polygon(ring: np.ndarray, size: Size) -> Region:
    from pycocotools.mask import frPyObjects

    if len(ring) < _MIN_RING_POINTS:
        return EMPTY_REGION
    box, cost = _measure_rings([ring], size)

    def rasterize() -> np.ndarray:
        (rle,) = frPyObjects([ring.ravel().tolist()], *size)
        return _decode_column_major(parse_runs(rle["counts"].decode()), size, box)

    return Region(box, cost, rasterize)


def _decode_png_bytes(data: str, max_length: int) -> bytes:
    """Return the PNG in the base64 string `data`. zlib decompression stops at `max_length` bytes."""
    content = base64.b64decode(data)
    if not content.startswith(_PNG_SIGNATURE):
        content = zlib.decompressobj().decompress(content, max_length)
    if not content.startswith(_PNG_SIGNATURE) or len(content) < _PNG_HEADER.size:
        raise ValueError("a bitmap is not a PNG")
    return content


def _decode_column_major(lengths: np.ndarray, size: Size, box: Box) -> np.ndarray:
    rows, columns = box
    return decode_runs(lengths, size[0], (columns, rows)).T


def _parse_polygon(exterior: Any, holes: Sequence[Any], size: Size) -> list[np.ndarray]:
    """Return the rings that have an area, `exterior` first, or an empty list if `exterior` has no area."""
    exterior_points = parse_points(exterior)
    if len(exterior_points) < _MIN_RING_POINTS:
        return []
    check_cost(Cost(ring_count=1 + len(holes)), SHAPE_LIMIT, "a shape")
    hole_rings = [points for points in map(parse_points, holes) if len(points) >= _MIN_RING_POINTS]
    rings = [exterior_points, *hole_rings]
    edge_count = sum(map(len, rings))
    if edge_count > MAX_ROW_CROSSINGS and _count_row_crossings(rings, size[0]) > MAX_ROW_CROSSINGS:
        raise LimitError(f"a polygon is over the limit of {MAX_ROW_CROSSINGS} edges that cross one pixel row")
    return rings


def _count_row_crossings(rings: Sequence[np.ndarray], height: int) -> int:
    """Return the largest number of edges that cross one row. Rows outside the frame count as one on each side."""
    edge_ys = np.concatenate([np.column_stack([ring[:, 1], np.roll(ring[:, 1], 1)]) for ring in rings])
    edge_rows = np.floor(edge_ys).astype(np.int64).clip(-1, height + 1) + 1
    start_rows, end_rows = np.sort(edge_rows).T
    start_counts = np.bincount(start_rows, minlength=height + 3)
    end_counts = np.bincount(end_rows, minlength=height + 3)
    return int((start_counts - end_counts).cumsum().max())


def _measure_rings(rings: Sequence[np.ndarray], size: Size, margin: int = 1) -> tuple[Box, Cost]:
    """Return the bounding box of `rings`, padded by `margin` and clipped to the frame, and their cost."""
    points = np.concatenate(rings)
    left, top = (np.floor(points.min(0)) - margin).astype(int).tolist()
    right, bottom = (np.ceil(points.max(0)) + margin + 1).astype(int).tolist()
    box = _clip_box(left, top, right, bottom, size)
    outline_length = sum(np.abs(np.diff(ring, axis=0, append=ring[:1])).sum() for ring in rings)
    return box, Cost(len(rings), len(points), outline_length, _get_area(box))


def _locate_patch(patch_size: Size, origin: Any, size: Size) -> tuple[Box, Box]:
    """Return the visible box of a patch, in frame coordinates and in patch coordinates."""
    height, width = patch_size
    if height * width > MAX_PIXELS:
        raise LimitError(f"a bitmap of {height}x{width} is over the limit of {MAX_PIXELS:,} pixels")
    left, top = parse_points(origin)[0].astype(int).tolist()
    box = _clip_box(left, top, left + width, top + height, size)
    return box, _shift_box(box, left, top)


def _clip_box(left: int, top: int, right: int, bottom: int, size: Size) -> Box:
    height, width = size
    return _clip_slice(top, bottom, height), _clip_slice(left, right, width)


def _clip_slice(start: int, stop: int, length: int) -> slice:
    return slice(min(max(start, 0), length), min(max(stop, 0), length))


def _merge_slices(slices: Sequence[slice]) -> slice:
    return slice(min(item.start for item in slices), max(item.stop for item in slices))


def _shift_box(box: Box, left: int, top: int) -> Box:
    """Return `box` relative to the origin (`left`, `top`)."""
    rows, columns = box
    return slice(rows.start - top, rows.stop - top), slice(columns.start - left, columns.stop - left)


def _get_size(box: Box) -> Size:
    rows, columns = box
    return rows.stop - rows.start, columns.stop - columns.start


def _get_area(box: Box) -> int:
    rows, columns = box
    return (rows.stop - rows.start) * (columns.stop - columns.start)
