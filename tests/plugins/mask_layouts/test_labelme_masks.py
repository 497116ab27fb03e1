import json

import pytest

from support.mask_layouts import read_problems, write_pair, write_text
from support.public_datasets import read_stripe_names
from surgzoo.data import Tree, open_dataset
from surgzoo_plugins.mask_layouts.labelme_masks import LabelMeMasks


def write_frame_directory(directory, names):
    write_pair(directory / "img.png", directory / "label.png", range(len(names) + 1))
    write_text(directory / "label_names.txt", "\n".join(["_background_", *names, ""]))


@pytest.fixture
def export_directory(tmp_path):
    write_frame_directory(tmp_path / "jones_0010_json", ["liver"])
    write_frame_directory(tmp_path / "jones_0020_json", ["__ignore__", "grasper", "liver"])
    write_frame_directory(tmp_path / "smith_0010", ["grasper"])
    return tmp_path


def test_labelme_masks_matches_the_values_of_each_directory_by_name(export_directory):
    dataset = open_dataset(export_directory)
    assert dataset.table.names == ["background", "grasper", "liver"]
    assert read_stripe_names(dataset, 2, frame_index=0) == ["background", "liver"]
    assert read_stripe_names(dataset, 4, frame_index=1) == ["background", None, "grasper", "liver"]
    assert read_stripe_names(dataset, 2, frame_index=2) == ["background", "grasper"]
    assert [frame.video for frame in dataset.frames] == ["jones", "jones", "smith"]


@pytest.mark.parametrize(
    ("text", "expected_message"), [("_background_", "expected values below 1"), ("liver\nhook", "as the first line")]
)
def test_labelme_masks_rejects_incomplete_names(export_directory, text, expected_message):
    write_text(export_directory / "smith_0010" / "label_names.txt", text)
    assert expected_message in read_problems(export_directory)


@pytest.mark.parametrize("file_name", ["img.png", "label.png", "label_names.txt"])
def test_labelme_masks_reports_a_missing_file(export_directory, file_name):
    (export_directory / "smith_0010" / file_name).unlink()
    assert file_name in read_problems(export_directory)


def test_labelme_masks_does_not_recognize_a_tree_with_the_json_files(export_directory):
    write_text(export_directory / "smith_0010.json", json.dumps({"shapes": [], "imagePath": "smith_0010.png"}))
    assert not LabelMeMasks.recognises(Tree(export_directory))
