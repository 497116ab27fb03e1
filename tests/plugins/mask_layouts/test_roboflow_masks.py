import pytest

from support.mask_layouts import read_problems, write_roboflow_export, write_text
from support.public_datasets import read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import Tree, open_dataset
from surgzoo_plugins.mask_layouts.roboflow_masks import RoboflowMasks


def test_roboflow_reads_names_splits_and_videos(tmp_path):
    write_roboflow_export(tmp_path, "0, background\n2, liver\n1, #15 blade\n3, unused")
    write_unique_image(tmp_path / "figure.jpg")
    dataset = open_dataset(tmp_path)
    assert read_stripe_names(dataset, 3) == ["background", "#15 blade", "liver"]
    assert dataset.table.names == ["background", "#15 blade", "liver", "unused"]
    assert read_videos_by_split(tmp_path) == {"train": ["case1", "case2"], "val": ["case3"]}


def test_roboflow_reads_a_class_file_from_a_spreadsheet(tmp_path):
    text = '\ufeffClass;Pixel Value;Note\r\nbackground;0;\r\n;;\r\n"tip; left";1;new\r\n background;2;\r\n'
    for directory in write_roboflow_export(tmp_path).iterdir():
        write_text(directory / "_classes.csv", text)
    assert read_stripe_names(open_dataset(tmp_path), 3) == ["background", "tip; left", "background"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("Pixel Value, Class\n0, background\n1, liver", "The mask value 1 is 'grasper'"),
        ("Pixel Value, Class\n0, background\none, grasper", "line 3: expected a mask value"),
        ("Pixel Value, Class\n70000, hook", "from 0 to 65535"),
        ("", "expected the header"),
    ],
)
def test_roboflow_rejects_an_invalid_class_file(tmp_path, text, expected_message):
    write_text(write_roboflow_export(tmp_path) / "valid" / "_classes.csv", text)
    assert expected_message in read_problems(tmp_path)


def test_roboflow_reports_a_frame_without_a_mask(tmp_path):
    write_unique_image(write_roboflow_export(tmp_path) / "train" / "case1_0020_jpg.rf.0a.jpg")
    assert "case1_0020" in read_problems(tmp_path)


def test_roboflow_does_not_recognize_a_classification_export(tmp_path):
    write_unique_image(tmp_path / "train" / "a_jpg.rf.0a.jpg")
    write_text(tmp_path / "train" / "_classes.csv", "filename, grasper\na_jpg.rf.0a.jpg, 1")
    assert not RoboflowMasks.recognises(Tree(tmp_path))
