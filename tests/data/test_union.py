"""Several datasets as one, and the split of a dataset that has grown."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

from support.builders import create_scene, save_image, write_dataset
from surgzoo import check_data
from surgzoo.data import open_dataset
from surgzoo.data.discovery import discover_dataset
from surgzoo.data.fingerprint import compute_fingerprint
from surgzoo.data.partial_labels import PartialLabels
from surgzoo.data.validation import DataOptions, validate_dataset
from surgzoo.errors import ConfigError, SurgzooError


def write_batch(root, videos, *, seed, start=0, values=(0, 1, 2), name="{}__frame{:06}", directory="", **manifest):
    for video_index, video in enumerate(videos):
        for index in range(start, start + 2):
            image, class_ids = create_scene([seed, video_index, index], len(values))
            file_name = name.format(video, index) + ".png"
            save_image(image, root / directory / "images" / file_name)
            save_image(np.array(values, np.uint8)[class_ids], root / directory / "masks" / file_name)
    (root / "dataset.yaml").write_text(yaml.safe_dump({"near_duplicates": False} | manifest))
    return root


def get_split(data, **options):
    result = validate_dataset(data, DataOptions(**options))
    assert result.problems == []
    return result.split


def list_videos(frames):
    return sorted({frame.video for frame in frames})


def write_run(directory, data):
    directory.mkdir()
    split = get_split(data)
    (directory / "split.json").write_text(json.dumps(split.to_json()))
    (directory / "settings.yaml").write_text(yaml.safe_dump({"data": str(data)}))
    return split


@pytest.fixture
def datasets(tmp_path):
    """Two datasets that share one class, and give the mask value 1 to different classes."""
    first = write_batch(tmp_path / "a", ["ann", "bob"], seed=1, classes=["background", "liver", "Cystic Duct"])
    return [first, write_batch(tmp_path / "b", ["cy", "di"], seed=2, classes=["bg", "hook", "cystic_duct"])]


def test_classes_are_matched_by_name(datasets):
    dataset = open_dataset(datasets)
    assert dataset.table.names == ["background", "liver", "Cystic Duct", "hook"]
    assert [entry.labels for entry in dataset.table.classes] == [(0,), (), (2,), ()]
    assert [part.decoding.unknown_ids for part in dataset.parts] == [(3,), (1,)]
    frame = next(frame for frame in dataset.frames if frame.key == "b/images/cy__frame000000.png")
    expected = np.array([0, 3, 2])[create_scene([2, 0, 0])[1]]
    assert np.array_equal(dataset.read_mask(frame), expected)
    assert dataset.pixel_counts[frame.key].tolist() == np.bincount(expected.ravel(), minlength=5).tolist()


def test_list_of_one_dataset_keeps_its_keys_and_fingerprint(datasets):
    dataset = open_dataset(datasets[:1])
    assert dataset.frames[0].key == "images/ann__frame000000.png"
    assert compute_fingerprint(dataset) == compute_fingerprint(open_dataset(datasets[0]))


def test_listed_class_without_pixels_is_labeled(tmp_path):
    classes = [{"name": name, "value": value} for value, name in enumerate(["background", "liver", "hook"])]
    first = write_batch(tmp_path / "a", ["ann"], seed=1, classes=classes)
    second = write_batch(tmp_path / "b", ["bob"], seed=2, values=(0, 1), classes=classes)
    assert PartialLabels(open_dataset([first, second])).candidate_sets == []


@pytest.mark.parametrize(
    ("first_values", "second_values", "expected"),
    [
        ((0, 1, 2), (0, 2), ["background", "class_1", "class_2"]),
        ((0, 255), (0, 1), ["background", "foreground"]),
        ((0, 1), (0, 2), ["background", "class_1", "class_2"]),
        ((0, 255), (0, 1, 2), None),
        ((0, 128, 255), (0, 1, 2, 255), None),
    ],
)
def test_unnamed_classes_are_matched_by_mask_value(tmp_path, first_values, second_values, expected):
    first = write_batch(tmp_path / "a", ["ann"], seed=1, values=first_values)
    report = check_data([first, write_batch(tmp_path / "b", ["bob"], seed=2, values=second_values)])
    if expected:
        assert [entry["name"] for entry in report["classes"]] == expected
    else:
        assert "cannot be matched by mask value" in report["problems"][0]


def test_unnamed_dataset_matches_only_one_class_list(datasets, tmp_path):
    unnamed = write_batch(tmp_path / "c", ["eve"], seed=3)
    assert open_dataset([unnamed, datasets[0]]).table.names == ["background", "liver", "Cystic Duct"]
    with pytest.raises(SurgzooError, match="c has no class names"):
        open_dataset([*datasets, unnamed])


def test_merged_class_is_a_candidate_only_in_the_original_background(datasets):
    dataset = validate_dataset(datasets, DataOptions(merge={"any": ["liver", "hook"]})).dataset
    class_ids = create_scene([1, 0, 0])[1]
    labels = PartialLabels(dataset)
    assert labels.candidate_sets == [(0, 1)]
    assert np.array_equal(labels.read_target(dataset.frames[0]), np.array([3, 1, 2])[class_ids])

    dataset = validate_dataset(datasets, DataOptions(keep="hook")).dataset
    assert np.array_equal(PartialLabels(dataset).read_target(dataset.frames[0]), np.array([255, 0, 0])[class_ids])


def test_unknown_class_is_not_scored(datasets):
    dataset = open_dataset(datasets)
    target = np.array([[4, 4, 4, 1, 1]], np.uint8)
    prediction = np.array([[3, 1, 0, 3, 1]], np.uint8)
    ground_truth, prediction = PartialLabels(dataset).align_masks(dataset.frames[0], target, prediction)
    assert (ground_truth.tolist(), prediction.tolist()) == ([[0, 0, 0, 1, 1]], [[0, 1, 0, 255, 1]])


@pytest.mark.parametrize(("name", "spelling"), [("{}__frame{:06}", "video1"), ("{}_{:03}", "Video01")])
def test_video_in_two_batches_is_one_video(tmp_path, name, spelling):
    first = write_batch(tmp_path / "a", ["video1", "video2"], seed=1, name=name)
    second = write_batch(tmp_path / "b", [spelling, "video3"], seed=2, start=5, name=name)
    for fold in range(3):
        split = get_split([first, second], fold=fold, folds=3)
        assert len(list_videos(split.val)) == 1
        assert sum("1_" in frame.image.name for frame in split.val) in (0, 4)


def test_near_duplicates_merge_videos_across_datasets(tmp_path):
    random = np.random.default_rng(0)
    roots = [write_dataset(tmp_path / name, name=name + "{video}_{index}", seed=ord(name)) for name in "ab"]
    image = random.integers(60, 200, (12, 16, 1), np.uint8).repeat(4, 0).repeat(4, 1).repeat(3, 2)
    save_image(image, roots[0] / "images/a0_0.png")
    save_image(image[:, ::-1] + 3, roots[1] / "images/b1_0.png")
    videos = {frame.key: frame.video for frame in open_dataset(roots).frames}
    assert videos["a/images/a0_1.png"] == videos["b/images/b1_1.png"]


def test_equal_ids_in_predefined_splits_leak_unless_datasets_are_unrelated(tmp_path, monkeypatch):
    roots = [tmp_path / "a", tmp_path / "b"]
    for seed, (root, videos) in enumerate(zip(roots, [("video1", "video2"), ("video2", "video1")], strict=True)):
        write_batch(root, videos[:1], seed=seed, directory="train", name="{}_{:03}")
        write_batch(root, videos[1:], seed=seed + 2, directory="val", name="{}_{:03}")
    assert "video2 is in train of b and in val of a" in check_data(roots)["problems"][0]

    def discover_public_dataset(data, *arguments):
        return replace(discover_dataset(data, *arguments), public=True, name=data.name)

    monkeypatch.setattr("surgzoo.data.resolution.discover_dataset", discover_public_dataset)
    report = check_data(roots)
    assert (report["problems"], report["warnings"]) == ([], [])
    assert report["splits"]["val"]["video_names"] == ["a/video2", "b/video1"]


def test_predefined_split_is_kept_and_other_datasets_are_split(tmp_path):
    for seed, (directory, video) in enumerate({"train": "ann", "val": "bob", "test": "cy"}.items()):
        first = write_batch(tmp_path / "a", [video], seed=seed, directory=directory)
    second = write_batch(tmp_path / "b", ["ann", "bob", "cy", "di", "eve"], seed=5, start=5)
    split = get_split([first, second])
    assert list_videos(split.val) in (["bob", "di"], ["bob", "eve"])
    assert (len(split.train), len(split.val), len(split.test)) == (6, 4, 2)
    assert split.notes == ("Left out, since another dataset holds out their video: 4 frames.",)
    assert "cy" not in list_videos(get_split([first, second], split="all").train)


def test_invalid_combinations_are_reported(datasets, tmp_path):
    assert "a twice" in check_data([datasets[0], datasets[0]])["problems"][0]
    assert "task" in check_data(datasets, task="binary")["problems"][0]
    with pytest.raises(ConfigError, match="an empty list"):
        check_data([])
    with pytest.raises(ConfigError, match="requires one dataset"):
        check_data(datasets, write_yaml=tmp_path / "new.yaml")


def test_inferred_bit_depths_must_agree(datasets):
    for root, shift in zip(datasets, (2, 4), strict=True):
        for index, path in enumerate(sorted((root / "images").iterdir())):
            save_image(create_scene([shift, index])[0][..., 0].astype(np.uint16) << shift, path)
    assert "a fit in 10 bits" in check_data(datasets)["problems"][0]
    with (datasets[0] / "dataset.yaml").open("a") as file:
        file.write("bit_depth: 10\n")
    assert {frame.bit_depth for frame in open_dataset(datasets).frames} == {10, 12}


def test_check_command_takes_several_datasets(cli, datasets):
    assert "a: 4 frames; not labeled, and so neither background nor scored there: hook" in cli(
        "data", "check", *datasets
    )


@pytest.mark.parametrize("second_name", ["batch1", "batch2"])
def test_grown_dataset_keeps_validation_frames(tmp_path, second_name):
    videos = ["ann", "bob", "cy"]
    first = write_batch(tmp_path / "batch1", videos, seed=1)
    first_split = write_run(tmp_path / "run", first)
    second = write_batch(tmp_path / second_name, [*videos, "di"], seed=2, start=5)
    split = get_split(list({second: None, first: None}), split=str(tmp_path / "run"))
    assert [frame.image for frame in split.val] == [frame.image for frame in first_split.val]
    assert list_videos(split.train) == [*list_videos(first_split.train), "di"]
    assert "Added to training: 6 frames. Left out, since their video is held out: 2 frames." in split.notes[0]


def test_run_is_matched_by_name_if_file_names_repeat(tmp_path):
    first = write_batch(tmp_path / "batch1", ["ann", "bob"], seed=1)
    write_run(tmp_path / "run", first)
    second = write_batch(tmp_path / "batch2", ["ann", "bob"], seed=2)
    split = get_split([second, first], split=str(tmp_path / "run"))
    assert {frame.image.parent.parent for frame in split.val} == {first}


def test_grown_dataset_needs_earlier_frames_and_known_videos(tmp_path):
    first = write_batch(tmp_path / "batch1", ["ann", "bob"], seed=1)
    write_run(tmp_path / "run", first)
    second = write_batch(tmp_path / "batch2", [""], seed=2, name="{}{:04}")
    assert "does not identify its video" in check_data([first, second], split=tmp_path / "run")["problems"][0]
    shutil.rmtree(first)
    assert "lacks 4 frames" in check_data(second, split=tmp_path / "run")["problems"][0]
