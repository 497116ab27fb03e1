import pytest

import surgzoo
from support.builders import TINY_SETTINGS, save_image
from support.public_datasets import create_stripes, read_videos_by_split, write_unique_image
from surgzoo import SurgzooError
from surgzoo.data import open_dataset


@pytest.fixture
def cadis_directory(tmp_path):
    root = tmp_path / "CaDIS"
    for video in (1, 2, 5):
        filename = f"Video{video}_frame000090.png"
        write_unique_image(root / f"Video{video:02}" / "Images" / filename)
        save_image(create_stripes(0, 6, 20, 33, 35), root / f"Video{video:02}" / "Labels" / filename)
    return root


@pytest.mark.parametrize(
    ("task", "class_count", "expected_ids"),
    [(None, 8, [0, 6, 7, 7, 7]), ("2", 17, [0, 6, 7, 9, 255]), ("3", 25, [0, 6, 20, 255, 255])],
)
def test_cadis_maps_mask_values_for_each_task(cadis_directory, task, class_count, expected_ids):
    dataset = open_dataset(cadis_directory, task=task)
    assert len(dataset.table) == class_count
    assert dataset.table.background is None
    assert dataset.table.names[0] == "Pupil"
    assert dataset.read_mask(dataset.frames[0])[0, 6::13].tolist() == expected_ids
    expected_videos = {"train": ["video01"], "val": ["video05"], "test": ["video02"]}
    assert read_videos_by_split(cadis_directory, task=task) == expected_videos


def test_cadis_task_is_stored_with_the_model(cadis_directory, tmp_path):
    run = surgzoo.train(data=cadis_directory, out=tmp_path / "run", task=2, **TINY_SETTINGS)
    assert len(surgzoo.evaluate(run, cadis_directory)["classes"]) == 17


def test_cadis_raises_for_an_unknown_task(cadis_directory):
    with pytest.raises(SurgzooError, match="Choose from: 1, 2, 3"):
        open_dataset(cadis_directory, task="four")
