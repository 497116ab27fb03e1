import shutil

import pytest

from support.builders import save_image
from support.public_datasets import create_stripes, read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import open_dataset
from surgzoo.errors import DatasetError


@pytest.fixture
def dsad_directory(tmp_path):
    for operation in ("01", "02", "03"):
        for task in ("multilabel", "ureter", "liver"):
            write_unique_image(tmp_path / task / operation / "image00.png")
        for organ in ("ureter", "liver"):
            save_image(create_stripes(0, 255), tmp_path / organ / operation / "mask00.png")
            save_image(create_stripes(255, 0), tmp_path / organ / operation / "merged" / "mask00.png")
        save_image(create_stripes(0, 255, 255, 0), tmp_path / "multilabel" / operation / "mask00_colon.png")
        save_image(create_stripes(0, 0, 1, 1), tmp_path / "multilabel" / operation / "mask00_stomach.png")
    return tmp_path


def test_dsad_defaults_to_multilabel_and_ignores_overlaps(dsad_directory):
    dataset = open_dataset(dsad_directory)
    assert read_stripe_names(dataset, 4) == ["background", "colon", None, "stomach"]
    assert dataset.listing.license == "cc-by-4.0"
    expected_videos = {"train": ["operation01"], "val": ["operation03"], "test": ["operation02"]}
    assert read_videos_by_split(dsad_directory) == expected_videos


def test_dsad_selects_an_organ_by_task_or_by_directory(dsad_directory):
    assert read_stripe_names(open_dataset(dsad_directory, task="ureter"), 2) == ["background", "ureter"]
    assert open_dataset(dsad_directory / "liver").table.names == ["background", "liver"]


def test_dsad_requires_a_task_for_several_organs_without_multilabel(dsad_directory):
    shutil.rmtree(dsad_directory / "multilabel")
    with pytest.raises(DatasetError, match="`task=` to one of: liver, ureter"):
        open_dataset(dsad_directory)
