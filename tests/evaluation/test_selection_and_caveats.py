"""Which frames `evaluate` selects, and which data leakage caveats it reports."""

import json
import shutil

import numpy as np
import pytest

import surgzoo
from support.builders import TINY_SETTINGS, create_trained_model, edit_config, save_image, write_dataset
from surgzoo import SurgzooError
from surgzoo.checkpoint.provenance import UNKNOWN_TRAINING_CAVEAT


def write_videos_with_blank_frames(root, seed):
    write_dataset(root, videos=4, name="v{video}/1{index:02}", seed=seed)
    for video in range(4):
        save_image(np.zeros((48, 64, 3), np.uint8), root / f"images/v{video}/000.png")
        save_image(np.zeros((48, 64), np.uint8), root / f"masks/v{video}/000.png")
    return root


def get_evaluated_keys(model, data, **options):
    return [entry["frame"] for entry in surgzoo.evaluate(model, data, **options)["per_frame"]]


@pytest.mark.slow
def test_identical_blank_frames_do_not_identify_the_training_dataset(tmp_path):
    data = write_videos_with_blank_frames(tmp_path / "data", seed=0)
    run = surgzoo.train(data=data, out=tmp_path / "run", **TINY_SETTINGS)
    assert get_evaluated_keys(run, data) == json.loads((run / "split.json").read_text())["val"]
    assert len(get_evaluated_keys(run, write_videos_with_blank_frames(tmp_path / "other", seed=1))) == 12


@pytest.mark.slow
def test_superset_of_training_dataset_uses_its_predefined_split(run, frames, tmp_path):
    shutil.copytree(frames, tmp_path / "train")
    write_dataset(tmp_path / "train", videos=1, values=(0, 10, 20), name="extra{video}_{index}", seed=5)
    assert len(get_evaluated_keys(run, tmp_path / "train")) == 22
    write_dataset(tmp_path / "val", values=(0, 10, 20), name="new{video}_{index}", seed=6)
    assert [key[:4] for key in get_evaluated_keys(run, tmp_path, split="val")] == ["val/"] * 4


def test_empty_split_error_lists_available_splits(run, frames):
    with pytest.raises(SurgzooError, match="val, train, all"):
        surgzoo.evaluate(run, frames, split="test")


def test_leakage_is_detected_for_training_videos_and_renamed_frames(run, frames, tmp_path):
    assert "3 of these 4 videos" in surgzoo.evaluate(run, frames, split="all")["caveats"][0]
    renamed_data = write_dataset(tmp_path, 4, 5, (0, 10, 20), name="renamed{video}_{index}")
    assert "3 of these 4 videos" in surgzoo.evaluate(run, renamed_data)["caveats"][0]


@pytest.mark.slow
def test_leakage_is_detected_in_another_directory_layout(tmp_path):
    data = write_dataset(tmp_path / "data", videos=3, name="site/video{video}/{index}")
    run = surgzoo.train(data=data, out=tmp_path / "run", **TINY_SETTINGS)
    other_data = write_dataset(tmp_path / "other", videos=3, name="video{video}_00-00-1{index}", seed=4)
    assert "2 of these 3 videos" in surgzoo.evaluate(run, other_data)["caveats"][0]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["custom_loop", "no_provenance"])
def test_unknown_training_caveat_persists_after_fine_tuning(origin, model_directory, frames, tmp_path):
    if origin == "custom_loop":
        model_directory = tmp_path / "custom_loop"
        create_trained_model(num_classes=3).save(model_directory)
    else:
        edit_config(model_directory, provenance=None)
    run = surgzoo.train(model_directory, frames, out=tmp_path / "run", epochs=1)
    assert UNKNOWN_TRAINING_CAVEAT in run.history[0]["caveats"]
    assert UNKNOWN_TRAINING_CAVEAT in surgzoo.evaluate(run, frames)["caveats"]
