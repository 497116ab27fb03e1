"""YOLO label files. Each row is a class index and a polygon or a box, in fractions of the image size."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from surgzoo.errors import DatasetError
from surgzoo.utils import check_file_size, read_lines
from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.detection import read_head_and_tail
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import Annotation, Shape, ShapeCounts, create_annotation

MAX_LABEL_FILE_BYTES = 32 << 20

_BOX_LENGTH = 4  # the center, the width and the height
_MIN_POLYGON_LENGTH = 6
_QUADRILATERAL_LENGTH = 8
_RANGE_TOLERANCE = 0.01  # as in Ultralytics
_CORNER_TOLERANCE = 1e-4  # exports round to about six decimals

# Lenient, so that a malformed row gets its own error message.
_ROW_PATTERN = re.compile(rb"^(\xef\xbb\xbf|\xff\xfe)?[ \t]*[\w.-]+([ \t,;]+-?[\d.][\d.e+-]*){2}", re.MULTILINE)


class LabelSummary(TypedDict):
    """The dataset cache's entry for one label file."""

    shape_counts: ShapeCounts  # a label is the class index, in decimal
    parallelogram_count: int
    rotated_count: int  # of the parallelograms
    has_other_polygons: bool  # with more or fewer than four points


class _Row(NamedTuple):
    class_index: str
    values: np.ndarray


def is_label_file(file: Path) -> bool:
    return _ROW_PATTERN.search(read_head_and_tail(file)) is not None


def summarize_label_file(file: Path) -> LabelSummary:
    rows = _read_rows(file)
    polygons = [row.values for row in rows if len(row.values) != _BOX_LENGTH]
    quadrilaterals = [values.reshape(4, 2) for values in polygons if len(values) == _QUADRILATERAL_LENGTH]
    parallelograms = list(filter(_is_parallelogram, quadrilaterals))
    return {
        "shape_counts": _create_annotation(rows, {}).count_shapes(),
        "parallelogram_count": len(parallelograms),
        "rotated_count": sum(map(_is_rotated, parallelograms)),
        "has_other_polygons": len(quadrilaterals) < len(polygons),
    }


def read_label_file(file: Path, name_by_index: Mapping[str, str]) -> Annotation:
    return _create_annotation(_read_rows(file), name_by_index)


def _create_annotation(rows: list[_Row], name_by_index: Mapping[str, str]) -> Annotation:
    shapes = []
    for class_index, values in rows:
        label = name_by_index.get(class_index, class_index)
        if len(values) == _BOX_LENGTH:
            shapes.append(Shape(label, "box", partial(_create_box, values)))
        else:
            shapes.append(Shape(label, "region", partial(_create_polygon, values)))
    return create_annotation(None, None, shapes, is_ordered=False)


def _read_rows(file: Path) -> list[_Row]:
    check_file_size(file, MAX_LABEL_FILE_BYTES)
    rows = []
    for line in read_lines(file):
        try:
            rows.append(_parse_row(line))
        except ValueError as error:
            raise DatasetError(f"{file}: the row {line[:40]!r} {error}.") from None
    return rows


def _parse_row(line: str) -> _Row:
    try:
        numbers = np.array(line.split(), float)
    except ValueError:
        raise ValueError("must contain only numbers, with decimal points and separated by spaces") from None
    class_index = float(numbers[0])
    values = numbers[1:]
    if class_index < 0 or not class_index.is_integer():
        raise ValueError("must start with a class index, an integer of at least 0")
    is_in_range = values.min(initial=0) >= -_RANGE_TOLERANCE and values.max(initial=0) <= 1 + _RANGE_TOLERANCE
    has_valid_length = len(values) == _BOX_LENGTH or (len(values) >= _MIN_POLYGON_LENGTH and len(values) % 2 == 0)
    if is_in_range and has_valid_length:
        return _Row(str(int(class_index)), values.astype(np.float32))
    if _is_pose(values):
        raise ValueError("is a pose, a box with keypoints, which defines no mask. Export a segmentation format")
    if not has_valid_length:
        raise ValueError(
            f"has {len(values)} values after its class, expected the x and y of at least 3 points. "
            "Export it without confidences and track ids"
        )
    raise ValueError("has a coordinate outside 0 to 1. Divide pixel coordinates by the image's width and height")


def _is_pose(values: np.ndarray) -> bool:
    """Return whether the values after a box are keypoints: x, y and a visibility of 0, 1 or 2."""
    keypoints = values[_BOX_LENGTH:]
    return len(keypoints) > 0 and len(keypoints) % 3 == 0 and bool(np.isin(keypoints[2::3], (0, 1, 2)).all())


def _is_parallelogram(corners: np.ndarray) -> bool:
    """A rotated rectangle is a parallelogram once its coordinates are normalized."""
    return bool(np.abs(corners[0] + corners[2] - corners[1] - corners[3]).max() < _CORNER_TOLERANCE)


def _is_rotated(corners: np.ndarray) -> bool:
    return bool(np.abs(np.diff(corners, axis=0)).min() > _CORNER_TOLERANCE)


def _create_polygon(values: np.ndarray, size: Size) -> rasterization.Region:
    return rasterization.create_opencv_polygon(_convert_to_pixels(values, size), (), size)


def _create_box(values: np.ndarray, size: Size) -> rasterization.Region:
    center, extent = values.reshape(2, 2)
    corners = np.array([center - extent / 2, center + extent / 2])
    return rasterization.create_rectangle(_convert_to_pixels(corners, size), size)


def _convert_to_pixels(values: np.ndarray, size: Size) -> np.ndarray:
    """Scale in single precision and truncate, since Ultralytics does, and double precision can differ by a pixel."""
    return np.trunc(values.reshape(-1, 2) * np.array(size[::-1], np.float32))
