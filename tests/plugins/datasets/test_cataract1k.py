import numpy as np
import pytest
from PIL import Image, ImageDraw

from support.annotation_files import SIZE, create_box_points, write_file
from support.public_datasets import HEIGHT, WIDTH, read_videos_by_split, write_unique_image
from surgzoo import check_data
from surgzoo.data import open_dataset

# The instrument is listed first and is the largest, but must be painted last.
RING_BY_LABEL = {
    "Katena Forceps": create_box_points(-99, 0, 15, 47),
    "Lens": create_box_points(8, 0, 31, 47),
    "cornea1": create_box_points(32, 0, 56, 47),
    "Pupil": create_box_points(8, 0, 39, 47),
    "Cornea": create_box_points(0, 0, 47, 47),
}


def write_case(root, case_number, image_name, has_supervisely_files):
    case_name = f"case_{case_number}"
    case_directory = root / "Annotations" / "Images-and-Supervisely-Annotations" / case_name
    write_unique_image(case_directory / "img" / image_name)
    coco = {"images": [{"id": 1, "file_name": image_name, **SIZE}], "categories": [], "annotations": []}
    for category_id, (label, ring) in enumerate(RING_BY_LABEL.items(), case_number):
        segmentation = [np.ravel(ring).tolist()]
        coco["categories"].append({"id": category_id, "name": label})
        coco["annotations"].append({"image_id": 1, "category_id": category_id, "segmentation": segmentation})
    write_file(root / "Annotations" / "Coco-Annotations" / case_name / "annotations" / "instances.json", coco)
    if has_supervisely_files:
        objects = [{"classTitle": label, "points": {"exterior": ring}} for label, ring in RING_BY_LABEL.items()]
        write_file(case_directory / "ann" / f"{image_name}.json", {"size": SIZE, "objects": objects})


@pytest.mark.parametrize("format_name", ["supervisely", "coco"])
def test_cataract1k_paints_layers_in_order_and_assigns_official_folds(format_name, tmp_path):
    for case_number, stem in ((5013, "case5013_01"), (5315, "case_53153_03"), (5063, "case5063_01")):
        write_case(tmp_path, case_number, f"{stem}.png", has_supervisely_files=format_name == "supervisely")
    dataset = open_dataset(tmp_path)
    assert dataset.read_mask(dataset.frames[0])[20, 4::8].tolist() == [4, 4, 3, 3, 2, 1, 255, 0]
    assert "cornea1 (3)" in dataset.notes[0]
    for task, forceps_id in (("instruments", 6), ("binary", 1)):
        dataset = open_dataset(tmp_path, task=task)
        assert dataset.read_mask(dataset.frames[0])[20, 4:48:8].tolist() == [forceps_id, forceps_id, 0, 0, 0, 0]
    for fold, expected_video in ((None, "case5013"), (1, "case5063"), (2, "case5315")):
        assert read_videos_by_split(tmp_path, fold=fold)["val"] == [expected_video]


def test_cataract1k_fills_polygons_with_pillow_unlike_the_generic_reader(tmp_path):
    triangle = [(3, 2), (60, 9), (20, 45)]
    objects = [{"classTitle": "Cornea", "points": {"exterior": triangle}}]
    write_unique_image(tmp_path / "case_5013" / "img" / "case5013_01.png")
    write_file(tmp_path / "case_5013" / "ann" / "case5013_01.png.json", {"size": SIZE, "objects": objects})
    expected = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(expected).polygon(triangle, fill=1)
    dataset = open_dataset(tmp_path)
    assert np.array_equal(dataset.read_mask(dataset.frames[0]), expected)

    write_file(tmp_path / "dataset.yaml", "format: supervisely")
    generic_dataset = open_dataset(tmp_path)
    assert not np.array_equal(generic_dataset.read_mask(generic_dataset.frames[0]), expected)


def test_cataract1k_sample_with_plain_masks_is_read_unmodified(shared):
    report = check_data(shared / "data" / "cataract1k_instruments")
    assert report["frames"] == 15
    assert report["videos"] == 4
    assert len(report["classes"]) == 2
    assert report["problems"] == []
