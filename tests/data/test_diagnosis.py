"""The one error message for a dataset whose images and masks cannot be paired."""

import json
import re
import shutil

import pytest

from support.builders import write_dataset
from support.layouts import get_pairs, touch_files
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset
from surgzoo.data.discovery import discover_dataset


def get_diagnosis(root):
    try:
        (problem,) = discover_dataset(root).problems
    except SurgzooError as error:
        problem = str(error)
    return problem.replace(str(root), "data")


def test_diagnosis_describes_both_sides_of_all_directories(tmp_path):
    touch_files(tmp_path, "v{v}/images/case1_{n}.png", "v{v}/masks/case2_{n}_gt.png", videos=range(40))
    lines = [line.strip() for line in get_diagnosis(tmp_path).splitlines()]
    assert lines[:5] == [
        "Cannot pair 120 images and 120 masks; found 0 pairs.",
        "Images: in 40 directories below data, named case#_#.png",
        "Masks: in 40 directories below data, named case#_#_gt.png",
        "Example: data/v0/images/case1_1.png has no mask in data/v0/masks.",
        "Example: data/v0/masks/case2_1_gt.png has no frame in data/v0/images.",
    ]
    assert lines[5].startswith("Rename")


@pytest.mark.parametrize(
    ("extra_files", "expected_text"),
    [
        (["images/b{n}.png"], "Add their ground truth"),
        (["masks/b{n}.png"], "Add their frames"),
        (["images/a{n}.jpg"], "have the same stem"),
        (["images/b{n}.png", "images/b{n}.png.xyz"], "no recognized format"),
        (["images/b{n}.png", "masks/b{n}.npy"], "NumPy files are not read"),
        (["images/b{n}.dcm", "masks/b{n}.png"], "DICOM files are not read"),
        (["images/b{n}.png", "more_masks/b{n}.png"], "outside the mask directory"),
        (["images/a{n}_mask_1.png"], "named like masks"),
    ],
)
def test_partial_failure_has_its_own_fix(extra_files, expected_text, tmp_path):
    touch_files(tmp_path, "images/a{n}.png", "masks/a{n}.png", *extra_files)
    diagnosis = get_diagnosis(tmp_path)
    assert expected_text in diagnosis
    assert ("Add their ground truth" in diagnosis) == (expected_text == "Add their ground truth")


def test_diagnosis_detects_shifted_numbers(tmp_path):
    touch_files(tmp_path, "images/endoscopy_{n}.png", frames=range(1, 11))
    touch_files(tmp_path, "masks/mask_{n}.png", frames=range(10))
    assert "differ from the images' by -1" in get_diagnosis(tmp_path)


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("images/{v}/{n}_leftImg8bit.png", ["gt/{v}/{n}_gtFine_color.png", "gt/{v}/{n}_gtFine_labelIds.png"]),
        ("v{v}/images/{n}.png", ["v{v}/masks/{n}_mask.png", "v{v}/masks/{n}_color_mask.png"]),
        ("images/{n}.png", ["lesions/{n}.png"]),
        ("{n}.bmp", ["{n}_anno.bmp"]),
        ("{n}_orig.jpg", ["{n}_contour.png"]),
        ("{v}/{n}/raw.png", ["{v}/{n}/instruments_final.png"]),
        ("IMD{n}/IMD{n}_Dermoscopic_Image/IMD{n}.bmp", ["IMD{n}/IMD{n}_lesion/IMD{n}_lesion.bmp"]),
    ],
)
def test_each_suggested_line_reads_one_set_of_masks(image, masks, tmp_path):
    rows = touch_files(tmp_path, image, *masks)
    lines = re.findall(r"^ +(masks: .*)$", get_diagnosis(tmp_path), re.MULTILINE)
    results = []
    for line in lines:
        (tmp_path / "dataset.yaml").write_text(line)
        listing = discover_dataset(tmp_path)
        assert listing.problems == []
        results.append(sorted(get_pairs(listing)))
    assert sorted(results) == sorted(sorted((row[0], row[i + 1]) for row in rows) for i in range(len(masks)))


@pytest.mark.parametrize("annotation", ["images/{n}.xyz", "labels/{n}.xyz", "annotations/all.xyz", "export.csv"])
def test_unknown_annotation_format_is_not_reported_as_unlabelled(annotation, tmp_path):
    touch_files(tmp_path, "images/{n}.png", annotation)
    diagnosis = get_diagnosis(tmp_path)
    assert "Found 3 images in data/images" in diagnosis
    assert "no recognized format" in diagnosis
    assert "skip_unlabelled" not in diagnosis


def test_incomplete_directories_are_one_problem(tmp_path):
    touch_files(tmp_path, "v{v}/images/{n}.png", "v0/masks/{n}.png", videos=range(30))
    assert "data/v1 has no masks directory; 29 directories are incomplete" in get_diagnosis(tmp_path)


@pytest.mark.parametrize(
    ("templates", "name"),
    [
        (["images/{n}.DCM", "masks/{n}.png"], "DICOM"),
        (["scans/{n}.nii.gz", "README.md"], "NIfTI"),
        (["images/{v}_{n}.png", "masks/{v}.nrrd"], "NRRD"),
        (["image_mha/{n}.mha", "label_mha/{n}.mha"], "MetaImage"),
        (["train/{n}.h5"], "HDF5"),
        (["images/{n}.png", "masks/{n}.npz"], "NumPy"),
        (["case{n}.mp4"], "video"),
    ],
)
def test_unsupported_format_is_named(templates, name, tmp_path):
    touch_files(tmp_path, *templates)
    assert f"{name} files are not read" in get_diagnosis(tmp_path)


@pytest.mark.parametrize("name", ["IM000{n}", "1.2.840.{n}"])
def test_dicom_without_a_suffix_is_named(name, tmp_path):
    for (path,) in touch_files(tmp_path, f"series{{v}}/{name}"):
        path.write_bytes(bytes(128) + b"DICM")
    assert "Found 6 DICOM files" in get_diagnosis(tmp_path)


def test_one_video_beside_images_is_not_the_diagnosis(tmp_path):
    touch_files(tmp_path, "images/{n}.png", "source.mp4")
    assert "are not read" not in get_diagnosis(tmp_path)


def test_report_and_error_have_the_same_diagnosis(tmp_path):
    root = write_dataset(tmp_path / "data", length=4)
    masks = sorted(root.glob("masks/*_00[123].png"))
    for mask in masks:
        mask.unlink()
    check_data(root, json=tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["unpaired_files"] == [str(root / "images" / mask.name) for mask in masks]
    with pytest.raises(SurgzooError, match="has 1 problem") as error_info:
        open_dataset(root)
    assert error_info.value.problems == report["problems"]


def test_skip_unlabelled_does_not_hide_a_dataset_without_pairs(tmp_path):
    touch_files(tmp_path, "images/smith_{n}.png", "masks/jones_{n}.png")
    (tmp_path / "dataset.yaml").write_text("skip_unlabelled: true")
    assert "Cannot pair 3 images and 3 masks" in get_diagnosis(tmp_path)


@pytest.mark.parametrize(
    "templates",
    [
        ("JPEGImages/case1_{n}.png", "SegmentationClass/case2_{n}.png", "labelmap.txt"),
        ("img/case1_{n}.png", "ann/case2_{n}.png.json"),
    ],
)
def test_reader_plugins_get_one_diagnosis(templates, tmp_path):
    touch_files(tmp_path, *templates, frames=range(20))
    assert "Cannot pair 20 images and 20 masks" in get_diagnosis(tmp_path)


def test_single_file_in_an_unsupported_format_is_named(tmp_path):
    (tmp_path / "IM0001").write_bytes(bytes(128) + b"DICM")
    assert "DICOM files are not read" in get_diagnosis(tmp_path / "IM0001")


def test_unpaired_files_of_an_archive_are_named_inside_it(tmp_path):
    (write_dataset(tmp_path / "data") / "masks/v0_000.png").unlink()
    archive = shutil.make_archive(str(tmp_path / "frames"), "zip", tmp_path / "data")
    assert check_data(archive)["unpaired_files"] == [f"{archive}/images/v0_000.png"]
