import pytest

from support.mask_layouts import FRAME_NAMES, read_problems, write_pair, write_text
from support.public_datasets import read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import open_dataset


@pytest.fixture
def mmsegmentation_directory(tmp_path):
    for name in FRAME_NAMES:
        split = "val" if name.startswith("case2") else "train"
        image_path = tmp_path / "img_dir" / split / f"{name}.jpg"
        write_pair(image_path, tmp_path / "ann_dir" / split / f"{name}.png", (0, 1, 2, 255))
    return tmp_path


def test_mmsegmentation_allows_only_the_test_set_to_have_no_masks(mmsegmentation_directory):
    write_unique_image(mmsegmentation_directory / "img_dir" / "test" / "case4_0000.jpg")
    assert read_videos_by_split(mmsegmentation_directory) == {"train": ["case1", "case3"], "val": ["case2"]}
    write_unique_image(mmsegmentation_directory / "img_dir" / "val" / "case2_0020.jpg")
    assert "case2_0020" in read_problems(mmsegmentation_directory)


def test_mmsegmentation_note_reproduces_reduce_zero_label(mmsegmentation_directory):
    dataset = open_dataset(mmsegmentation_directory)
    assert read_stripe_names(dataset, 4) == ["background", "class_1", "class_2", None]
    manifest_line = dataset.notes[0].split("`")[-2]
    write_text(mmsegmentation_directory / "dataset.yaml", manifest_line)
    dataset = open_dataset(mmsegmentation_directory)
    assert dataset.read_mask(dataset.frames[0])[0, ::16].tolist() == [255, 0, 1, 255]
