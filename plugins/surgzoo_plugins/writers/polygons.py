"""Traces a connected component as one polygon through the centers of its boundary pixels."""

from itertools import compress

import cv2
import numpy as np

from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.limits import LimitError

# A more intricate polygon cannot be edited by hand.
MAX_HOLES = 64
MAX_VERTICES = 10_000


def trace_polygon(pixels: np.ndarray) -> np.ndarray | None:
    """Return the (x, y) vertices of a polygon that Pillow draws as exactly `pixels`, or None if none is found."""
    contours, hierarchy = cv2.findContours(pixels.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parent_indices = hierarchy[0, :, 3]
    outlines = [contour[:, 0] for contour in compress(contours, parent_indices < 0)]
    holes = [contour[:, 0] for contour in compress(contours, parent_indices >= 0)]
    if len(outlines) > 1 or len(holes) > MAX_HOLES:
        return None
    ring = outlines[0]
    for hole in sorted(holes, key=lambda points: points[:, 1].min()):
        ring = _join_hole(ring, hole)
    vertices = _remove_collinear_points(ring)
    return vertices if 3 <= len(vertices) <= MAX_VERTICES and _is_exact(vertices, pixels) else None


def _join_hole(ring: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Connect the top of `hole` to the nearest point of `ring` above it, by a seam of zero width.

    The seam crosses only foreground, provided that all higher holes are already part of `ring`.
    """
    hole = np.roll(hole, -hole[:, 1].argmin(), axis=0)
    x, y = hole[0]
    indices_above = np.flatnonzero((ring[:, 0] == x) & (ring[:, 1] <= y))
    index = indices_above[ring[indices_above, 1].argmax()]
    return np.concatenate([ring[: index + 1], hole, hole[:1], ring[index:]])


def _remove_collinear_points(ring: np.ndarray) -> np.ndarray:
    """Every edge of `ring` is horizontal, vertical or diagonal, so its signs identify its direction."""
    ring = ring[(ring != np.roll(ring, 1, axis=0)).any(1)]
    directions = np.sign(np.roll(ring, -1, axis=0) - ring)
    return ring[(directions != np.roll(directions, 1, axis=0)).any(1)]


def _is_exact(vertices: np.ndarray, pixels: np.ndarray) -> bool:
    height, width = pixels.shape
    try:
        region = rasterization.create_pillow_polygon(vertices, (), (height, width))
        return np.array_equal(region.rasterize(), pixels)
    except LimitError:
        return False
