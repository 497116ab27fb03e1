import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from support.annotation_files import (
    CUBOID_POINTS,
    HEIGHT,
    TRIANGLE,
    WIDTH,
    create_box_points,
    create_mask,
    encode_base64_png,
    read_first_mask,
    read_names_and_mask,
    write_file,
    write_image,
    write_polygons,
    write_supervisely_export,
)
from surgzoo import SurgzooError
from surgzoo.data import open_dataset
from surgzoo.errors import DatasetError


@pytest.mark.parametrize("compress", [zlib.compress, bytes])
def test_supervisely_paints_polygons_holes_and_bitmaps(compress, tmp_path):
    patch = Image.fromarray(np.array([[1, 0, 0], [1, 1, 1]], np.uint8))
    patch.putpalette([0, 0, 0, 255, 255, 255])
    patch.info["transparency"] = 0
    bitmap = {"data": encode_base64_png(patch, compress), "origin": [62, 5]}
    polygon_with_hole = {"exterior": create_box_points(10, 10, 39, 39), "interior": [create_box_points(15, 15, 29, 29)]}
    objects = [
        {"classTitle": "liver", "geometryType": "polygon", "points": {"exterior": create_box_points(0, 0, 63, 20)}},
        {"classTitle": "tool", "points": polygon_with_hole},
        {"classTitle": "tool", "geometryType": "bitmap", "bitmap": bitmap},
        {"classTitle": "tip", "geometryType": "point", "points": {"exterior": [[3, 3]]}},
    ]
    classes = [{"title": "tool", "color": "#00FF00"}, {"title": "liver"}, {"title": "tip", "shape": "point"}]
    write_file(tmp_path / "meta.json", {"classes": classes})
    write_supervisely_export(tmp_path, objects)
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "tool", "liver"]
    assert open_dataset(tmp_path).table.colors[1] == (0, 255, 0)
    polygon_boxes = [(2, 0, 0, 64, 21), (1, 10, 10, 40, 40)]
    hole_boxes = [(0, 15, 15, 30, 30), (2, 15, 15, 30, 21)]  # the shape below remains visible
    bitmap_boxes = [(1, 62, 5, 63, 7), (1, 62, 6, 64, 7)]
    assert np.array_equal(mask, create_mask(*polygon_boxes, *hole_boxes, *bitmap_boxes))


def test_supervisely_reports_an_image_without_annotation(tmp_path):
    image = write_polygons("supervisely", tmp_path, [TRIANGLE])
    write_image(image.with_name("v1_1.png"), seed=1)
    with pytest.raises(SurgzooError, match=r"v1_1\.png has no annotation"):
        open_dataset(tmp_path)


def test_supervisely_multipolygon_is_the_union_of_its_polygons(tmp_path):
    polygons = [
        {"exterior": create_box_points(12, 12, 15, 15)},  # inside the hole of the next polygon
        {"exterior": create_box_points(0, 0, 29, 29), "interior": [create_box_points(10, 10, 19, 19)]},
    ]
    write_supervisely_export(tmp_path, [{"classTitle": "tool", "geometryType": "multipolygon", "parts": polygons}])
    expected = create_mask((1, 0, 0, 30, 30), (0, 10, 10, 20, 20), (1, 12, 12, 16, 16))
    assert np.array_equal(read_first_mask(tmp_path), expected)


def test_supervisely_fills_polygons_with_opencv(tmp_path):
    triangle = [[3, 2], [60, 9], [20, 45]]
    write_polygons("supervisely", tmp_path, [triangle])
    expected = cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [np.int32(triangle)], 1)
    assert np.array_equal(read_first_mask(tmp_path), expected)


CUBOID_VERTICES = {index: {"loc": point} for index, point in enumerate(CUBOID_POINTS)}


@pytest.mark.parametrize(
    ("geometry", "expected_box"),
    [
        ({"geometryType": "cuboid_2d", "vertices": CUBOID_VERTICES}, (20, 10, 41, 31)),
        ({"geometryType": "cuboid_2d", "vertices": {}}, (0, 0, 0, 0)),
        ({"geometryType": "cuboid", "points": CUBOID_POINTS[:7]}, (20, 10, 41, 31)),
        (
            {"geometryType": "oriented_bbox", "points": [[20.5, 18.5], [40.5, 22.5]], "angle": np.pi / 2},
            (28, 10, 33, 31),
        ),
    ],
)
def test_supervisely_ignores_the_pixels_of_boxes(geometry, expected_box, tmp_path):
    polygon = {"classTitle": "tool", "points": {"exterior": create_box_points(0, 0, 4, 4)}}
    write_supervisely_export(tmp_path, [polygon, {"classTitle": "tool", **geometry}])
    assert np.array_equal(read_first_mask(tmp_path), create_mask((255, *expected_box), (1, 0, 0, 5, 5)))


@pytest.mark.parametrize("destination", ["frames", "frames/ds0", "frames/ds0/img"])
def test_supervisely_without_img_requires_the_images_key(destination, tmp_path):
    root = tmp_path / "data"
    image = write_polygons("supervisely", root, [TRIANGLE])
    image_directory = tmp_path / destination
    image_directory.parent.mkdir(parents=True, exist_ok=True)
    image.parent.rename(image_directory)
    with pytest.raises(DatasetError, match="has ann/ but no img/"):
        open_dataset(root)

    write_file(root / "dataset.yaml", "images: ../frames")
    assert open_dataset(root).frames[0].image.samefile(image_directory / image.name)
