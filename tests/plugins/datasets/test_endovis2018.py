import pytest
from PIL import Image

from support.builders import save_image
from support.public_datasets import create_stripes, read_videos_by_split, write_unique_image
from surgzoo import SurgzooError
from surgzoo.data import open_dataset


def test_endovis2018_reads_color_masks_and_separates_test_sequences(tmp_path):
    stripes = create_stripes((0, 0, 0), (125, 255, 12), (12, 255, 141), (9, 9, 9))
    for sequence in ("miccai_challenge_2018_release_1/seq_1", "miccai_challenge_release_2/seq_5", "test_data/seq_1"):
        write_unique_image(tmp_path / sequence / "left_frames" / "frame000.png")
        save_image(Image.fromarray(stripes).convert("RGBA"), tmp_path / sequence / "labels" / "frame000.png")
    dataset = open_dataset(tmp_path)
    assert dataset.read_mask(dataset.frames[0])[0, ::16].tolist() == [0, 3, 11, 255]
    assert dataset.table.groups == [[0, 4, 5, 10], [1, 2, 3, 6, 7, 8, 9, 11]]  # as in the Super-Label poster
    videos = read_videos_by_split(tmp_path)
    assert sorted(videos["train"] + videos["val"]) == ["seq_1", "seq_5"]
    assert videos["test"] == ["test_seq_1"]


def test_endovis2018_skips_an_unlabeled_frame_only_at_the_end(tmp_path):
    directory = tmp_path / "test_data" / "seq_3"
    for index in range(3):
        write_unique_image(directory / "left_frames" / f"frame{index:03}.png")
    for index in range(2):
        save_image(create_stripes((0, 0, 0), (0, 255, 0)), directory / "labels" / f"frame{index:03}.png")
    dataset = open_dataset(tmp_path)
    assert len(dataset.frames) == 2
    assert "1 unlabeled frame at the end of a sequence" in dataset.notes[0]

    (directory / "labels" / "frame001.png").unlink()
    with pytest.raises(SurgzooError, match=r"frame001\.png has no mask"):
        open_dataset(tmp_path)


def test_endovis2018_suggests_the_plain_format_for_a_lookalike_dataset(tmp_path):
    write_unique_image(tmp_path / "seq_1" / "left_frames" / "frame000.png")
    save_image(create_stripes(0, 1, 2), tmp_path / "seq_1" / "labels" / "frame000.png")
    with pytest.raises(SurgzooError, match=r"most pixels have other values.*format: folders"):
        open_dataset(tmp_path)
