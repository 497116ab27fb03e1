"""Keeping, merging and ignoring classes."""

import shutil

import numpy as np
import pytest

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset

CLASSES = """classes:
  - {name: background, value: 0}
  - {name: Cystic Duct, value: 10}
  - {name: hook, value: 20, group: tool}
  - {name: grasper, value: 30, group: tool}
"""


@pytest.fixture
def root(tmp_path):
    root = write_dataset(tmp_path / "data", videos=3, values=(0, 10, 20, 30))
    (root / "dataset.yaml").write_text(CLASSES)
    return root


def create_masks():
    """Return the class ids of every frame of `root`."""
    return np.array([create_scene([0, video, index], 4)[1] for video in range(3) for index in range(2)])


@pytest.mark.parametrize(
    ("text", "names", "new_ids"),
    [
        ("keep: cystic_duct", ["background", "Cystic Duct"], [0, 1, 0, 0]),
        ("keep: [tool]", ["background", "hook", "grasper"], [0, 0, 1, 2]),
        ("merge: {metal: tool}", ["background", "Cystic Duct", "metal"], [0, 1, 2, 2]),
        ("merge: {tool: [hook, grasper]}\nkeep: tool", ["background", "tool"], [0, 0, 1, 1]),
        ("merge: {metal: tool}\nignore: [hook, 255]", ["background", "Cystic Duct", "metal"], [0, 1, 255, 2]),
        ("merge: {background: Cystic Duct}", ["background", "hook", "grasper"], [0, 0, 1, 2]),
        ("ignore: background\nkeep: hook", ["background", "hook"], [255, 0, 1, 0]),
    ],
)
def test_mapping_in_dataset_yaml_remaps_masks_and_pixel_counts(root, text, names, new_ids):
    (root / "dataset.yaml").write_text(CLASSES + text)
    dataset = open_dataset(root)
    expected = np.array(new_ids)[create_masks()[0]]
    expected_counts = [(expected == class_id).sum() for class_id in (*range(len(names)), 255)]
    assert dataset.table.names == names
    assert np.array_equal(dataset.read_mask(dataset.frames[0]), expected)
    assert dataset.count_pixels(dataset.frames)[0].tolist() == expected_counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "hok"}, "Did you mean 'hook'"),
        ({"keep": "hook", "ignore": "hook"}, "named twice"),
        ({"keep": "background"}, "fewer than two"),
        ({"task": "parts"}, "none to choose from"),
    ],
)
def test_check_data_reports_an_invalid_mapping(root, options, message):
    assert message in check_data(root, **options)["problems"][0]


@pytest.mark.slow
def test_model_applies_its_training_mapping_in_evaluation(cli, root, tmp_path):
    (tmp_path / "tiny.yaml").write_text(str(TINY_SETTINGS))
    flags = ["--merge", "tool=hook,grasper", "--keep", "tool", "--ignore", "cystic duct"]
    cli("train", "--data", root, "--out", tmp_path / "run", "--config", tmp_path / "tiny.yaml", *flags)
    cli("train", "--out", tmp_path / "run", "--resume", "--epochs", 2)
    model = surgzoo.load(shutil.copytree(tmp_path / "run" / "model", tmp_path / "model"))
    assert model.config.num_classes == 1
    masks = create_masks()
    # With the dataset's names, with another mapping in its dataset.yaml, and with no names at all.
    for text in (CLASSES, CLASSES + "keep: hook", ""):
        (root / "dataset.yaml").write_text(text)
        scores = surgzoo.evaluate(model, root, split="all")
        pixel_counts = [(entry["name"], entry["pixels"]) for entry in scores["classes"]]
        assert pixel_counts == [("background", (masks == 0).sum()), ("tool", (masks > 1).sum())]
        assert scores["ignored_pixels"] == (masks == 1).sum()


def test_mapping_matches_a_dataset_to_the_model_classes(root, run):
    with pytest.raises(SurgzooError, match="do not match the dataset's"):
        surgzoo.evaluate(run, root)
    (root / "dataset.yaml").write_text(CLASSES + "merge: {class_10: Cystic Duct, class_20: tool}")
    scores = surgzoo.evaluate(run, root, split="all")
    assert scores["classes"][2]["pixels"] == (create_masks() > 1).sum()
