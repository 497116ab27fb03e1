"""Converts the regions of a Label Studio annotation to shapes. Coordinates are percentages of the image size."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.base import IGNORE_LABEL
from surgzoo_plugins.annotations.label_studio_brush import create_brush_mask
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import Annotation, Shape, create_annotation, parse_label

JsonObject = dict[str, Any]

_GEOMETRY_KEYS = ("rle", "imageDataURL", "points", "vertices", "x", "y", "width", "height", "radiusX", "radiusY")
_SHAPE_KEYS = (*_GEOMETRY_KEYS, "brushlabels", "polygonlabels")  # other results describe the whole image


def parse_regions(regions: Sequence[JsonObject], other_shapes: Sequence[Shape] = ()) -> Annotation:
    """Return the shapes in z-order. A region is the `value` of a result, with the result's other keys."""
    if any(region.get("item_index") for region in regions):
        raise ValueError("expected one image per task, got regions with an `item_index`")
    regions = [region for region in regions if not region.keys().isdisjoint(_SHAPE_KEYS)]
    sizes = {(region.get("original_height"), region.get("original_width")) for region in regions} - {(None, None)}
    if len(sizes) > 1:
        raise ValueError(f"expected the regions of one image, got the sizes {sorted(sizes)}")
    height, width = next(iter(sizes), (None, None))
    shapes = [_create_shape(region, label) for region, label in _label_regions(regions)]
    return create_annotation(height, width, [*shapes, *other_shapes])


def is_brush_region(region: JsonObject) -> bool:
    return "rle" in region or "brushlabels" in region


def _label_regions(regions: Sequence[JsonObject]) -> Iterator[tuple[JsonObject, str]]:
    """Yield each region once. Separate tags, such as <Polygon>, <Labels> and <Choices>, each repeat its geometry."""
    labels = list(map(_get_label, regions))
    if all(labels):
        yield from zip(regions, filter(None, labels), strict=True)
        return
    geometries = list(map(_serialize_geometry, regions))
    seen_geometries = {geometry for geometry, label in zip(geometries, labels, strict=True) if label}
    for region, label, geometry in zip(regions, labels, geometries, strict=True):
        if label:
            yield region, label
        elif geometry not in seen_geometries:
            seen_geometries.add(geometry)
            # A tag without labels draws one class. With labels, the annotator has selected none.
            has_label_key = any(key.endswith("labels") for key in region)
            yield region, IGNORE_LABEL if has_label_key else parse_label(region["from_name"])


def _serialize_geometry(region: JsonObject) -> str:
    values = map(region.get, _GEOMETRY_KEYS)
    return repr([value.tobytes() if isinstance(value, np.ndarray) else value for value in values])


def _get_label(region: JsonObject) -> str | None:
    labels = next((value for key, value in region.items() if key.endswith("labels") and value), None)
    if labels and (isinstance(labels, str) or len(labels) > 1):
        raise ValueError(f"expected a list with one label per region, got {labels!r:.80}")
    return parse_label(labels[0]) if labels else None


def _create_shape(region: JsonObject, label: str) -> Shape:
    create_region: Callable[[Size], rasterization.Region]
    if is_brush_region(region):
        create_region = partial(create_brush_mask, region["rle"])
    elif "imageDataURL" in region:
        create_region = partial(_create_bitmask, region["imageDataURL"])
    elif "points" in region or "polygonlabels" in region:
        create_region = partial(_create_polygon, region["points"])
    elif "vertices" in region and region.get("closed"):
        create_region = partial(_create_vector_polygon, region["vertices"])
    elif "radiusX" in region:
        create_region = partial(_create_ellipse, region)
    elif "height" in region:
        return Shape(label, "box", partial(_create_rectangle, region))
    else:  # a keypoint or an open path
        return Shape(label, "mark")
    return Shape(label, "region", create_region)


def _create_bitmask(data_url: str, size: Size) -> rasterization.Region:
    region = rasterization.create_png_mask(data_url.rpartition(",")[2], (0, 0), size)
    height, width = size
    if region.cost.box_area != height * width or region.box != (slice(0, height), slice(0, width)):
        raise ValueError(f"expected a bitmask with the image size {list(size)}")
    return region


def _create_polygon(points: Any, size: Size) -> rasterization.Region:
    return rasterization.create_coco_polygons([_convert_to_pixels(points, size)], size)


def _create_vector_polygon(vertices: Sequence[JsonObject], size: Size) -> rasterization.Region:
    if any(vertex.get("isBezier") for vertex in vertices):
        raise ValueError("a vector has Bezier curves, but only straight edges are supported")
    return _create_polygon([(vertex["x"], vertex["y"]) for vertex in vertices], size)


def _create_ellipse(region: JsonObject, size: Size) -> rasterization.Region:
    center, radii = _convert_to_pixels([region[key] for key in ("x", "y", "radiusX", "radiusY")], size)
    ring = rasterization.compute_ellipse(center, radii, _get_rotation(region))
    return rasterization.create_coco_polygons([ring], size)


def _create_rectangle(region: JsonObject, size: Size) -> rasterization.Region:
    """A rectangle is rotated about its top left corner."""
    corner, extent = _convert_to_pixels([region[key] for key in ("x", "y", "width", "height")], size)
    offsets = extent * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    ring = rasterization.rotate_points(offsets, corner, _get_rotation(region))
    return rasterization.create_coco_polygons([ring], size)


def _get_rotation(region: JsonObject) -> float:
    return np.radians(float(region.get("rotation") or 0))


def _convert_to_pixels(percentages: Any, size: Size) -> np.ndarray:
    return rasterization.parse_points(percentages) * size[::-1] / 100
