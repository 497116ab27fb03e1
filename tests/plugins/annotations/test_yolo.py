import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.annotation_files import (
    HEIGHT,
    WIDTH,
    create_coco_ring,
    create_mask,
    read_first_mask,
    read_names_and_mask,
    write_coco_export,
    write_file,
    write_image,
)
from support.builders import save_image, write_dataset
from support.yolo_files import NAMES, SQUARE_ROW, read_splits, write_yolo_frame, write_yolo_splits
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset
from surgzoo_plugins.annotations.painter import LabelMap, ShapePainter
from surgzoo_plugins.annotations.yolo_labels import MAX_LABEL_FILE_BYTES, read_label_file

LARGE_ROW = "1 0 0 0.75 0 0.75 0.75 0 0.75"
SQUARE = (16, 12, 33, 25)
DIAMOND_ROW = "0 0.5 0.1 0.7 0.4 0.5 0.9 0.3 0.6"


def write_single_frame(root, rows, config=NAMES):
    write_file(root / "data.yaml", config)
    return write_yolo_frame(root, "images/v1_0", rows)


def test_yolo_paints_larger_polygons_first_unless_on_top(tmp_path):
    write_single_frame(tmp_path, f"{SQUARE_ROW}\n{LARGE_ROW}")
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "tool", "liver"]
    assert np.array_equal(mask, create_mask((2, 0, 0, 49, 37), (1, *SQUARE)))
    write_file(tmp_path / "dataset.yaml", "on_top: [liver]")
    assert np.array_equal(read_first_mask(tmp_path), create_mask((2, 0, 0, 49, 37)))


@given(st.lists(st.tuples(*[st.integers(-9_000, 1_009_000)] * 2), min_size=3, max_size=12))
def test_yolo_polygon_equals_opencv_on_truncated_float32_points(tmp_path_factory, points):
    root = tmp_path_factory.mktemp("yolo")
    fractions = np.array(points) / 1e6
    label = write_yolo_frame(root, "images/a", "0 " + " ".join(map(str, fractions.ravel())))
    painter = ShapePainter(label, root / "images/a.png", lambda: read_label_file(label, {}), LabelMap({"0": 1}, {}), "")
    vertices = (fractions.astype(np.float32) * np.float32([WIDTH, HEIGHT])).astype(np.int32)
    assert np.array_equal(painter.paint(), cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [vertices], 1))


def test_yolo_scales_in_single_precision_and_applies_exif_orientation(tmp_path):
    write_single_frame(tmp_path, "0 0.29 0 1 0 1 1 0.29 1")  # in double precision, 0.29 * 100 is below 29
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(np.zeros((100, 20, 3), np.uint8), tmp_path / "images/v1_0.png", exif=exif)
    mask = read_first_mask(tmp_path)
    assert mask.shape == (20, 100)
    assert np.flatnonzero(mask[0])[0] == 29


def test_yolo_ignores_boxes_among_polygons(tmp_path):
    write_single_frame(tmp_path, f"\ufeff{SQUARE_ROW} \r\n\r\n0.0\t0.875 0.875 0.25 0.25\r\n")
    assert np.array_equal(read_first_mask(tmp_path), create_mask((1, *SQUARE), (255, 48, 36, 64, 48)))


@pytest.mark.parametrize(
    ("filename", "content", "expected_names"),
    [
        ("data.yaml", "names: {1: liver, 0: tool}", ["tool", "liver"]),
        ("cfg/custom.YML", "nc: 2\ntrain: ../images", ["class_0", "class_1"]),
        ("data.yaml", "names: [background, 'no']", ["no"]),
        ("data.yaml", "names: [tool, tool, unused]", ["tool", "unused"]),
        ("labels/classes.txt", "\ufefftool\r\nliver\r\n", ["tool", "liver"]),
        ("model.yaml", "nc: 80", ["class_0", "class_1"]),
    ],
)
def test_yolo_class_names(tmp_path, filename, content, expected_names):
    write_yolo_frame(tmp_path, "images/v1_0", f"{SQUARE_ROW}\n{LARGE_ROW}")
    write_file(tmp_path / filename, content)
    assert open_dataset(tmp_path).table.names == ["background", *expected_names]


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        ("0 0.5 0.5 0.2 0.2", NAMES, "detection dataset"),
        ("0 0.5 0.5 0.2 0.2\n" * 11 + SQUARE_ROW, NAMES, "detection dataset: 11 of its 12 labels"),
        (SQUARE_ROW, "", r"data\.yaml is empty"),
        ("0 0.5 0.5 0.2 0.2 0.1 0.1 0.2 0.2", f"{NAMES}kpt_shape: [2, 2]", "pose dataset"),
        ("0 0.5 0.5 0.2 0.2 0.1 0.1 2 0.2 0.2 1", NAMES, "is a pose"),
        (DIAMOND_ROW, NAMES, "OBB dataset"),
        (f"{SQUARE_ROW} 0.93", NAMES, "has 9 values.*without confidences"),
        ("0 10 10 30 10 30 30", NAMES, "outside 0 to 1"),
        ("0 0 0 nan 0 1 1 0 1", NAMES, "outside 0 to 1"),
        (SQUARE_ROW.replace(".", ","), NAMES, "decimal points"),
        ("0.5 0 0 1 0 1 1", NAMES, "must start with a class index"),
        ("2 0 0 1 0 1 1", NAMES, r"v1_0\.txt has the class index 2, but .* names only the indices 0, 1"),
        (SQUARE_ROW, f"{NAMES}nc: 3", "`nc` is 3, but `names` has 2"),
        (SQUARE_ROW, "nc: 99999999999\ntrain: images", "integer below"),
        (SQUARE_ROW, "names: tool", "expected a list of names"),
        (SQUARE_ROW, f"{NAMES}train: [[images]]", "expected a path in `train`"),
        (SQUARE_ROW, f"{NAMES}train: frames", "`train: frames` in .* is not in"),
    ],
)
def test_yolo_error_names_the_cause(tmp_path, rows, config, message):
    write_single_frame(tmp_path, rows, config)
    with pytest.raises(SurgzooError, match=message):
        open_dataset(tmp_path)


def test_yolo_task_segment_reads_parallelograms_as_polygons(tmp_path):
    write_single_frame(tmp_path, DIAMOND_ROW, f"{NAMES}task: segment")
    assert read_first_mask(tmp_path)[24, 32] == 1


def test_yolo_refuses_label_file_over_the_size_limit(tmp_path):
    with write_single_frame(tmp_path, SQUARE_ROW + "\n").open("ab") as file:
        file.truncate(MAX_LABEL_FILE_BYTES + 1)
    with pytest.raises(SurgzooError, match="over the limit of 32 MB"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("layout", "config"),
    [
        ("images/{}", "train: images/train\nval: images/valid\ntest:"),
        ("images/{}", "path: /home/annotator/data\ntrain: [./images/train/]\nvalidation: images/valid"),
        ("images/{}", "path: set\ntrain: 'C:\\test\\set\\Images\\train'\nval: 'C:\\test\\set\\Images\\valid'"),
        ("{}/images", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("{}/images", "train: train\nval: valid\ntest: valid"),
        ("{}/images", ""),
        ("{}", "train: train\nval: valid"),
    ],
)
@pytest.mark.parametrize("data", ["", "data.yaml"])
def test_yolo_splits(tmp_path, layout, config, data):
    write_yolo_splits(tmp_path, layout)
    write_file(tmp_path / "data.yaml", NAMES + (config or "test:"))
    assert read_splits(tmp_path / data) == {"v1_0": "train", "v2_0": "val"}


def test_yolo_lists_override_directories_and_mark_empty_frames(tmp_path):
    for video in (1, 2, 4):
        write_yolo_frame(tmp_path, f"images/train/v{video}_0")
    write_image(tmp_path / "images/train/v3_0.png", seed=3)
    write_file(tmp_path / "Train.txt", "data/images/train/v1_0.png\ndata/images/train/v3_0.png")
    write_file(tmp_path / "lists/Validation.txt", "./../images/train/v2_0.png")
    write_file(tmp_path / "data.yaml", f"{NAMES}path: .\nTrain: Train.txt\nValidation: lists/Validation.txt")
    assert read_splits(tmp_path) == {"v1_0": "train", "v2_0": "val", "v3_0": "train"}
    assert not read_names_and_mask(tmp_path, 2)[1].any()
    assert any("v4_0.txt" in note for note in open_dataset(tmp_path).notes)

    write_file(tmp_path / "Train.txt", "images/train/a.png\nimages/train/b.png")
    (problem,) = check_data(tmp_path)["problems"]
    assert "2 lines, such as 'images/train/a.png'" in problem


def test_yolo_never_trains_on_validation_images(tmp_path):
    write_yolo_splits(tmp_path, "images/{}")
    write_file(tmp_path / "data.yaml", f"{NAMES}train: images\nval: images/valid")
    assert read_splits(tmp_path) == {"v1_0": "train", "v2_0": "val"}
    write_file(tmp_path / "data.yaml", f"{NAMES}train: images/train\nval: images/train")
    assert read_splits(tmp_path) == {"v1_0": None}


def test_yolo_empty_label_file_is_background_and_missing_one_is_unlabeled(tmp_path):
    write_single_frame(tmp_path, SQUARE_ROW)
    write_yolo_frame(tmp_path, "images/v1_1", "")
    assert not read_names_and_mask(tmp_path, 1)[1].any()
    for index in range(2, 30):
        write_image(tmp_path / f"images/v1_{index}.png")
    (problem,) = check_data(tmp_path)["problems"]
    assert "has no YOLO label file" in problem
    assert "Cannot pair 28 images" in problem
    write_file(tmp_path / "dataset.yaml", "skip_unlabelled: true")
    assert len(open_dataset(tmp_path).frames) == 2


def test_yolo_skips_test_split_without_labels(tmp_path):
    write_yolo_splits(tmp_path, "{}/images")
    write_image(tmp_path / "test/images/v3_0.png")
    write_file(tmp_path / "data.yaml", f"{NAMES}train: train/images\nval: valid/images\ntest: test/images")
    assert read_splits(tmp_path) == {"v1_0": "train", "v2_0": "val"}


@pytest.mark.parametrize("name", ["{source}_12_jpg.rf.{copy:032x}", "{copy:x}a0b1c2d-{source}_{copy}"])
def test_yolo_groups_hashed_names_by_video(tmp_path, name):
    for copy, source in enumerate(["smith", "smith", "jones", "jones"]):
        write_yolo_frame(tmp_path, f"images/{name.format(source=source, copy=copy)}")
    frames = open_dataset(tmp_path).frames
    assert len({frame.video for frame in frames}) == 2
    assert all(frame.video.split("_")[0] in frame.key for frame in frames)


@pytest.mark.parametrize("sources", [("0001", "0002"), ("smith_1", "jones_1")])
def test_yolo_reports_roboflow_copies_in_two_splits(tmp_path, sources):
    write_yolo_frame(tmp_path, f"train/images/{sources[0]}_jpg.rf.{1:032x}")
    write_yolo_frame(tmp_path, f"valid/images/{sources[1]}_jpg.rf.{2:032x}")
    assert check_data(tmp_path)["problems"] == []
    write_yolo_frame(tmp_path, f"train/images/{sources[1]}_jpg.rf.{3:032x}")
    (problem,) = check_data(tmp_path)["problems"]
    assert "leakage" in problem


def test_yolo_rejects_two_yaml_files_and_two_class_lists(tmp_path):
    write_single_frame(tmp_path / "a", SQUARE_ROW)
    write_file(tmp_path / "a/other.yaml", NAMES)
    with pytest.raises(SurgzooError, match="Pass one as the data"):
        open_dataset(tmp_path / "a")
    write_yolo_frame(tmp_path / "b", "images/v1_0")
    write_file(tmp_path / "b/classes.txt", "tool")
    write_file(tmp_path / "b/labels/classes.txt", "liver")
    with pytest.raises(SurgzooError, match="list different classes"):
        open_dataset(tmp_path / "b")


def test_yolo_rejects_symlink_to_outside(tmp_path):
    label = write_single_frame(tmp_path / "data", SQUARE_ROW)
    label.symlink_to(label.rename(tmp_path / "outside.txt"))
    with pytest.raises(SurgzooError, match="outside the dataset"):
        open_dataset(tmp_path / "data")


def test_yolo_yields_to_masks_and_other_exports(tmp_path):
    write_coco_export(tmp_path / "coco", {"segmentation": [create_coco_ring(0, 0, 9, 9)]})
    write_dataset(tmp_path / "folders")
    write_image(tmp_path / "mixed/images/v1_0.png")
    save_image(create_mask((1, *SQUARE)), tmp_path / "mixed/images/v1_0_mask.png")
    for directory, expected_format in {"coco": "coco", "folders": "folders", "mixed": "folders"}.items():
        write_file(tmp_path / directory / "images/v1_0.txt", SQUARE_ROW)
        write_file(tmp_path / directory / "yolo/labels/v1_0.txt", SQUARE_ROW)
        assert open_dataset(tmp_path / directory).listing.format == expected_format
