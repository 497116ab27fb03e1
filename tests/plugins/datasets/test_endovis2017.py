import numpy as np
import pytest

from support.builders import save_image
from support.public_datasets import create_stripes, read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo import check_data
from surgzoo.data import open_dataset


@pytest.fixture
def raw_directory(tmp_path):
    mask_by_instrument = {
        "Left_Prograsp_Forceps_labels": create_stripes(10, 20, 0, 0, 0, 0),
        "Large_Needle_Driver_Right": create_stripes(0, 0, 30, 40, 0, 0),
        "Other_labels": create_stripes(0, 0, 0, 0, 40, 0),
    }
    for sequence_number, frame_number in ((1, 0), (2, 0), (2, 225), (9, 0)):
        directory = tmp_path / f"instrument_dataset_{sequence_number}"
        filename = f"frame{frame_number:03}.png"
        write_unique_image(directory / "left_frames" / filename)
        write_unique_image(directory / "right_frames" / filename)
        for instrument, mask in mask_by_instrument.items():
            save_image(mask, directory / "ground_truth" / instrument / filename)
    return tmp_path


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("binary", ["instrument"] * 4 + ["background"] * 2),
        ("parts", ["shaft", "wrist", "claspers", None, "background", "background"]),
        ("type", ["prograsp_forceps"] * 2 + ["large_needle_driver"] * 2 + ["other", "background"]),
    ],
)
def test_endovis2017_combines_instrument_masks(raw_directory, task, expected):
    assert read_stripe_names(open_dataset(raw_directory, task=task), 6) == expected


def test_endovis2017_assigns_splits_and_warns_of_leakage(raw_directory):
    assert read_videos_by_split(raw_directory) == {
        "train": ["instrument_dataset_2"],
        "val": ["instrument_dataset_1"],
        "test": ["instrument_dataset_2", "instrument_dataset_9"],
    }
    assert "train and test share 1 video" in check_data(raw_directory)["warnings"][0]


def test_endovis2017_crops_the_black_borders(tmp_path):
    raw_mask = np.zeros((1080, 1920), np.uint8)
    raw_mask[:28] = 10  # outside the crop
    raw_mask[28:38, 320:340] = 10  # its top left corner
    raw_mask[1051, 1599] = 10  # its bottom right corner
    directory = tmp_path / "instrument_dataset_1"
    save_image(np.dstack([raw_mask * 20] * 3), directory / "left_frames" / "frame000.png")
    save_image(raw_mask, directory / "ground_truth" / "Vessel_Sealer" / "frame000.png")
    dataset = open_dataset(tmp_path)
    mask = dataset.read_mask(dataset.frames[0])
    assert mask.shape == (1024, 1280)
    assert mask.sum() == 201
    assert mask[0, 0] == mask[-1, -1] == 1
    assert np.array_equal(dataset.frames[0].read_image()[..., 0], mask * 200)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("binary", ["background", "instrument"]),
        ("parts", ["shaft", "claspers"]),
        ("type", ["bipolar_forceps", "other"]),
    ],
)
def test_endovis2017_reads_the_preprocessed_layout(task, expected, tmp_path):
    directory = tmp_path / "cropped_train" / "instrument_dataset_3"
    write_unique_image(directory / "images" / "frame000.jpg")
    for name, values in (("binary", (0, 255)), ("parts", (85, 255)), ("instruments", (32, 224))):
        save_image(create_stripes(*values), directory / f"{name}_masks" / "frame000.png")
    assert read_stripe_names(open_dataset(tmp_path, task=task), 2) == expected


@pytest.mark.parametrize("training_layout", ["raw", "preprocessed"])
@pytest.mark.parametrize(
    ("task", "preprocessed_directory", "values", "expected"),
    [
        ("binary", "binary_masks", (0, 255, 10), ["background", "instrument", None]),
        ("parts", "parts_masks", (0, 30, 100, 255, 20), ["background", "shaft", "wrist", "claspers", None]),
        (
            "type",
            "instruments_masks",
            (0, 1, 4, 7, 10),
            ["background", "bipolar_forceps", "vessel_sealer", "other", None],
        ),
    ],
)
def test_endovis2017_remaps_the_official_test_masks(
    training_layout, task, preprocessed_directory, values, expected, tmp_path
):
    sequence_directory = tmp_path / "training" / "instrument_dataset_1"
    if training_layout == "raw":
        write_unique_image(sequence_directory / "left_frames" / "frame000.png")
        save_image(create_stripes(0), sequence_directory / "ground_truth" / "Vessel_Sealer" / "frame000.png")
    else:
        write_unique_image(sequence_directory / "images" / "frame000.png")
        save_image(create_stripes(0), sequence_directory / preprocessed_directory / "frame000.png")
    for sequence, filename in (("instrument_dataset_1", "frame225.png"), ("instrument_dataset_10", "frame000.png")):
        write_unique_image(tmp_path / "testing" / sequence / "left_frames" / filename)
        mask_directory = tmp_path / "instrument_2017_test" / sequence / f"{task.title()}Segmentation"
        save_image(create_stripes(*values), mask_directory / filename)
    dataset = open_dataset(tmp_path, task=task)
    test_indices = [index for index, frame in enumerate(dataset.frames) if frame.split == "test"]
    assert [read_stripe_names(dataset, len(values), index) for index in test_indices] == [expected] * 2
    assert any("undocumented values" in note for note in dataset.notes)
