import shutil

from support.mask_layouts import read_problems, write_pair
from support.public_datasets import read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import Tree, open_dataset
from surgzoo_plugins.datasets.sar_rarp50 import SarRarp50

MASK_COLORS = [(value, value, value) for value in (0, 1, 5, 9)]


def write_videos(root, directory_names, file_name="000000060.png"):
    for name in directory_names:
        write_pair(root / name / "rgb" / file_name, root / name / "segmentation" / file_name, MASK_COLORS)
    return root


def test_sar_rarp50_joins_the_parts_of_an_operation_and_skips_unlabeled_frames(tmp_path):
    write_videos(tmp_path, ["video_01", "video_11_1", "video_11_2", "video_41"])
    for index in range(0, 60, 6):
        write_unique_image(tmp_path / "video_01" / "rgb" / f"{index:09}.png")
    dataset = open_dataset(tmp_path)
    assert read_stripe_names(dataset, 4) == ["background", "tool clasper", "thread", "catheter"]
    assert [frame.video for frame in dataset.frames] == ["video_01", "video_11", "video_11", "video_41"]
    assert [frame.split for frame in dataset.frames] == ["train", "train", "train", "test"]
    assert dataset.notes[0].startswith("Not used: 10 frames without a mask")
    assert dataset.listing.license == "cc-by-nc-sa-4.0"


def test_sar_rarp50_prefers_split_directories(tmp_path):
    write_videos(tmp_path, ["train1/video_01", "train2/video_02", "val/video_03", "test/video_04"])
    expected_videos = {"train": ["video_01", "video_02"], "val": ["video_03"], "test": ["video_04"]}
    assert read_videos_by_split(tmp_path) == expected_videos


def test_sar_rarp50_shows_the_command_that_extracts_the_frames(tmp_path):
    shutil.rmtree(write_videos(tmp_path, ["video_01", "video_02"]) / "video_02" / "rgb")
    assert f"rarptk unpack {tmp_path} --recursive --frequency 1" in read_problems(tmp_path)


def test_sar_rarp50_does_not_recognize_other_frame_numbers(tmp_path):
    assert not SarRarp50.recognises(Tree(write_videos(tmp_path, ["video_01"], "000000025.png")))
