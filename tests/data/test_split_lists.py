"""Predefined splits from list files."""

import pytest

import surgzoo
from support.builders import TINY_SETTINGS, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset


def read_split_by_video(root):
    return {frame.video: frame.split for frame in open_dataset(root).frames}


@pytest.mark.parametrize(
    ("file_name", "line"),
    [
        ("ImageSets/Segmentation/{}.txt", "v{video}_{index:03}"),
        ("splits/{}_list.txt", "images/v{video}_{index:03}.png masks/v{video}_{index:03}.png"),
        ("{}.csv", "1,C:\\data\\images\\v{video}_{index:03}.png"),
        ("{}_videos.txt", "v{video}"),
    ],
)
def test_list_file_names_define_the_split(file_name, line, tmp_path):
    write_dataset(tmp_path, videos=3)
    for split, videos in {"train": [0], "val": [1], "trainval": [0, 1], "test": [2]}.items():
        path = tmp_path / file_name.format(split)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(line.format(video=video, index=index) for video in videos for index in range(2)))
    assert read_split_by_video(tmp_path) == {"v0": "train", "v1": "val", "v2": "test"}


@pytest.mark.parametrize(
    "files",
    [
        {"train_test_split.csv": "id,split\nv0_000,train\nv0_001,train\nv1_000,test\nv1_001,test"},
        {"external_test.txt": "v1"},
        {"train.json": '["v0_000.png", "v0_001.png"]', "test.json": '["v1_000.png", "v1_001.png"]'},
        {"meta/test.csv": ",name\n0,v1_000\n1,v1_001"},
        {"train.txt": "v0", "splits/test.txt": "v1"},
    ],
    ids=min,
)
def test_other_list_formats_define_the_test_split(files, tmp_path):
    write_dataset(tmp_path)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert read_split_by_video(tmp_path) == {"v0": "train", "v1": "test"}


def test_invalid_lists_are_ignored_when_resuming_or_disabled(tmp_path):
    root = write_dataset(tmp_path / "data")
    run = surgzoo.train(data=root, out=tmp_path / "run", **TINY_SETTINGS)
    (root / "val_fold0.txt").write_text("v0")
    assert "the list of one fold" in check_data(root)["notes"][0]
    (root / "train.txt").write_text("v0")
    assert "`split_lists: none`" in check_data(root)["problems"][0]
    assert len(surgzoo.train(out=run, resume=True, epochs=2).history) == 2
    (root / "dataset.yaml").write_text("split_lists: none")
    assert check_data(root)["split"] == "by video"


def test_list_without_matching_frames_is_a_problem_only_in_expected_directories(tmp_path):
    (write_dataset(tmp_path) / "logs").mkdir()
    (tmp_path / "logs" / "train.csv").write_text("epoch,loss\n1,0.5")
    assert read_split_by_video(tmp_path) == {"v0": None, "v1": None}
    (tmp_path / "test.txt").write_text("v9_000")
    assert "is in none of" in check_data(tmp_path)["problems"][0]


def test_several_list_directories_suggest_a_manifest_line_for_each(tmp_path):
    write_dataset(tmp_path)
    for fold in range(2):
        (tmp_path / f"fold{fold}").mkdir()
        (tmp_path / f"fold{fold}" / "val.txt").write_text(f"v{fold}")
    with pytest.raises(SurgzooError, match=r"split_lists: fold0.*\n.*split_lists: fold1"):
        open_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text("split_lists: fold1")
    assert read_split_by_video(tmp_path) == {"v0": "train", "v1": "val"}
