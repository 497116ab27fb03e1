"""Limits on the time and memory needed to rasterize one frame. All are checked before any shape is rasterized."""

from typing import NamedTuple

MAX_SHAPES = 10_000  # per frame
MAX_COORDINATE = 1_000_000
MAX_ROW_CROSSINGS = 500  # per polygon; OpenCV and Pillow take quadratic time in the edges that cross one pixel row


class Cost(NamedTuple):
    """The quantities that rasterization time and memory scale with."""

    ring_count: int = 0
    point_count: int = 0
    outline_length: float = 0
    box_area: int = 0  # the number of pixels that are decoded or filled

    def add(self, other: "Cost") -> "Cost":
        """Return the element-wise sum."""
        return Cost._make(map(sum, zip(self, other, strict=True)))


FRAME_LIMIT = Cost(ring_count=20_000, point_count=500_000, outline_length=5_000_000, box_area=1_000_000_000)
SHAPE_LIMIT = FRAME_LIMIT._replace(point_count=100_000, outline_length=2_000_000)

_COST_UNITS = ("rings", "points", "pixels of outline", "pixels of bounding boxes")


class LimitError(ValueError):
    """An annotation is valid, but too large to rasterize."""


def check_cost(cost: Cost, limit: Cost, subject: str) -> None:
    """Raise `LimitError` if any field of `cost` exceeds `limit`. `subject` begins the message."""
    for amount, maximum, unit in zip(cost, limit, _COST_UNITS, strict=True):
        if amount > maximum:
            raise LimitError(f"{subject} is over the limit of {maximum:,} {unit}")
