"""The test set of a release."""

import pytest

from support.builders import write_dataset
from surgzoo.data import open_dataset
from surgzoo.data.splits import SplitOptions, make_split
from surgzoo.errors import DatasetError
from surgzoo.releases.holdout import make_release_split


def make_splits(root):
    """Return the split of `train`, and that of a release."""
    dataset = open_dataset(root)
    default_split = make_split(dataset.frames, SplitOptions(), dataset.pixel_counts)
    return default_split, make_release_split(dataset, default_split)


def get_videos(frames):
    return {frame.video for frame in frames}


def write_splits(root, **prefix_by_split):
    for seed, (split, prefix) in enumerate(prefix_by_split.items()):
        write_dataset(root / split, videos=3, name=prefix + "{video}_" + str(seed) + "{index:03}", seed=seed)
    return root


@pytest.mark.parametrize("video_count", [3, 4, 11])
def test_held_out_split_partitions_the_videos(tmp_path, video_count):
    default_split, split = make_splits(write_dataset(tmp_path, videos=video_count))
    video_sets = [get_videos(frames) for frames in (split.train, split.val, split.test)]
    assert all(video_sets)
    assert sum(map(len, video_sets)) == len(set.union(*video_sets)) == video_count
    assert split.test == default_split.val
    assert split.method == "by video; the test set is held out by video"


def test_dataset_with_a_test_set_keeps_its_split(tmp_path):
    _, split = make_splits(write_splits(tmp_path, train="video1", val="video2", test="video3"))
    for name, frames in split.frames_by_split.items():
        assert [frame.split for frame in frames] == [name] * 6


@pytest.mark.parametrize("shared_prefix", ["video1", "video2"], ids=["train", "val"])
def test_test_video_in_another_set_is_rejected(tmp_path, shared_prefix):
    with pytest.raises(DatasetError, match="share 3 videos"):
        make_splits(write_splits(tmp_path, train="video1", val="video2", test=shared_prefix))


def test_two_videos_are_too_few(tmp_path):
    with pytest.raises(DatasetError, match="at least 3"):
        make_splits(write_dataset(tmp_path, videos=2))


@pytest.mark.slow
def test_endoscapes_without_its_test_set_is_tested_on_its_validation_set(shared):
    _, split = make_splits(shared / "data" / "endoscapes")
    assert get_videos(split.test) == {"126", "131", "137", "141", "142", "144", "146", "153", "156", "159"}
    assert len(split.train) + len(split.val) == 343
    assert not get_videos(split.train) & get_videos(split.val)
    assert split.method == "by patient; the test set is the dataset's own validation set"
