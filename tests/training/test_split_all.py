"""`split="all"`: the final fit, without validation."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, have_same_weights, write_dataset
from surgzoo.data import Frame
from surgzoo.data.splits import SplitOptions, make_split
from surgzoo.errors import ConfigError, DatasetError
from surgzoo.studies.grid import StudyConfig
from surgzoo.studies.plan import make_plan

SETTINGS = TINY_SETTINGS | {"split": "all", "epochs": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A dataset with its own split, of two videos of two frames per set."""
    root = tmp_path_factory.mktemp("predefined")
    for seed, split in enumerate(["train", "val", "test"]):
        write_dataset(root / split, name=f"video{seed}{{video}}_{{index}}", seed=seed)
    return root


@pytest.fixture(scope="module")
def final_run(data, tmp_path_factory):
    return surgzoo.train(data=data, out=tmp_path_factory.mktemp("final") / "run", **SETTINGS)


def list_directories(keys):
    return [key.partition("/")[0] for key in keys]


@given(st.lists(st.tuples(st.sampled_from([None, "train", "val", "test"]), st.booleans()), max_size=8))
def test_every_frame_outside_the_test_set_trains(attributes):
    frames = [
        Frame(f"{index}", Path(), Path(), split=split, video=f"v{index}", is_prediction=is_prediction)
        for index, (split, is_prediction) in enumerate([("val", False), *attributes])
    ]
    split = make_split(frames, SplitOptions(split="all"))
    assert split.train == [frame for frame in frames if frame.split != "test"]
    assert split.test == [frame for frame in frames if frame.split == "test" and not frame.is_prediction]
    assert split.val == []


def test_prediction_of_a_test_video_does_not_train():
    labeled = Frame("labeled", Path(), Path(), video="a")
    test_frame = Frame("test", Path(), Path(), video="b", split="test")
    prediction = replace(test_frame, key="prediction", split=None, is_prediction=True)
    assert make_split([labeled, test_frame, prediction], SplitOptions(split="all")).train == [labeled]


def test_video_with_a_near_duplicate_of_a_test_frame_does_not_train(data, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    (data / "dataset.yaml").write_text("shared_videos: allow")
    mirrored = Image.open(data / "test/images/video20_0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    mirrored.save(data / "val/images/video10_0.png")
    run = surgzoo.train(data=data, out=tmp_path / "run", **SETTINGS | {"epochs": 1})
    split = json.loads((run / "split.json").read_text())
    assert len(split["train"]) == 6
    assert not any("video10" in key for key in split["train"])
    assert "except 2 frames" in (run / "model/README.md").read_text()
    assert surgzoo.check_data(data, split=run)["splits"]["train"]["frames"] == 6


def test_run_trains_on_the_val_set_and_claims_no_score(final_run):
    split = json.loads((final_run / "split.json").read_text())
    assert list_directories(split["train"]) == 4 * ["train"] + 4 * ["val"]
    assert split["val"] == []
    assert [list(row) for row in final_run.history] == 2 * [["epoch", "lr", "train_loss", "seconds", "caveats"]]
    assert have_same_weights(final_run, final_run / "last")
    record = surgzoo.load(final_run).config.training
    assert (record.epoch, record.scores, record.ious, record.chosen_by_validation) == (2, {}, (), False)
    card = (final_run / "model/README.md").read_text()
    assert "model-index" not in card
    assert "pooled over" not in card
    assert "Split: all non-test frames, without validation" in card


def test_evaluate_never_scores_training_frames_by_default(final_run, data, tmp_path):
    result = surgzoo.evaluate(final_run, data)
    assert list_directories(entry["frame"] for entry in result["per_frame"]) == 4 * ["test"]
    assert result["caveats"] == []
    with pytest.raises(ConfigError, match="Choose from: test, train, all"):
        surgzoo.evaluate(final_run, data, split="val")

    data = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("test"))
    with pytest.raises(ConfigError, match="without validation on 8 of these 8 frames"):
        surgzoo.evaluate(final_run, data)
    result = surgzoo.evaluate(final_run, data, split="train")
    assert result["frames"] == 8
    assert "data leakage inflates" in result["caveats"][0]
    assert surgzoo.evaluate(final_run, write_dataset(tmp_path / "other", seed=9))["frames"] == 4


@pytest.mark.slow
def test_cli_resumes_and_prints_no_score(cli, final_run, tmp_path):
    out = shutil.copytree(final_run, tmp_path / "run")
    assert "no validation set" in cli("train", "--out", out, "--resume", "--set", "patience=1", fails=True)
    output = cli("train", "--out", out, "--resume", "--epochs", 3)
    assert "Final checkpoint" in output
    assert "IoU" not in output
    assert surgzoo.load(out).config.training.epoch == 3


@pytest.mark.slow
def test_single_video_trains_with_cached_features_and_without_the_recipes_early_stopping(tmp_path):
    data = write_dataset(tmp_path / "data", videos=1)
    settings = SETTINGS | {"recipe": "laparoscopy", "size": (32, 32)}
    run = surgzoo.train(data=data, out=tmp_path / "run", **settings)
    assert run.read_settings(resume=True).patience is None
    assert len(surgzoo.train(out=run, resume=True, epochs=3).history) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patience": 3}, "patience=3 has no effect, since the split has no validation set"),
        ({"monitor": "val_loss"}, "monitor=val_loss has no effect"),
        ({"val_fraction": 0.5}, "val_fraction=0.5 has no effect"),
        ({"fold": 0}, "no cross-validation folds"),
    ],
)
def test_validation_setting_is_an_error(settings, message, data, tmp_path):
    with pytest.raises((ConfigError, DatasetError), match=message):
        surgzoo.train(data=data, out=tmp_path / "run", **SETTINGS | settings)


def test_study_raises_without_validation(data, tmp_path):
    with pytest.raises(ConfigError, match="A study needs a validation set"):
        make_plan(StudyConfig(data=str(data), settings={"model": "unet_test_resnet", "split": "all"}), tmp_path)
