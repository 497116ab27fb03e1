"""Predefined splits from directory names."""

import pytest

from support.builders import write_dataset
from surgzoo.data import open_dataset


def read_split_by_video(root):
    return {frame.video: frame.split for frame in open_dataset(root).frames}


@pytest.mark.parametrize(
    "names",
    [
        ("TrainDataset", "ValidationSet", "TestDataset/SiteA"),
        ("train2", "val1", "Testing_Set"),
        ("cholec_train", "cholec_val", "cholec_test"),
        ("trainset", "valdata", "holdout"),
    ],
)
def test_directory_names_define_the_split(names, tmp_path):
    for video, name in enumerate(names):
        write_dataset(tmp_path / name, videos=1, name=f"case{video}_{{index}}", seed=video)
    split_by_name = dict(zip(names, ("train", "val", "test"), strict=True))
    expected = [split_by_name[name] for name in sorted(names)]
    assert [frame.split for frame in open_dataset(tmp_path).frames[::2]] == expected


@pytest.mark.parametrize("names", [("test_tube", "liver"), ("test1", "test2"), ("latest", "interval")])
def test_similar_directory_names_define_no_split(names, tmp_path):
    for seed, name in enumerate(names):
        write_dataset(tmp_path / name, videos=1, name="{index}", seed=seed)
    assert read_split_by_video(tmp_path) == dict.fromkeys(names)


def test_nested_split_directories_prioritize_held_out_splits(tmp_path):
    expected = {"case0": "train", "case1": "test", "case2": "val"}
    for video, name in enumerate(("training_data/train", "training_data/test", "training_data/train/val")):
        write_dataset(tmp_path / name / "all", videos=1, name=f"case{video}_{{index}}", seed=video)
    assert {frame.image.stem[:5]: frame.split for frame in open_dataset(tmp_path).frames} == expected
