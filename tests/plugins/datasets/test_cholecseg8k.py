import numpy as np
from PIL import Image

from support.builders import save_image
from support.public_datasets import create_stripes, read_videos_by_split, write_unique_image
from surgzoo import check_data
from surgzoo.data import open_dataset


def test_cholecseg8k_mask_matches_the_color_mask_of_a_real_frame(shared):
    root = shared / "data" / "format_samples" / "cholecseg8k"
    dataset = open_dataset(root)
    palette = np.full((256, 3), 255)  # ignored pixels are white
    palette[:13] = dataset.table.colors
    color_mask = palette[dataset.read_mask(dataset.frames[0])]
    with Image.open(root / "frame_100_endo_color_mask.png") as expected:
        assert np.array_equal(color_mask, expected)
    assert not check_data(root)["problems"]


def test_cholecseg8k_reads_watershed_masks_and_groups_clips_by_video(tmp_path):
    watershed_mask = Image.fromarray(create_stripes(50, 21, 5, 32, 31, 11, 0, 255))
    for clip in ("video01/video01_00080", "video01/video01_00160", "video09/video09_00832"):
        for number, mode in ((99, "RGBA"), (100, "RGB")):
            write_unique_image(tmp_path / clip / f"frame_{number}_endo.png")
            save_image(watershed_mask.convert(mode), tmp_path / clip / f"frame_{number}_endo_watershed_mask.png")
            save_image(create_stripes(1, 2), tmp_path / clip / f"frame_{number}_endo_mask.png")
    dataset = open_dataset(tmp_path)
    assert dataset.read_mask(dataset.frames[0])[0, ::8].tolist() == [0, 2, 12, 9, 5, 1, 255, 255]
    assert [frame.image.name for frame in dataset.frames[:2]] == ["frame_99_endo.png", "frame_100_endo.png"]
    assert read_videos_by_split(tmp_path) == {"train": ["video01"], "val": ["video09"]}
    assert dataset.table.background == 0
