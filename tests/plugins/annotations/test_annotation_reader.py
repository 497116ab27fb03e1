"""Behavior that all subclasses of `AnnotationReader` share."""

import pytest

from support.annotation_files import (
    CVAT_META,
    SHAPE_FORMATS,
    create_box_points,
    write_file,
    write_image,
    write_polygons,
)
from surgzoo import check_data
from surgzoo.data import open_dataset
from surgzoo.errors import DatasetError


@pytest.mark.parametrize(
    ("filename", "text", "message"),
    [
        ("instances_default.json", "", "instances_default.json is empty"),
        ("_annotations.coco.json", "{ }\n", "coco.json is empty"),
        ("result.json", '{"images": [], "annotations": [], "categories": []}', "result.json has no segmentation"),
        ("annotations.xml", "", "annotations.xml is empty"),
        ("annotations.xml", f"<annotations>{CVAT_META}</annotations>", "has no <image> or <track>"),
        ("a.xml", '<annotations><image name="v1_0.png" width="64" height="48"/></annotations>', "but no shapes"),
    ],
    ids=["empty JSON", "empty object", "empty lists", "empty XML", "only metadata", "no shapes"],
)
def test_reader_reports_an_empty_annotation_file_as_the_only_problem(filename, text, message, tmp_path):
    write_image(tmp_path / "images" / "v1_0.png")
    write_file(tmp_path / filename, text)
    (problem,) = check_data(tmp_path)["problems"]
    assert message in problem


@pytest.mark.parametrize("format_name", SHAPE_FORMATS)
def test_reader_applies_images_and_on_top(format_name, tmp_path):
    root = tmp_path / "data"
    polygons = [create_box_points(0, 0, 40, 40), create_box_points(5, 5, 9, 9)]
    image = write_polygons(format_name, root, polygons, labels=("liver", "tool"))
    expected_image = write_image(tmp_path / "frames" / image.name, seed=1)
    write_file(root / "dataset.yaml", "images: ../frames\non_top: liver")
    dataset = open_dataset(root)
    (frame,) = dataset.frames
    assert frame.image.samefile(expected_image)
    assert dataset.table.names[dataset.read_mask(frame)[7, 7]] == "liver"

    write_file(root / "dataset.yaml", "images: ../missing")
    with pytest.raises(DatasetError, match=r"`images` in dataset\.yaml is .*missing, which is not a directory"):
        open_dataset(root)
