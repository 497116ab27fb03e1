import base64

import numpy as np
import pytest

from support.annotation_files import (
    HEIGHT,
    WIDTH,
    create_box_points,
    create_coco_ring,
    create_mask,
    encode_base64_png,
    read_first_mask,
    read_names_and_mask,
    read_video_indices,
    write_coco_export,
    write_file,
    write_image,
)
from support.builders import save_image
from support.label_studio_files import ORIGINAL_SIZE, SOFT_EDGE_RLE, create_polygon_result, create_result, create_task
from support.yolo_files import write_noise_image
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset

SQUARE = (16, 12, 32, 24)
POLYGON = create_polygon_result()
BRUSH = create_result("brushlabels", "liver", format="rle", rle=SOFT_EDGE_RLE)
BRUSH_MASK = create_mask((1, 20, 10, 30, 13), (1, 30, 10, 31, 11))


def write_export(root, *tasks):
    write_image(root / "images/v1_0.png")
    write_file(root / "project-1.json", list(tasks))


def test_label_studio_paints_regions_in_order(tmp_path):
    bitmask = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    bitmask[40:, :4, 3] = 255
    vertices = [{"x": x, "y": y} for x, y in create_box_points(0, 0, 12.5, 12.5)]
    results = [
        POLYGON,
        BRUSH,
        create_result("bitmasklabels", "tool", imageDataURL=f"data:image/png;base64,{encode_base64_png(bitmask)}"),
        create_result("vectorlabels", "liver", vertices=vertices, closed=True),
        create_result("rectanglelabels", "tool", x=75, y=25, width=12.5, height=50, rotation=90),
        create_result("polygonlabels", points=create_box_points(75, 75, 100, 100), polygonlabels=[]),
        create_result("keypointlabels", "tip", x=5, y=5, width=0.2),
        create_result("choices", "blurred"),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    write_export(tmp_path, create_task(*results))
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "liver", "tool"]
    expected = create_mask(
        (255, 24, 12, 48, 20), (2, *SQUARE), (2, 0, 40, 4, 48), (1, 0, 0, 8, 6), (255, 48, 36, 64, 48)
    )
    assert np.array_equal(mask, np.where(BRUSH_MASK, 1, expected))


def test_label_studio_ellipse_is_rotated_about_its_center(tmp_path):
    ellipse = create_result("ellipselabels", "tool", x=50, y=50, radiusX=25, radiusY=12.5, rotation=90)
    write_export(tmp_path, create_task(ellipse))
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    distance = np.hypot((rows - 24) / 16, (columns - 32) / 6)
    mask = read_first_mask(tmp_path)
    assert mask[distance < 0.95].all()
    assert not mask[distance > 1.05].any()


def test_label_studio_joins_the_results_of_separate_tags(tmp_path):
    points = POLYGON["value"]["points"]
    results = [create_result("polygon", points=points), create_result("labels", "tool", points=points)]
    results += [create_result("choices", "blurred", points=points), create_result("brush", rle=SOFT_EDGE_RLE)]
    write_export(tmp_path, create_task(*results))
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "tag", "tool"]
    assert np.array_equal(mask, np.where(BRUSH_MASK, 1, create_mask((2, *SQUARE))))


def test_label_studio_reads_json_min_alone_and_beside_json(tmp_path):
    record = {"id": 1, "img": "v1_0.png", "tag": [POLYGON["value"] | ORIGINAL_SIZE], "annotation_id": 1, "lead_time": 2}
    write_export(tmp_path, record, {"id": 2, "img": "v1_1.png", "annotation_id": None})
    assert np.array_equal(read_first_mask(tmp_path), create_mask((1, *SQUARE)))
    write_file(tmp_path / "full.json", [create_task(POLYGON)])
    assert [frame.mask.name for frame in open_dataset(tmp_path).frames] == ["full.json"]


@pytest.mark.parametrize(("is_ground_truth", "expected_name"), [(False, "latest"), (True, "first")])
def test_label_studio_selects_ground_truth_or_latest_annotation(tmp_path, is_ground_truth, expected_name):
    task = create_task(create_polygon_result("first"), updated_at="2024-01-01", ground_truth=is_ground_truth)
    task["annotations"] += [
        {"id": 2, "result": [create_polygon_result("latest")], "updated_at": "2024-03-01"},
        {"id": 3, "result": [create_polygon_result("second")], "updated_at": "2024-02-01"},
        {"id": 4, "result": [create_polygon_result("cancelled")], "updated_at": "2024-04-01", "was_cancelled": True},
    ]
    write_export(tmp_path, task)
    dataset = open_dataset(tmp_path)
    assert dataset.table.names == ["background", expected_name]
    assert "several annotations" in dataset.notes[0]


def test_label_studio_skips_tasks_without_submitted_annotation(tmp_path):
    predicted = {"id": 2, "data": {"image": "v1_1.png"}, "annotations": [], "predictions": [{"result": [BRUSH]}]}
    cancelled = create_task(task_id=3, url="v1_2.png", was_cancelled=True)
    write_export(tmp_path, predicted, cancelled)
    with pytest.raises(SurgzooError, match="not ground truth"):
        open_dataset(tmp_path)

    write_image(tmp_path / "images/v1_3.png")
    write_export(tmp_path, create_task(POLYGON), predicted, cancelled, create_task(task_id=4, url="v1_3.png"))
    dataset = open_dataset(tmp_path)
    assert [frame.image.stem for frame in dataset.frames] == ["v1_0", "v1_3"]
    assert not dataset.read_mask(dataset.frames[1]).any()
    assert "2 tasks, such as v1_1.png" in dataset.notes[0]


@pytest.mark.parametrize(
    ("url", "filename"),
    [
        ("/data/upload/3/0a1b2c3d-v1_0.png", "0a1b2c3d-v1_0.png"),
        ("/data/upload/3/0a1b2c3d-v1_0.jpg", "v1_0.png"),
        ("/data/upload/3/0a1b2c3d-op_1_0.png", "op 1 (0).png"),
        ("/data/local-files/?d=frames%5Cb%5CV%C3%A9sicule%201.png", "b/Vésicule 1.png"),
        ("/data/local-files/?d=frames/100%25.png", "100%25.png"),
        ("s3://bucket/b/v1_0.png", "b/v1_0.png"),
        ("/frames/17", "17.png"),
        ("s3://bucket/v2_0.png", "0a1b2c3d__v2_0.png"),
        ("https://storage.invalid/b/v1_0.png?signature=a.b", "b/v1_0.png"),
        (f"/tasks/1/resolve/?fileuri={base64.urlsafe_b64encode(b'gs://a/b/v1_0.png').decode()}", "b/v1_0.png"),
    ],
)
def test_label_studio_resolves_url_to_local_image(tmp_path, url, filename):
    write_image(tmp_path / "other/v1_0.png")
    image = write_image(tmp_path / filename)
    write_file(tmp_path / "export.json", [create_task(POLYGON, url=url)])
    assert open_dataset(tmp_path).frames[0].image == image


def test_label_studio_upload_prefixes_do_not_hide_videos(tmp_path):
    names = ["0a1b2c3d-smith_1.png", "1a1b2c3d-jones_1.png", "2a1b2c3d-smith_2.png", "31112131-jones_2.png"]
    for name in names:
        write_noise_image(tmp_path / name)
    write_file(tmp_path / "export.json", [create_task(POLYGON, url=f"/data/upload/1/{name}") for name in names])
    assert read_video_indices(tmp_path) == [0, 1, 0, 1]


def test_label_studio_reports_missing_images_once(tmp_path):
    write_image(tmp_path / "v1_0.png")
    tasks = [create_task(POLYGON, task_id=index, url=str(tmp_path / f"v1_{index}.png")) for index in range(30)]
    write_file(tmp_path / "data/export.json", tasks)
    (problem,) = check_data(tmp_path / "data")["problems"]
    assert "30 tasks" in problem


def test_label_studio_png_export_needs_json_and_fills_in_its_brush_regions(tmp_path):
    write_image(tmp_path / "images/v1_0.png")
    mask_file = tmp_path / "masks/task-1-annotation-1-by-a@b.org-tag-cystic-duct-0.png"
    save_image(create_mask((60, 0, 0, 40, 40), (255, *SQUARE)), mask_file)
    with pytest.raises(SurgzooError, match="Export the project as JSON too"):
        open_dataset(tmp_path)

    stripped_task = create_task(create_result("brushlabels", "cystic-duct"))
    for task in ({"id": 1, "data": {"image": "v1_0.png"}}, stripped_task):
        write_export(tmp_path, task)
        names, mask = read_names_and_mask(tmp_path)
        assert names == ["background", "cystic-duct"]
        assert np.array_equal(mask, create_mask((1, *SQUARE)))
    assert mask_file in open_dataset(tmp_path).frames[0].sources

    write_export(tmp_path, create_task(BRUSH))
    assert np.array_equal(read_first_mask(tmp_path), BRUSH_MASK)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (create_result("brushlabels", "tool"), "'rle' is missing"),
        (create_result("brushlabels", "tool", rle=[300]), "integers from 0 to 255"),
        (create_result("polygonlabels", points=[[0, 0]], polygonlabels=["a", "b"]), "one label per region"),
        (create_result("vectorlabels", "tool", vertices=[{"isBezier": True}], closed=True), "Bezier"),
        (create_result("bitmasklabels", "a", imageDataURL=encode_base64_png(BRUSH_MASK[:9])), "bitmask with the image"),
        (create_result("rectanglelabels", "tool", x=0, y=0, width=5, height=5), "Export polygons or masks"),
        (POLYGON | {"item_index": 1}, "one image per task"),
        (POLYGON | {"original_width": 640}, "declares 48x640"),
    ],
)
def test_label_studio_error_names_the_cause(tmp_path, result, message):
    write_export(tmp_path, create_task(result))
    with pytest.raises(SurgzooError, match=message):
        open_dataset(tmp_path)


def test_label_studio_yields_to_its_coco_export(tmp_path):
    write_coco_export(tmp_path, {"segmentation": [create_coco_ring(0, 0, 9, 9)]})
    write_export(tmp_path, create_task(POLYGON))
    assert open_dataset(tmp_path).listing.format == "coco"
