import json

import numpy as np
import pytest

import surgzoo
from support.annotation_files import (
    SIZE,
    create_coco_ring,
    create_mask,
    read_first_mask,
    read_names_and_mask,
    read_video_indices,
    write_coco_export,
    write_file,
    write_image,
)
from support.builders import TINY_SETTINGS, create_scene, save_image, write_coco
from surgzoo import SurgzooError
from surgzoo.data import open_dataset
from surgzoo.errors import DatasetError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_paints_small_shapes_last_unless_on_top_is_set(encoding, tmp_path):
    two_polygons = {"segmentation": [create_coco_ring(10, 10, 20, 20), create_coco_ring(50, 40, 60, 45)]}
    first_columns = {"segmentation": {"size": [48, 64], "counts": [0, 30 * 48, 34 * 48]}, "category_id": 90}
    write_coco_export(tmp_path, two_polygons, first_columns, encoding=encoding)
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "tool", "Vésicule"]
    assert np.array_equal(mask, create_mask((2, 0, 0, 30, 48), (1, 10, 10, 20, 20), (1, 50, 40, 60, 45)))

    manifest = "on_top: Vésicule\nclasses: [background, vésicule, {name: tool, color: '#0000ff'}]"
    write_file(tmp_path / "dataset.yaml", manifest)
    assert np.array_equal(read_first_mask(tmp_path), create_mask((1, 0, 0, 30, 48), (2, 50, 40, 60, 45)))


def test_coco_ignores_bounding_boxes_and_drops_box_only_classes(tmp_path):
    polygon = {"segmentation": [create_coco_ring(10, 10, 30, 30)]}
    box = {"segmentation": [], "bbox": [0, 0, 19, 19]}
    other_class_box = {"segmentation": [], "bbox": [40, 0, 9, 9], "category_id": 90}
    write_coco_export(tmp_path, polygon, box, other_class_box)
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "tool"]
    assert np.array_equal(mask, create_mask((255, 0, 0, 20, 20), (1, 10, 10, 30, 30)))


def test_coco_raises_if_it_has_only_bounding_boxes(tmp_path):
    write_coco_export(tmp_path, {"segmentation": [], "bbox": [0, 0, 19, 19]})
    with pytest.raises(DatasetError, match="boxes, lines and points do not define a segmentation"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"segmentation": {"size": [48, 64], "counts": [5, 5]}}, "sum to the mask size, 48x64"),
        ({"segmentation": {"size": [48, 64], "counts": [-5, 3077]}}, "non-negative RLE counts"),
        ({"segmentation": {"size": [48, 64], "counts": "0oooo"}}, "RLE string is corrupt"),
        ({"segmentation": {"size": [64, 48], "counts": [3072]}}, r"image size \[48, 64\], got \[64, 48\]"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "over the limit"),
        ({"segmentation": [[0, 0, None, 0, 5, 5]]}, "not a finite number"),
        ({"segmentation": [[0, 0, "x", 0, 5, 5]]}, "'x'"),
        ({"segmentation": [create_coco_ring(0, 0, 5, 5)], "category_id": 4}, "category_id 4, which is not in"),
        ({"segmentation": [create_coco_ring(0, 0, 5, 5)], "image_id": 8}, "image_id 8, which is not in"),
        ({"segmentation": {"counts": [3072]}}, "'size' is missing"),
    ],
)
def test_coco_reports_the_file_of_an_invalid_annotation(annotation, message, tmp_path):
    write_coco_export(tmp_path, annotation)
    with pytest.raises(SurgzooError, match=rf"instances_default\.json: .*{message}"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param('{"images": [], "annotations": [', "not valid JSON", id="truncated"),
        pytest.param('{"images": 1, "annotations": ' + "[" * 10**6, "nesting", id="deeply nested"),
    ],
)
def test_coco_reports_invalid_json(text, message, tmp_path):
    write_file(write_coco_export(tmp_path), text)
    with pytest.raises(SurgzooError, match=message):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("file_template", "directory_template"),
    [
        ("{split}/_annotations.coco.json", "{split}"),
        ("annotations/instances_{split}2017.json", "{split}2017"),
        ("annotations/{split}.json", "images/{split}"),
    ],
)
def test_coco_resolves_equal_image_names_within_each_split(file_template, directory_template, tmp_path):
    for seed, split in enumerate(("train", "valid", "test")):
        image, mask = create_scene(seed)
        save_image(image, tmp_path / directory_template.format(split=split) / "0.png")
        write_coco(tmp_path / file_template.format(split=split), {"0.png": mask}, ["background", "a", "b"])
    dataset = open_dataset(tmp_path)
    assert len(dataset.frames) == 3
    for frame in dataset.frames:
        expected_image, expected_mask = create_scene(["train", "val", "test"].index(frame.split))
        assert np.array_equal(frame.read_image(), expected_image)
        assert np.array_equal(dataset.read_mask(frame), expected_mask)


def test_coco_groups_frames_by_video_id(tmp_path):
    video_ids = [0, 0, 1, 1]
    images = []
    for image_id, video_id in enumerate(video_ids):
        path = write_image(tmp_path / f"v{image_id}_0.png", seed=image_id)
        images.append({"id": image_id, "file_name": path.name, "video_id": video_id, **SIZE})
    content = {
        "images": images,
        "videos": [{"id": 1, "name": "operation B"}],
        "categories": [{"id": 1, "name": "tool"}],
        "annotations": [{"image_id": 0, "category_id": 1, "segmentation": [create_coco_ring(0, 0, 9, 9)]}],
    }
    write_file(tmp_path / "result.json", content)
    assert read_video_indices(tmp_path) == video_ids
    assert open_dataset(tmp_path).frames[-1].video == "operation B"


@pytest.mark.slow
def test_coco_export_trains_and_scores_like_its_masks(frames, run, tmp_path):
    dataset = open_dataset(frames)
    root = tmp_path / "coco"
    for frame in dataset.frames:
        save_image(frame.read_image(), root / frame.image.name)
    masks = {frame.image.name: dataset.read_mask(frame) for frame in dataset.frames}
    write_coco(root / "result.json", masks, dataset.table.names)
    assert surgzoo.evaluate(run, root)["classes"] == surgzoo.evaluate(run, frames)["classes"]
    assert surgzoo.train(data=root, out=tmp_path / "run", **TINY_SETTINGS | {"workers": 1}).history


@pytest.mark.slow
def test_coco_export_of_endoscapes_reproduces_its_masks(shared, tmp_path):
    source_directory = shared.resolve() / "data" / "endoscapes"
    original = open_dataset(source_directory)
    masks = {frame.image.name: original.read_mask(frame) for frame in original.frames[::10]}
    write_coco(tmp_path / "coco.json", masks, original.table.names)
    write_file(tmp_path / "dataset.yaml", f"images: '{source_directory}'")
    exported = open_dataset(tmp_path)
    assert len(exported.frames) == 42
    for frame in exported.frames:
        assert np.array_equal(exported.read_mask(frame), masks[frame.image.name])


def test_coco_image_without_size_is_measured_or_skipped(tmp_path):
    file = write_coco_export(tmp_path, {"segmentation": [create_coco_ring(2, 4, 10, 8)]})
    content = json.loads(file.read_text())
    content["images"] = [
        {"id": 7, "file_name": "v1_0.png"},
        {"id": 8, "file_name": "a.png", "width": None, "height": None},
    ]
    write_file(file, content)
    assert np.array_equal(read_first_mask(tmp_path), create_mask((1, 2, 4, 10, 8)))
    dataset = open_dataset(tmp_path)
    assert len(dataset.frames) == 1
    assert "1 image, such as a.png" in dataset.notes[0]
