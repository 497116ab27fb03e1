"""`extract_frames`."""

import shutil
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import surgzoo
from support.builders import read_all_files, save_image
from support.videos import write_video
from surgzoo import SurgzooError
from surgzoo.data import Frame, infer_videos
from surgzoo.data.frame_names import parse_extracted_name
from surgzoo.extraction.sampling import allocate_frames, choose_indices


def create_texture(*seed):
    return cv2.resize(np.random.default_rng(seed).integers(40, 256, (12, 16, 3), np.uint8), (64, 48))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Three videos of different lengths, in which every frame is distinct."""
    root = tmp_path_factory.mktemp("videos")
    for number, length in enumerate((40, 80, 200)):
        write_video(root / f"op{number}.mp4", [create_texture(number, index) for index in range(length)])
    return root


def parse_names(paths):
    return [parse_extracted_name(path.name) for path in paths]


def test_frames_are_spread_over_videos_and_time_and_have_their_index(videos, cli, tmp_path):
    assert "has 9 frames of 3 videos" in cli("data", "extract", videos, "--count", 9, "--out", tmp_path)
    paths = sorted(tmp_path.iterdir())
    for path, (video, index) in zip(paths, parse_names(paths), strict=True):
        assert np.array_equal(Image.open(path), create_texture(int(video[2:]), index))
    indices = np.reshape([index for _, index in parse_names(paths)], (3, 3))
    np.testing.assert_allclose(indices / [[40], [80], [200]], [[0.25, 0.5, 0.75]] * 3, atol=0.07)


def test_blank_and_static_ranges_are_replaced(tmp_path):
    noise = np.random.default_rng(0).integers(0, 20, (30, 48, 64, 3), np.uint8)
    static_frames = list(create_texture(0) // 2 + noise // 4)
    video = write_video(tmp_path / "op.mp4", [*noise, *static_frames, *map(create_texture, range(1, 31))])
    result = surgzoo.extract_frames(video, tmp_path / "out", count=8)
    assert Counter(index // 30 for _, index in parse_names(result["paths"])) == {1: 1, 2: 7}
    assert result["skipped"].keys() == {"blank", "duplicate"}


def test_exclude_prefers_other_videos_and_recognizes_renamed_copies(videos, tmp_path):
    first = surgzoo.extract_frames(videos / "op0.mp4", tmp_path / "first", count=3)
    second = surgzoo.extract_frames(videos, tmp_path / "second", count=6, exclude=tmp_path / "first")
    assert Counter(video for video, _ in parse_names(second["paths"])) == {"op1": 3, "op2": 3}

    for number, path in enumerate(first["paths"]):
        save_image(Image.open(path), tmp_path / f"data/images/{number}.jpg", quality=80)
        save_image(np.zeros((48, 64), np.uint8), tmp_path / f"data/masks/{number}.png")
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "data")
    third = surgzoo.extract_frames(videos / "op0.mp4", tmp_path / "third", count=3, exclude=archive)
    assert third["skipped"] == {"duplicate": 3}
    assert set(parse_names(third["paths"])).isdisjoint(parse_names(first["paths"]))


def test_rerun_completes_the_directory_and_overwrites_nothing(videos, tmp_path):
    paths = surgzoo.extract_frames(videos, tmp_path, count=4)["paths"]
    save_image(create_texture(9), paths[0])
    files = read_all_files(tmp_path)
    assert surgzoo.extract_frames(videos, tmp_path, count=4)["paths"] == paths
    assert len(surgzoo.extract_frames(videos, tmp_path, count=7)["paths"]) == 7
    assert files.items() < read_all_files(tmp_path).items()


def test_short_video_gives_all_its_frames(cli, tmp_path):
    video = write_video(tmp_path / "op.mp4", list(map(create_texture, range(5))))
    assert "fewer than 50" in cli("data", "extract", video, "--out", tmp_path / "out", "--format", "jpg")
    assert [path.name for path in sorted((tmp_path / "out").iterdir())] == [f"op__frame00000{i}.jpg" for i in range(5)]


@pytest.mark.parametrize(
    ("names", "video_count"),
    [
        (["a/video.mp4", "b/video.mp4"], 2),
        (["op1_part1.mp4", "op1_part2.mp4", "op2_part1.mp4"], 2),
        (["1.mp4", "2.mp4", "胆嚢 3.mp4"], 3),
        (["2026-03-04 10.15.00.mp4", "2026-03-05 10.15.00.mp4"], 2),
        ([f"{index * 0x9E3779B1F:012x}.mp4" for index in range(1, 13)], 12),
    ],
)
def test_dataset_infers_the_videos_from_the_names(names, video_count, tmp_path):
    for number, name in enumerate(names):
        (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(tmp_path / "videos" / name, [create_texture(number, index) for index in range(3)])
    paths = surgzoo.extract_frames(tmp_path / "videos", tmp_path / "out", count=len(names))["paths"]
    videos = {frame.video for frame in infer_videos([Frame(path.name, path, path) for path in paths])}
    assert len(videos - {None}) == video_count


def test_invalid_input_writes_nothing(videos, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"0" * 100)
    write_video(tmp_path / "black.mp4", [np.zeros((48, 64, 3), np.uint8)] * 30)
    cases = [
        ([videos, tmp_path / "broken.mp4"], {}, r"1 of 4 videos cannot be read"),
        (tmp_path / "missing", {}, "does not exist"),
        (tmp_path / "black.mp4", {}, r"no new frame.* blank"),
        (videos, {"count": 0}, "count"),
        (videos, {"exclude": tmp_path / "missing"}, "does not exist"),
        ([], {}, "videos: expected a path"),
    ]
    for source, options, message in cases:
        with pytest.raises(SurgzooError, match=message):
            surgzoo.extract_frames(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@given(st.integers(1, 60), st.sets(st.integers(0, 70)), st.integers(0, 70))
def test_choose_indices_returns_as_many_unused_indices_as_possible(frame_count, used_indices, count):
    unused_indices = set(range(frame_count)) - used_indices
    indices, _ = choose_indices(frame_count, used_indices, count)
    assert indices == sorted(unused_indices.intersection(indices))
    assert len(indices) == min(count, len(unused_indices))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9), st.integers(0, 50))
def test_allocate_frames_fills_the_smallest_totals(existing_counts, count):
    quotas = allocate_frames(existing_counts, count)
    totals = [total + quotas[index] for index, total in enumerate(existing_counts)]
    assert quotas.total() == count
    assert all(totals[index] <= min(totals) + 1 for index in quotas)


def test_extract_does_not_import_torch(python, videos, tmp_path):
    code = f"""
        import sys, surgzoo
        surgzoo.extract_frames({str(videos)!r}, {str(tmp_path)!r})
        print("torch" in sys.modules)
    """
    assert python(code) == "False\n"
