"""Each bundled writer's files read back as the same masks, and count as predictions until they are edited."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

from support.annotation_files import read_video_indices, write_cvat_project, write_file
from support.builders import save_image
from surgzoo.classes import Class, ClassTable
from surgzoo.data import open_dataset
from surgzoo.inference import PredictedFrame
from surgzoo.inference.writer_protocol import create_annotation_writer
from surgzoo.utils import write_files
from surgzoo_plugins.writers.base import MAX_OBJECTS_PER_CLASS

FORMATS = ["coco", "cvat", "label_studio", "labelme"]
CLASS_NAMES = ["background", "zange <a> & \"b\" 'c' \\", "Gallenblase ü 胆嚢", "absent"]


def create_mask():
    """Return a region with two holes and an island, a diagonal and a straight line of 1 pixel, and a single pixel."""
    mask = np.zeros((48, 64), np.uint8)
    mask[:30, :30] = 2
    mask[4:12, 4:20] = 0
    mask[7:9, 8:11] = 2
    mask[16:24, 6:12] = 1
    mask[np.arange(20, 48), np.arange(36, 64)] = 1
    mask[40, :30] = 1
    mask[3, 60] = 1
    return mask


def write_prelabels(format_name, root, mask_by_name, class_names=CLASS_NAMES):
    writer = create_annotation_writer(format_name, ClassTable(tuple(map(Class, class_names))), root)
    rng = np.random.default_rng(0)
    for name, mask in mask_by_name.items():
        save_image(rng.integers(256, size=(*mask.shape, 3), dtype=np.uint8), root / "images" / name)
    records = [writer.encode_frame(PredictedFrame(name, mask)) for name, mask in mask_by_name.items()]
    write_files({root / path: content for path, content in writer.build_files(records).items()}, durable=False)
    return root


def assert_reads_back(root, mask_by_name, class_names=CLASS_NAMES):
    dataset = open_dataset(root)
    assert sorted(frame.key for frame in dataset.frames) == sorted(f"images/{name}" for name in mask_by_name)
    for frame in dataset.frames:
        expected_names = np.array(class_names)[mask_by_name[frame.key.removeprefix("images/")]]
        assert np.array_equal(np.array(dataset.table.names)[dataset.read_mask(frame)], expected_names)
        assert frame.is_prediction
    return dataset


def read_prediction_flags(root):
    return [frame.is_prediction for frame in open_dataset(root).frames]


def export_label_studio_tasks(root):
    """Return the tasks as Label Studio exports them after each prediction was submitted."""
    tasks = json.loads((root / "tasks.json").read_text())
    for task_id, task in enumerate(tasks, 1):
        annotation = {"id": task_id, "was_cancelled": False, "result": task["predictions"][0]["result"]}
        task |= {"id": task_id, "annotations": [annotation], "predictions": [task_id]}
    return tasks


@pytest.mark.parametrize("format_name", FORMATS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(cells=arrays(np.uint8, (8, 11), elements=st.integers(0, 2), fill=st.nothing()), scale=st.integers(1, 3))
def test_any_mask_reads_back(format_name, cells, scale):
    cells[0, 0] = 1  # a dataset needs foreground
    mask_by_name = {"video1_0001.png": cells.repeat(scale, 0).repeat(scale, 1)}
    with TemporaryDirectory() as directory:
        assert_reads_back(write_prelabels(format_name, Path(directory), mask_by_name), mask_by_name)


@pytest.mark.parametrize("format_name", FORMATS)
def test_special_names_and_empty_full_and_noisy_frames_read_back(format_name, tmp_path):
    noise = np.random.default_rng(0).choice(np.uint8([0, 1, 2]), (48, 64), p=[0.8, 0.1, 0.1])
    mask_by_name = {
        "video1/0001.png": create_mask(),
        "video2/0001.png": np.zeros((48, 64), np.uint8),
        "video3/ü 100% #1 & a+b?.v2.JPG": np.ones((200, 180), np.uint8),  # exceeds a Label Studio packet
        "video4/0001.png": noise,
    }
    dataset = assert_reads_back(write_prelabels(format_name, tmp_path, mask_by_name), mask_by_name)
    assert dataset.listing.format == format_name.replace("cvat", "cvat_xml")
    assert not any(note.startswith("Not used") for note in dataset.notes)


@pytest.mark.parametrize("class_names", [["tool", "background"], ["liver", "fat", "tool"]])
def test_class_zero_is_written_unless_it_is_the_background(class_names, tmp_path):
    mask_by_name = {"video1_0001.png": np.tri(16, dtype=np.uint8)}
    assert_reads_back(write_prelabels("coco", tmp_path, mask_by_name, class_names), mask_by_name, class_names)


def test_pycocotools_reads_the_masks_areas_and_boxes(tmp_path):
    mask = create_mask()
    write_prelabels("coco", tmp_path, {"a.png": mask})
    coco = COCO(tmp_path / "annotations/instances_default.json")
    decoded_mask = np.zeros_like(mask)
    for annotation in coco.anns.values():
        pixels = coco.annToMask(annotation)
        left, top, right, bottom = Image.fromarray(pixels).getbbox()
        assert annotation["bbox"] == [left, top, right - left, bottom - top]
        assert annotation["area"] == pixels.sum()
        decoded_mask += pixels * CLASS_NAMES.index(coco.cats[annotation["category_id"]]["name"])
    assert len(coco.anns) == 6
    assert np.array_equal(decoded_mask, mask)


def test_labelme_has_a_polygon_with_holes_and_bitmaps_for_lines(tmp_path):
    mask = create_mask()
    write_prelabels("labelme", tmp_path, {"a.png": mask})
    shapes = json.loads((tmp_path / "images/a.json").read_text())["shapes"]
    assert [shape["shape_type"] for shape in shapes] == ["polygon", "mask", "mask", "mask", "polygon", "polygon"]
    canvas = Image.new("1", (64, 48))
    for shape in shapes[4:]:
        ImageDraw.Draw(canvas).polygon(list(map(tuple, shape["points"])), outline=1, fill=1)
    assert np.array_equal(canvas, mask == 2)
    assert len(shapes[4]["points"]) < 30


def test_cvat_limits_the_objects_of_a_class_and_lists_every_label(tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[::2, ::2] = 1
    write_prelabels("cvat", tmp_path, {"a.png": mask})
    assert len(ElementTree.parse(tmp_path / "annotations.xml").findall("image/mask")) == MAX_OBJECTS_PER_CLASS
    assert [label["name"] for label in json.loads((tmp_path / "labels.json").read_text())] == CLASS_NAMES[1:]


def test_label_studio_tasks_match_the_labeling_config(tmp_path):
    root = write_prelabels("label_studio", tmp_path / "batch 2", {"a&b.png": create_mask()})
    (task,) = json.loads((root / "tasks.json").read_text())
    image, brush = ElementTree.parse(root / "labeling_config.xml").getroot()
    assert task["data"][image.get("value").removeprefix("$")] == "/data/local-files/?d=batch%202/images/a%26b.png"
    assert [label.get("value") for label in brush] == CLASS_NAMES[1:]
    tag_names = {(result["from_name"], result["to_name"]) for result in task["predictions"][0]["result"]}
    assert tag_names == {(brush.get("name"), image.get("name"))}


@pytest.fixture
def mask_by_name():
    """Three videos of two frames. The last frame has no foreground."""
    names = [f"{video}__frame{index:06}.png" for video in ("case7", "lap chole", "ward_b") for index in (12, 3456)]
    return dict.fromkeys(names, create_mask()) | {names[-1]: np.zeros((48, 64), np.uint8)}


def test_cvat_export_keeps_videos_and_unedited_predictions(mask_by_name, tmp_path):
    path = write_prelabels("cvat", tmp_path, mask_by_name) / "annotations.xml"
    tree = ElementTree.parse(path)
    tree.find("meta/task").extend(ElementTree.fromstring("<task><id>5</id><name>batch2</name></task>"))
    images = tree.findall("image")
    for image in images:
        del image.attrib["surgzoo_prediction"]
    images[0].remove(images[0][0])
    images[1][0].set("label", "absent")
    images[2][:] = images[2][::-1]
    tree.write(path)
    assert read_prediction_flags(tmp_path) == [False, False, True, True, True, True]
    assert read_video_indices(tmp_path) == [0, 0, 1, 1, 2, 2]


def test_cvat_project_of_extracted_frames_is_split_by_their_videos(mask_by_name, tmp_path):
    names = list(mask_by_name)
    write_cvat_project(tmp_path, {1: names[:4], 2: names[4:]})
    assert read_video_indices(tmp_path) == [0, 0, 1, 1, 2, 2]


def test_coco_frame_is_ground_truth_once_its_annotations_are_deleted(mask_by_name, tmp_path):
    path = write_prelabels("coco", tmp_path, mask_by_name) / "annotations/instances_default.json"
    content = json.loads(path.read_text())
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] != 1]
    for image in content["images"][1:]:
        del image["surgzoo_prediction"]
    write_file(path, content)
    assert read_prediction_flags(tmp_path) == [False, True, True, True, True, True]


def test_labelme_frame_is_ground_truth_once_a_vertex_is_moved(mask_by_name, tmp_path):
    path = write_prelabels("labelme", tmp_path, mask_by_name) / "images/case7__frame000012.json"
    assert all(read_prediction_flags(tmp_path))
    content = json.loads(path.read_text())
    content["shapes"][0]["points"][0][0] += 2.5
    write_file(path, content)
    assert read_prediction_flags(tmp_path) == [False, True, True, True, True, True]


def test_label_studio_export_supersedes_the_prelabels(mask_by_name, tmp_path):
    tasks = export_label_studio_tasks(write_prelabels("label_studio", tmp_path, mask_by_name))
    del tasks[0]["annotations"][0]["result"][0]
    tasks[1]["annotations"] = []
    write_file(tmp_path / "project-1.json", tasks)
    assert read_prediction_flags(tmp_path) == [False, True, True, True, True]
    assert read_video_indices(tmp_path) == [0, 1, 1, 2, 2]
