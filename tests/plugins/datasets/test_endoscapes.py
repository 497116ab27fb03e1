import shutil

import numpy as np
import pytest

from support.builders import save_image
from support.public_datasets import create_stripes, read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo import SurgzooError
from surgzoo.data import open_dataset

STEM_BY_SPLIT = {"train": "4_100", "val": "126_50", "test": "162_75"}
VIDEOS_BY_SPLIT = {"train": ["4"], "val": ["126"], "test": ["162"]}


@pytest.mark.slow
def test_endoscapes_matches_the_statistics_of_the_real_dataset(shared):
    dataset = open_dataset(shared / "data" / "endoscapes")
    for split, frame_count, video_count, expected_percentages in (
        ("train", 343, 30, [70.92, 0.83, 0.35, 0.57, 1.23, 17.78, 7.72, 0.60]),
        ("val", 76, 10, [71.72, 0.43, 0.14, 0.37, 1.97, 17.92, 7.16, 0.30]),
    ):
        split_frames = [frame for frame in dataset.frames if frame.split == split]
        pixel_counts = dataset.count_pixels(split_frames).sum(0)
        assert len(split_frames) == frame_count
        assert len({frame.video for frame in split_frames}) == video_count
        assert list(100 * pixel_counts / pixel_counts.sum()) == pytest.approx(expected_percentages, abs=0.011)
    assert any("undocumented values (7)" in note for note in dataset.notes)


def test_endoscapes_reads_three_channel_masks(tmp_path):
    root = tmp_path / "endoscapes"
    for split, stem in STEM_BY_SPLIT.items():
        write_unique_image(root / f"{split}_seg" / f"{stem}.jpg")
        write_unique_image(root / split / "1_1.jpg")
        (root / f"{split}_seg" / "annotation_coco.json").write_text('{"images":[],"categories":[]}')
        save_image(np.dstack([create_stripes(0, 3, 6)] * 3), root / "semseg" / f"{stem}.png")
    assert read_videos_by_split(tmp_path) == VIDEOS_BY_SPLIT
    dataset = open_dataset(tmp_path)
    assert read_stripe_names(dataset, 3) == ["background", "cystic_artery", "tool"]
    assert "3 images in 3 other" in dataset.notes[-1]


@pytest.mark.parametrize("symlink_kind", ["files", "directories"])
def test_endoscapes_resolves_symlinks_extracted_as_regular_files(symlink_kind, tmp_path):
    for split, stem in STEM_BY_SPLIT.items():
        write_unique_image(tmp_path / split / f"{stem}.jpg")
        write_unique_image(tmp_path / split / "1_1.jpg")  # belongs to another task
        save_image(create_stripes(0, 6), tmp_path / "semseg" / f"{stem}.png")
        split_path = tmp_path / f"{split}_seg"
        if symlink_kind == "files":
            split_path.mkdir()
            (split_path / f"{stem}.jpg").write_text(f"../{split}/{stem}.jpg")
        else:
            split_path.write_text(f"100/{split}_0")
    assert read_videos_by_split(tmp_path) == VIDEOS_BY_SPLIT

    shutil.rmtree(tmp_path / "test")
    with pytest.raises(SurgzooError, match=r"test_seg.* is a broken symlink"):
        open_dataset(tmp_path)
