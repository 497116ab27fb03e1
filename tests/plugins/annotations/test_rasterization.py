"""Compares the rasterizers, which fill only a bounding box, with reference implementations on the whole frame."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from support.annotation_files import HEIGHT, WIDTH, encode_base64_png
from surgzoo_plugins.annotations import labelme, rasterization

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # raised by pycocotools' decoder

FRAME_SIZE = (HEIGHT, WIDTH)

BINARY_MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))
COORDINATES = st.floats(-20, 80, width=32)
RINGS = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=3, max_size=8)
FLAT_RINGS = st.lists(st.floats(-20, 80), min_size=6, max_size=16).map(lambda ring: ring[: len(ring) // 2 * 2])


def rasterize_frame(region, size=FRAME_SIZE):
    mask = np.zeros(size, bool)
    if not region.is_empty:
        mask[region.box] = region.rasterize()
    return mask


@given(BINARY_MASKS, st.sampled_from([1, 90]))
def test_create_coco_mask_inverts_pycocotools_encode(mask, scale):
    mask = np.kron(mask, np.ones((scale, scale), bool))
    counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    region = rasterization.create_coco_mask(counts, mask.shape)
    assert np.array_equal(rasterize_frame(region, mask.shape), mask)


@given(st.lists(FLAT_RINGS, min_size=1, max_size=3))
def test_create_coco_polygons_matches_pycocotools(rings):
    expected = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(rings, HEIGHT, WIDTH)))
    region = rasterization.create_coco_polygons(rings, FRAME_SIZE)
    assert np.array_equal(rasterize_frame(region), expected)


@given(RINGS, st.lists(RINGS, max_size=2))
def test_create_opencv_polygon_matches_fill_poly(exterior, holes):
    expected = np.zeros(FRAME_SIZE, np.uint8)
    cv2.fillPoly(expected, [np.floor(exterior).astype(np.int32)], 1)
    cv2.fillPoly(expected, [np.floor(hole).astype(np.int32) for hole in holes], 0)
    region = rasterization.create_opencv_polygon(exterior, holes, FRAME_SIZE)
    assert np.array_equal(rasterize_frame(region), expected)


@given(st.sampled_from(["polygon", "linestrip", "circle", "rectangle"]), RINGS)
def test_labelme_region_matches_pillow(shape_type, points):
    expected = Image.new("1", (WIDTH, HEIGHT))
    draw = ImageDraw.Draw(expected)
    array = np.array(points)
    if shape_type == "polygon":
        draw.polygon(points, fill=1)
    elif shape_type == "linestrip":
        draw.line(points, fill=1, width=10)
    elif shape_type == "circle":
        center = array[0]
        radius = np.hypot(*(array[1] - center))
        draw.ellipse([*(center - radius), *(center + radius)], fill=1, outline=1)
    else:
        draw.rectangle([*array.min(0), *array.max(0)], fill=1)
    region = labelme._create_region({"shape_type": shape_type, "points": points}, FRAME_SIZE)
    assert np.array_equal(rasterize_frame(region), expected)


@given(BINARY_MASKS, st.integers(-14, 66), st.integers(-14, 50))
def test_cvat_and_png_patches_are_clipped_to_the_frame(patch, left, top):
    origin = (left, top)
    expected = Image.new("1", (WIDTH, HEIGHT))
    expected.paste(Image.fromarray(patch), origin)
    run_starts = np.flatnonzero(np.diff(patch.ravel(), prepend=False))
    run_lengths = np.diff([0, *run_starts, patch.size])
    cvat_region = rasterization.create_cvat_mask(run_lengths, patch.shape[1], origin, FRAME_SIZE)
    png_region = rasterization.create_png_mask(encode_base64_png(patch), origin, FRAME_SIZE)
    assert np.array_equal(rasterize_frame(cvat_region), expected)
    assert np.array_equal(rasterize_frame(png_region), expected)
