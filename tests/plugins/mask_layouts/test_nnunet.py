import json

import pytest

from support.mask_layouts import FRAME_NAMES, read_problems, write_pair, write_text
from support.public_datasets import read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import open_dataset

LABELS = {"background": 0, "grasper": 1, "liver": 2}


def write_nnunet_dataset(root, labels=LABELS):
    for name in FRAME_NAMES:
        write_pair(root / "imagesTr" / f"{name}_0000.png", root / "labelsTr" / f"{name}.png")
    write_text(root / "dataset.json", json.dumps({"labels": labels, "file_ending": ".png"}))
    return root


def create_fold(val_video, excluded_video=None):
    names = [name for name in FRAME_NAMES if name[:5] != excluded_video]
    val_names = [name for name in names if name.startswith(val_video)]
    return {"train": [name for name in names if name not in val_names], "val": val_names}


@pytest.mark.parametrize(
    ("labels", "expected_names"),
    [
        ({"liver": 2, "background": 0, "grasper": [1]}, ["background", "grasper", "liver"]),
        ({"0": "background", "1": "grasper", "2": "liver"}, ["background", "grasper", "liver"]),
        ({"background": "0", "grasper": "1", "ignore": 2}, ["background", "grasper", None]),
    ],
)
def test_nnunet_reads_labels(tmp_path, labels, expected_names):
    dataset = open_dataset(write_nnunet_dataset(tmp_path, labels))
    assert read_stripe_names(dataset, 3) == expected_names
    assert dataset.table.names == [name for name in expected_names if name]


def test_nnunet_infers_videos_without_the_channel_suffix(tmp_path):
    for name in ("smith_0000", "smith_0001", "jones_0000", "jones_0001"):
        write_pair(tmp_path / "imagesTr" / f"{name}_0000.png", tmp_path / "labelsTr" / f"{name}.png")
    frames = open_dataset(tmp_path).frames
    assert [frame.video for frame in frames] == ["jones", "jones", "smith", "smith"]
    assert all(frame.image.stem == f"{frame.mask.stem}_0000" for frame in frames)


def test_nnunet_reads_the_test_set_only_if_it_has_masks(tmp_path):
    write_nnunet_dataset(tmp_path)
    write_unique_image(tmp_path / "imagesTs" / "case9_0000_0000.png")
    dataset = open_dataset(tmp_path)
    assert len(dataset.frames) == 6
    assert "imagesTs" in dataset.notes[0]
    write_pair(tmp_path / "imagesTs" / "case9_0000_0000.png", tmp_path / "labelsTs" / "case9_0000.png")
    assert read_videos_by_split(tmp_path)["test"] == ["case9"]


def test_nnunet_reads_folds_from_the_preprocessed_directory(tmp_path):
    write_nnunet_dataset(tmp_path / "nnUNet_raw" / "Dataset001_Chole")
    folds = [create_fold(video) for video in ("case2", "case3", "case1")]
    write_text(tmp_path / "nnUNet_preprocessed" / "Dataset001_Chole" / "splits_final.json", json.dumps(folds))
    assert [read_videos_by_split(tmp_path, fold=fold)["val"] for fold in (0, 1, 2)] == [["case2"], ["case3"], ["case1"]]


def test_nnunet_uses_the_first_entry_if_the_folds_omit_cases(tmp_path):
    folds = [create_fold(video, excluded_video="case1") for video in ("case2", "case3")]
    write_text(write_nnunet_dataset(tmp_path) / "splits_final.json", json.dumps(folds))
    assert read_videos_by_split(tmp_path) == {"train": ["case3"], "val": ["case2"]}
    assert "Not used: 2 images" in "\n".join(open_dataset(tmp_path).notes)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ([{"train": FRAME_NAMES[::2], "val": FRAME_NAMES[1::2]}], "Data leakage"),
        ([{"train": FRAME_NAMES, "val": FRAME_NAMES[:2]}], "under both"),
        ([{"train": ["a"], "val": ["b"]}], "lists no case"),
        ({"train": []}, "expected a list of entries"),
    ],
)
def test_nnunet_rejects_an_invalid_split_file(tmp_path, content, expected_message):
    write_text(write_nnunet_dataset(tmp_path) / "splits_final.json", json.dumps(content))
    assert expected_message in read_problems(tmp_path)


@pytest.mark.parametrize(
    ("labels", "expected_message"),
    [
        ({"background": 0, "tool": [1, 2], "tip": 2}, "'tool' is a region"),
        ({"background": 0, "tool": -1}, "expected a mask value for the label 'tool', got -1"),
        ({"background": 0, "tool": 1, "tip": 1}, "The mask value 1 is 'tool'"),
        (["background"], "expected `labels`"),
    ],
)
def test_nnunet_rejects_invalid_labels(tmp_path, labels, expected_message):
    assert expected_message in read_problems(write_nnunet_dataset(tmp_path, labels))


def test_nnunet_rejects_a_file_per_channel(tmp_path):
    write_unique_image(write_nnunet_dataset(tmp_path) / "imagesTr" / "case1_0010_0001.png")
    assert "got a file per channel" in read_problems(tmp_path)


def test_nnunet_names_nifti_as_unsupported(tmp_path):
    write_text(tmp_path / "imagesTr" / "a_0000.nii.gz", "")
    write_text(tmp_path / "labelsTr" / "a.nii.gz", "")
    assert "NIfTI" in read_problems(tmp_path)


def test_nnunet_rejects_several_datasets(tmp_path):
    for name in ("Dataset001_A", "Dataset002_B"):
        write_nnunet_dataset(tmp_path / name)
    assert "2 nnU-Net datasets" in read_problems(tmp_path)


def test_nnunet_reports_unpaired_files(tmp_path):
    (write_nnunet_dataset(tmp_path) / "imagesTr" / "case1_0010_0000.png").unlink()
    (tmp_path / "labelsTr" / "case2_0010.png").unlink()
    problems = read_problems(tmp_path)
    assert "no image for 1 mask" in problems
    assert "case2_0010_0000.png has no mask" in problems
