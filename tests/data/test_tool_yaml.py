import pytest

from support.annotation_files import write_file
from support.builders import write_dataset
from support.yolo_files import NAMES, read_splits, write_yolo_frame, write_yolo_splits
from surgzoo import SurgzooError
from surgzoo.data import location, open_dataset

CONFIG = f"{NAMES}train: images/train\nval: images/valid\n"
EXPECTED_SPLITS = {"v1_0": "train", "v2_0": "val"}


@pytest.mark.parametrize("data", ["", "dataset.yaml"])
def test_tool_yaml_named_dataset_yaml_may_have_manifest_keys(tmp_path, data):
    write_yolo_splits(tmp_path)
    marker = tmp_path / "marker"
    other_keys = f"path: /home/annotator\ntask: segment\ndownload: open('{marker}', 'w')\nkeep: [tool]\nkepe: [liver]"
    write_file(tmp_path / "dataset.yaml", CONFIG + other_keys)
    dataset = open_dataset(tmp_path / data)
    assert dataset.table.names == ["background", "tool"]
    assert f"Not used: `kepe` in {tmp_path / 'dataset.yaml'}." in dataset.notes
    assert not marker.exists()


def test_tool_yaml_uses_the_manifest_beside_it(tmp_path):
    write_yolo_splits(tmp_path)
    write_file(tmp_path / "data.yaml", CONFIG)
    write_file(tmp_path / "dataset.yaml", "keep: [tool]")
    assert open_dataset(tmp_path / "data.yaml").table.names == ["background", "tool"]
    write_file(tmp_path / "dataset.yaml", "kepe: [tool]")
    with pytest.raises(SurgzooError, match="kepe"):
        open_dataset(tmp_path / "data.yaml")


@pytest.mark.parametrize(
    "config",
    [
        CONFIG + "path: ../data",
        CONFIG + "path: data",
        CONFIG + "path: {root}",
        NAMES + "train: {root}/images/train\nval: ../data/images/valid",
    ],
)
def test_local_tool_yaml_may_be_outside_the_dataset(tmp_path, monkeypatch, config):
    monkeypatch.chdir(tmp_path)
    write_yolo_splits(tmp_path / "data")
    file = write_file(tmp_path / "configs/data.yaml", config.format(root=tmp_path / "data"))
    assert [frame.key for frame in open_dataset(file).frames] == ["images/train/v1_0.png", "images/valid/v2_0.png"]


def test_copied_directory_is_read_instead_of_its_original(tmp_path):
    write_yolo_frame(tmp_path / "original", "images/train/original_0")
    write_yolo_splits(tmp_path / "copy")
    write_file(tmp_path / "copy/dataset.yaml", f"{CONFIG}path: {tmp_path / 'original'}")
    assert read_splits(tmp_path / "copy") == EXPECTED_SPLITS


@pytest.mark.parametrize("train", ["{root}/images/train", "../private/images/train", "train.txt"])
@pytest.mark.parametrize("data", ["", "dataset.yaml"])
def test_downloaded_tool_yaml_cannot_select_outside_files(tmp_path, monkeypatch, train, data):
    root = tmp_path / "private"
    write_yolo_splits(root)
    write_file(tmp_path / "download/train.txt", str(root / "images/train/v1_0.png"))
    write_file(tmp_path / "download/dataset.yaml", f"{NAMES}path: {root}\ntrain: {train.format(root=root)}")
    download = location.Location(tmp_path / "download" / data, is_untrusted=True)
    monkeypatch.setattr("surgzoo.data.discovery.locate_dataset", lambda _: download)
    with pytest.raises(SurgzooError, match="not in"):
        open_dataset("download")


def test_manifest_with_an_unknown_key_is_not_claimed(tmp_path):
    write_dataset(tmp_path)
    write_file(tmp_path / "dataset.yaml", NAMES)
    with pytest.raises(SurgzooError, match="names"):
        open_dataset(tmp_path)
