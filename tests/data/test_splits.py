"""Train/validation splits, cross-validation folds and split.json."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import surgzoo
from support.builders import TINY_SETTINGS
from surgzoo import check_data
from surgzoo.data import Frame, infer_videos
from surgzoo.data.splits import Split, SplitMethod, SplitOptions, make_split
from surgzoo.errors import ConfigError, DatasetError


def create_frames(*paths, split=None):
    return infer_videos([Frame(path, Path(path), Path(path), split=split, local_path=path) for path in paths])


def create_video_frames(lengths):
    return create_frames(*(f"v{video}_{index}.png" for video, length in enumerate(lengths) for index in range(length)))


def create_rare_class_dataset(videos_by_class, video_count=20):
    """Return frames and their pixel counts. Each rare class occurs in the first frame of each of its videos."""
    frames = create_video_frames([5] * video_count)
    keys_by_class = [{f"v{video}_0.png" for video in videos} for videos in videos_by_class]
    pixel_counts = {}
    for frame in frames:
        rare_counts = [frame.key in keys for keys in keys_by_class]
        pixel_counts[frame.key] = np.array([9, *rare_counts, 0])
    return frames, pixel_counts


def get_videos(frames):
    return {frame.video for frame in frames}


@given(
    lengths=st.lists(st.integers(2, 12), min_size=2, max_size=12),
    fraction=st.floats(0.01, 0.99),
    seed=st.integers(0, 99),
)
def test_make_split_partitions_frames_by_video(lengths, fraction, seed):
    frames = create_video_frames(lengths)
    options = SplitOptions(val_fraction=fraction, split_seed=seed)
    split = make_split(frames, options)
    assert split.train
    assert split.val
    assert not get_videos(split.train) & get_videos(split.val)
    assert len(split.train) + len(split.val) == len(frames)
    assert abs(len(split.val) - fraction * len(frames)) <= max(lengths)
    assert get_videos(make_split(frames[::-1], options).val) == get_videos(split.val)


def test_make_split_validates_on_one_of_three_videos():
    split = make_split(create_video_frames([10, 10, 10]), SplitOptions())
    assert (split.method, len(split.train), len(split.val)) == ("by video", 20, 10)


@pytest.mark.parametrize("name", ["v1_{}.png", "{}.png"])
def test_make_split_raises_for_fewer_than_two_videos(name):
    frames = create_frames(*map(name.format, range(10)))
    with pytest.raises(DatasetError, match=r'`video:` pattern in dataset.yaml.*`split="random"`'):
        make_split(frames, SplitOptions())
    assert len(make_split(frames, SplitOptions(split="random")).val) == 2


def test_mini_data_trains_on_every_fifth_frame_in_numerical_order():
    paths = sorted(f"seq{video}/frame{index}.png" for video in range(15) for index in range(149))
    split = make_split(create_frames(*paths), SplitOptions(split="mini-data"))
    assert (len(split.train), len(split.val)) == (450, 1785)
    assert {frame.image.name for frame in split.train} == {f"frame{index}.png" for index in range(0, 149, 5)}


def test_make_split_prefers_patients_to_videos():
    paths = [
        f"patient{patient}/seq{video}/{index}.png" for patient in (1, 2) for video in (1, 2, 3) for index in (0, 1)
    ]
    split = make_split(create_frames(*paths), SplitOptions())
    assert not {frame.patient for frame in split.train} & {frame.patient for frame in split.val}


@pytest.mark.parametrize("method", ["auto", "video", "random"])
def test_make_split_holds_out_predefined_test_frames(method):
    train_frames = create_frames("a_1.png", "b_1.png", split="train")
    test_frames = create_frames("c_1.png", "c_2.png", split="test")
    split = make_split(train_frames + test_frames, SplitOptions(split=method))
    assert split.test == test_frames
    assert get_videos(split.train + split.val) == {"a", "b"}


@given(st.permutations(range(20)), st.integers(0, 99))
def test_make_split_stratifies_rare_classes(videos, seed):
    frames, pixel_counts = create_rare_class_dataset([videos[:2], videos[2:4], videos[4:7], videos[7:8]])
    split = make_split(frames, SplitOptions(split_seed=seed), pixel_counts)
    train_counts = sum(pixel_counts[frame.key] for frame in split.train)
    val_counts = sum(pixel_counts[frame.key] for frame in split.val)
    assert (train_counts[1:5] > 0).all()
    assert (val_counts[1:5] > 0).tolist() == [True, True, True, False]
    assert len(split.val) == 20


@given(st.permutations(range(20)), st.integers(0, 99), st.integers(2, 5))
def test_folds_validate_on_each_video_once_and_stratify_a_rare_class(videos, seed, fold_count):
    frames, pixel_counts = create_rare_class_dataset([videos[:fold_count]])
    val_sets = [
        make_split(frames, SplitOptions(split_seed=seed, fold=fold, folds=fold_count), pixel_counts).val
        for fold in range(fold_count)
    ]
    assert sorted(video for val_set in val_sets for video in get_videos(val_set)) == sorted(get_videos(frames))
    assert [sum(pixel_counts[frame.key][1] for frame in val_set) for val_set in val_sets] == [1] * fold_count
    assert max(map(len, val_sets)) - min(map(len, val_sets)) <= 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fold": 0}, "5 folds of 4 videos"),
        ({"fold": 2, "folds": 2}, "0 to 1"),
        ({"folds": 2}, "Add `fold=`"),
        ({"split": "vidoe"}, "'video'"),
    ],
)
def test_make_split_raises_for_invalid_options(options, message):
    with pytest.raises(ConfigError, match=message):
        make_split(create_video_frames([5] * 4), SplitOptions(**options))


@pytest.mark.parametrize("options", [{"val_fraction": 0.5}, {"split_seed": 1}])
def test_check_data_rejects_split_options_without_effect(options):
    assert "no effect, since the split is the dataset's own" in check_data("phantom", **options)["problems"][0]


@pytest.mark.parametrize(
    ("description", "kind"),
    [
        ("the dataset's own", SplitMethod.PREDEFINED),
        ("the dataset's own fold 2", SplitMethod.PREDEFINED),
        ("by patient", SplitMethod.PATIENT),
        ("by video, fold 1 of 5", SplitMethod.VIDEO),
        ("random frames", SplitMethod.RANDOM),
        ("Mini-Data (every fifth frame of each video trains)", SplitMethod.MINI_DATA),
        ("from a file", SplitMethod.CUSTOM),
        ("by hospital", SplitMethod.CUSTOM),
    ],
)
def test_split_from_json_derives_kind_and_preserves_description(description, kind):
    content = {"method": description, "train": ["a_1.png"], "val": ["b_1.png"], "test": []}
    split = Split.from_json(content, create_frames("a_1.png", "b_1.png"))
    assert split.kind is kind
    assert split.to_json() == content


def test_saved_split_is_reused_and_validated(frames, tmp_path):
    first_run = surgzoo.train(data=frames, out=tmp_path / "first", fold=1, folds=2, **TINY_SETTINGS)
    second_run = surgzoo.train(data=frames, out=tmp_path / "second", split=first_run, **TINY_SETTINGS)
    saved_split = json.loads((first_run / "split.json").read_text())
    assert json.loads((second_run / "split.json").read_text()) == saved_split
    assert (saved_split["method"], surgzoo.evaluate(second_run, frames)["frames"]) == ("by video, fold 1 of 2", 10)
    changes_by_message = {"omits 1 frame": {"val": saved_split["val"][1:]}, "lists twice": {"test": saved_split["val"]}}
    for message, change in changes_by_message.items():
        (tmp_path / "edited.json").write_text(json.dumps(saved_split | change))
        assert message in surgzoo.check_data(frames, split=tmp_path / "edited.json")["problems"][0]
