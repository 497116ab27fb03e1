import numpy as np
import pytest
from PIL import Image

from support.annotation_files import (
    SHAPE_FORMATS,
    SIZE,
    TRIANGLE,
    encode_base64_png,
    write_coco_export,
    write_polygons,
    write_supervisely_export,
)
from surgzoo import SurgzooError
from surgzoo.data import open_dataset


@pytest.fixture(autouse=True)
def _forbid_rasterization(monkeypatch):
    def fail_test(*args, **kwargs):
        pytest.fail("a shape was rasterized before the annotation was rejected")

    for target in ("cv2.fillPoly", "PIL.ImageDraw.ImageDraw.polygon", "pycocotools.mask.frPyObjects"):
        monkeypatch.setattr(target, fail_test)


@pytest.mark.parametrize("format_name", SHAPE_FORMATS)
@pytest.mark.parametrize(
    ("polygons", "size", "message"),
    [
        ([TRIANGLE] * 2, {"height": 8192, "width": 8192}, "is 48x64 .* declares 8192x8192"),
        ([TRIANGLE] * 10_001, SIZE, "10,001 shapes is over the limit of 10,000"),
        ([[[0, 0], [400_000, 0], [9, 9]]] * 7, SIZE, "a frame is over the limit of 5,000,000 pixels of outline"),
    ],
    ids=["size", "shape count", "outline length"],
)
def test_frame_limits_are_checked_before_rasterization(format_name, polygons, size, message, tmp_path):
    write_polygons(format_name, tmp_path, polygons, size, labels=("tool", "liver"))
    with pytest.raises(SurgzooError, match=message):
        open_dataset(tmp_path)


def test_shape_limit_applies_to_the_sum_of_all_rings(tmp_path):
    long_ring = [[0, 0], [300_000, 0], [9, 9]]
    polygon_with_holes = {"classTitle": "tool", "points": {"exterior": TRIANGLE, "interior": [long_ring] * 4}}
    multipolygon = {"classTitle": "tool", "geometryType": "multipolygon", "parts": [{"exterior": long_ring}] * 4}
    write_coco_export(tmp_path / "coco", {"segmentation": [np.ravel(long_ring).tolist()] * 4})
    write_supervisely_export(tmp_path / "holes", [polygon_with_holes])
    write_supervisely_export(tmp_path / "multipolygon", [multipolygon])
    for name in ("coco", "holes", "multipolygon"):
        with pytest.raises(SurgzooError, match="a shape is over the limit of 2,000,000 pixels of outline"):
            open_dataset(tmp_path / name)


@pytest.mark.parametrize("format_name", ["labelme", "supervisely"])
def test_row_crossing_limit_rejects_a_zigzag_polygon(format_name, tmp_path):
    zigzag = [[index % 61, index % 2 * 9] for index in range(502)]
    write_polygons(format_name, tmp_path, [zigzag])
    with pytest.raises(SurgzooError, match="500 edges that cross one pixel row"):
        open_dataset(tmp_path)


def test_frame_limit_counts_the_decoded_size_of_bitmaps(tmp_path):
    bitmap = {"data": encode_base64_png(Image.new("1", (4000, 4000))), "origin": [0, 0]}
    write_supervisely_export(tmp_path, [{"classTitle": "tool", "bitmap": bitmap}] * 63)
    with pytest.raises(SurgzooError, match="a frame is over the limit of 1,000,000,000 pixels"):
        open_dataset(tmp_path)
