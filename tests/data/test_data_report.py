"""`check_data` and `surgzoo data check`."""

import inspect
import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

import surgzoo
from support.builders import CLASS_COLORS, TINY_SETTINGS, create_scene, read_all_files, save_image, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.data import file_index, open_dataset
from surgzoo.data.report import DataReport
from surgzoo.data.validation import DataOptions
from surgzoo.errors import ConfigError


def test_report_counts_frames_videos_and_pixels(cli, frames, tmp_path):
    files_before = read_all_files(frames)
    output = cli("data", "check", frames, "--json", tmp_path / "check.json", "--sheet", tmp_path / "sheet.png")
    report = json.loads((tmp_path / "check.json").read_text())
    masks = [Image.open(path) for path in (frames / "masks").iterdir()]
    pixel_counts = np.bincount(np.ravel(masks))[::10]
    assert report.keys() == DataReport.__annotations__.keys() - {"yaml"}
    assert (report["frames"], report["videos"], report["ignored_pixels"], report["problems"]) == (20, 4, 0, [])
    assert [entry["pixels"] for entry in report["classes"]] == pixel_counts.tolist()
    assert [entry["frames"] for entry in report["classes"]] == [20, 20, 20]
    for text in ("20 frames of 4 videos", "48x64", "by video", "No problems"):
        assert text in output
    assert read_all_files(frames) == files_before


def test_check_data_imports_no_slow_library(frames, python):
    code = f"""
        import sys, surgzoo
        surgzoo.check_data({str(frames)!r}, sheet=True)
        print([name for name in ("torch", "pydantic", "pydantic_core", "scipy") if name in sys.modules])
    """
    assert python(code) == "[]\n"


def test_check_data_declares_every_data_option_with_its_default():
    parameters = inspect.signature(check_data).parameters
    expected = asdict(DataOptions())
    assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_fracton": 0.5}, "Did you mean 'val_fraction'"),
        ({"val_fraction": 2}, "val_fraction"),
        ({"split_seed": False}, "split_seed"),
        ({"sheet": "sheet.gif"}, r"must end in \.jpg or \.png"),
    ],
)
def test_check_data_raises_for_an_invalid_argument(frames, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        check_data(frames, **options)


def test_check_data_and_train_report_the_same_problems(cli, tmp_path):
    root = tmp_path / "data"
    write_dataset(root / "train", name="train{video}_{index}", seed=0, values=(0, 1, 2))
    write_dataset(root / "val", name="val{video}_{index}", seed=1, values=(0, 1))
    (root / "train" / "masks" / "train0_0.png").unlink()
    (root / "train" / "images" / "train0_1.png").write_bytes(b"")
    (root / "val" / "images" / "val0_0.png").unlink()
    save_image(Image.open(root / "train" / "images" / "train1_0.png"), root / "val" / "images" / "val0_0.bmp")

    output = cli("data", "check", root, "--json", tmp_path / "check.json", fails=True)
    report = json.loads((tmp_path / "check.json").read_text())
    assert (len(report["problems"]), report["frames"]) == (3, 6)
    assert all(problem in output for problem in report["problems"])
    assert "val0_0.bmp are identical frames, in train and val" in report["problems"][2]
    assert report["warnings"] == ["Missing from val, and so cannot be scored there: class_2."]
    with pytest.raises(SurgzooError) as raised:
        surgzoo.train(data=root, out=tmp_path / "run", **TINY_SETTINGS)
    assert raised.value.problems == report["problems"]


def test_duplicate_frames_are_reported_unless_blank(tmp_path):
    write_dataset(tmp_path)
    for video in (0, 1):
        save_image(np.full((48, 64, 3), (0, 0, 200), np.uint8), tmp_path / "images" / f"v{video}_000.png")
    assert not check_data(tmp_path)["problems"]
    shutil.copy(tmp_path / "images" / "v0_001.png", tmp_path / "images" / "v1_001.png")
    assert "identical frames" in check_data(tmp_path)["problems"][0]


def test_single_video_is_a_problem_unless_the_split_is_random(cli, tmp_path):
    write_dataset(tmp_path, videos=1, length=5)
    assert "--split random" in cli("data", "check", tmp_path, fails=True)
    assert not check_data(tmp_path, split="random")["problems"]


@pytest.mark.parametrize("encode", [None, lambda ids: np.uint8(CLASS_COLORS)[ids]], ids=["gray", "color"])
def test_write_yaml_declares_the_inferred_classes_and_overwrites_nothing(encode, cli, tmp_path):
    root = write_dataset(tmp_path / "data", encode=encode)
    expected = check_data(root)["classes"]
    cli("data", "check", root, "--write-yaml", tmp_path / "external.yaml")
    assert not (root / "dataset.yaml").exists()
    cli("data", "check", root, "--write-yaml")
    assert check_data(tmp_path / "external.yaml")["classes"] == expected
    assert check_data(root)["classes"] == expected

    files_before = read_all_files(tmp_path)
    assert "--write-yaml requires" in cli("data", "check", root, "--write-yaml", fails=True)
    cli("data", "check", root, "--sheet", root / "images" / "v0_000.png", fails=True)
    cli("data", "check", root, "--json", root / "dataset.yaml", fails=True)
    assert read_all_files(tmp_path) == files_before


def test_directory_over_the_depth_or_file_limit_is_a_problem(tmp_path, monkeypatch):
    (tmp_path / "deep" / ("a/" * 40)).mkdir(parents=True)
    assert "32 levels" in check_data(tmp_path / "deep")["problems"][0]
    monkeypatch.setattr(file_index, "MAX_FILES", 5)
    assert "limit of 5 files" in check_data(write_dataset(tmp_path / "wide"))["problems"][0]


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("v{video}_{index}.png", "v{video}_{index}_mask.png"),
        ("images/v{video}_{index}.png", "masks/mask_v{video}_{index}.png"),
        ("images/v{video}/frame_{index}.png", "masks/v{video}/mask_{index}.png"),
        ("Set/v{video}/img/image{index}.png", "Set/v{video}/gt/label{index}.png"),
        ("unzipped/train/v{video}/images/{index}.png", "unzipped/train/v{video}/masks/{index}.png"),
    ],
)
def test_common_directory_layouts_are_paired(image_pattern, mask_pattern, tmp_path):
    expected_masks = []
    for video, index in np.ndindex(2, 2):
        image, mask = create_scene([video, index])
        save_image(image, tmp_path / image_pattern.format(video=video, index=index))
        save_image(mask, tmp_path / mask_pattern.format(video=video, index=index))
        expected_masks.append(mask)
    dataset = open_dataset(tmp_path)
    assert np.array_equal([dataset.read_mask(frame) for frame in dataset.frames], expected_masks)
    assert [frame.video[-2:] for frame in dataset.frames] == ["v0", "v0", "v1", "v1"]


def test_split_lists_in_the_root_assign_every_frame(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "train.txt").write_text("\ufeffv0_000\r\n./images/v0_001.png\r\n\r\n", encoding="utf-8")
    (tmp_path / "test.txt").write_text("V1_000.png")
    with pytest.raises(SurgzooError, match=r"v1_001\.png is in none of"):
        open_dataset(tmp_path)
    (tmp_path / "val.txt").write_text("v1_001")
    assert [frame.split for frame in open_dataset(tmp_path).frames] == ["train", "train", "test", "val"]
