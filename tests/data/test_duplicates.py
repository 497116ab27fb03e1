"""Detecting near-duplicate frames, and merging their videos."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

import surgzoo
from support.builders import TINY_SETTINGS, save_image
from surgzoo import check_data
from surgzoo.data import open_dataset
from surgzoo.data.duplicates import create_thumbnail, find_near_duplicates
from surgzoo.data.phantom import draw_scene
from surgzoo.imaging.io import read_frame


def recompress_frame(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=40)
    return np.array(Image.open(buffer))


TRANSFORMS = {
    "identical": lambda frame: frame,
    "adjacent": lambda frame: np.roll(frame, 1, axis=1),
    "recompressed": recompress_frame,
    "mirrored": lambda frame: frame[:, ::-1],
    "upside_down": lambda frame: frame[::-1],
    "darker": lambda frame: (frame * 0.8).astype(np.uint8),
}


def write_scenes(root, videos):
    for video in videos:
        for index in range(3):
            for kind, pixels in zip(("images", "masks"), draw_scene(video, index), strict=True):
                save_image(pixels, root / kind / f"v{video}_{index}.png")
    return root


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_near_duplicates_merge_their_videos(transform, tmp_path):
    write_scenes(tmp_path, range(3))
    save_image(TRANSFORMS[transform](draw_scene(0, 1)[0]), tmp_path / "images" / "v2_0.png")
    report = check_data(tmp_path)
    assert sorted(split["frames"] for split in report["splits"].values()) == [3, 6]
    assert (report["video_names"], report["problems"]) == (["v0", "v1"], [])
    assert "v0_1.png and" in report["notes"][0]
    (tmp_path / "dataset.yaml").write_text("near_duplicates: false")
    assert check_data(tmp_path)["videos"] == (2 if transform == "identical" else 3)


def test_near_duplicates_across_predefined_split_require_shared_videos_allow(tmp_path):
    root = tmp_path / "data"
    write_scenes(root / "train", (0, 1))
    write_scenes(root / "val", (2,))
    save_image(recompress_frame(draw_scene(1, 1)[0]), root / "val" / "images" / "v2_0.png")
    assert "near-duplicate frames, in train and val" in check_data(root)["problems"][0]
    assert not check_data(root, split="video")["problems"]
    (root / "dataset.yaml").write_text("shared_videos: allow")
    run = surgzoo.train(data=root, out=tmp_path / "run", **TINY_SETTINGS)
    assert "Shares videos with training" in run.history[0]["caveats"]


def test_find_near_duplicates_finds_flipped_noisy_copies_among_many_frames():
    generator = np.random.default_rng(0)
    thumbnails = generator.integers(60, 140, (4000, 18, 18))
    thumbnails[2000:2100] = thumbnails[:100, :, ::-1] + generator.integers(-4, 5, (100, 18, 18))
    pairs = find_near_duplicates(thumbnails.astype(np.uint8).tobytes(), np.arange(4000))
    assert sorted(map(sorted, pairs)) == [[index, 2000 + index] for index in range(100)]


def test_find_near_duplicates_returns_only_enough_pairs_to_connect_groups():
    thumbnail = create_thumbnail(Image.fromarray(draw_scene(0, 0)[0]))
    assert len(find_near_duplicates(thumbnail * 2000, np.arange(2000) % 50)) == 49


@pytest.mark.parametrize("name", ["endoscapes", "vocalfolds", "cataract1k_instruments"])
def test_real_datasets_have_no_duplicates(shared, name):
    assert open_dataset(shared / "data" / name).duplicates == []


def test_find_near_duplicates_ignores_shared_endoscope_border(shared):
    paths = sorted((shared / "data/endoscapes/train_seg").iterdir())[::3]
    rows, columns = np.mgrid[:120, :214]
    is_inside = np.hypot(rows - 60, columns - 107) < 60
    frames = [Image.fromarray(read_frame(path)[::4, ::4] * is_inside[..., None]) for path in paths]
    frames += [frame.filter(ImageFilter.GaussianBlur(8)) for frame in frames]
    videos = np.array([int(path.stem.partition("_")[0]) for path in paths * 2])
    assert find_near_duplicates(b"".join(map(create_thumbnail, frames)), videos) == []
