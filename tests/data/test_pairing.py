"""Finding image and mask directories by name, and pairing paths that differ by constant text."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.layouts import get_pairs, touch_files
from surgzoo.data import pair_files
from surgzoo.data.discovery import discover_dataset
from surgzoo.data.pairing import FileGroup, pair_groups
from surgzoo.errors import DatasetError


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/endoscopy_{n:04}.png", "masks/mask_{n:04}.png"),
        ("images/endoscopy_{n:04}.png", "masks/mask_{n}.png"),
        ("leftImg8bit/city{v}/x_{n}_leftImg8bit.png", "gtFine/city{v}/x_{n}_gtFine_labelIds.png"),
        ("images/{n}_training.tif", "1st_manual/{n}_manual1.gif"),
        ("images/im{n}.ppm", "labels-ah/im{n}.ah.ppm"),
        ("ETIS-LaribPolypDB/{n}.tif", "Ground Truth/p{n}.tif"),
        ("images/video{v}/rgb/{n}.png", "masks/video{v}/gt/{n}.png"),
        ("images/video{v}/{n}.png", "masks/video{v}_{n}.png"),
        ("images/video{v}/video{v}_{n}.png", "masks/video{v}_{n}.png"),
        ("images/video{v}/{v}0{n}.png", "masks/{v}0{n}_mask.png"),
        ("images/video{v}/endoscopy_{n}.png", "masks/video{v}_masks/label_{n}.png"),
        ("case{v}/images/case{v}_{n}.png", "case{v}/masks/mask_{n}.png"),
        ("images/valid/{n}.png", "masks/val/{n}.png"),
    ],
)
def test_paths_that_differ_by_constant_text_are_paired(image, mask, tmp_path):
    expected_pairs = touch_files(tmp_path, image, mask)
    listing = discover_dataset(tmp_path)
    assert listing.problems == []
    assert get_pairs(listing) == expected_pairs
    (note,) = listing.notes
    assert f"Paired {len(expected_pairs)} frames" in note


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/case1_{n}.png", "masks/case2_{n}.png"),
        ("images/case1_{n}.png", "masks/mask_{n}.png"),
        ("images/{n}.png", "masks/{n}_case2.png"),
        ("images/{n}_v1.png", "masks/{n}_v2.png"),
        ("images/{n}_img1.png", "masks/{n}_mask2.png"),
        ("images/smith_{n}.png", "masks/jones_mask_{n}.png"),
        ("images/left_{n}.png", "masks/right_{n}.png"),
        ("images/train_{n}.png", "masks/test_{n}.png"),
        ("images/case1/{n}.png", "masks/case2/{n}.png"),
        ("images/smith/{n}.png", "masks/jones_{n}.png"),
        ("images/video{v}/{n}.png", "masks/{n}.png"),
        ("images/a{n}.png", "masks/mask_1{n}.png"),
    ],
)
def test_paths_that_may_name_different_frames_are_not_paired(image, mask, tmp_path):
    touch_files(tmp_path, image, mask)
    listing = discover_dataset(tmp_path)
    assert listing.frames == []
    assert len(listing.problems) == 1


def test_constant_text_is_inferred_for_the_whole_dataset(tmp_path):
    touch_files(tmp_path, "a/images/{n}.png", "a/masks/{n}_liver.png", "b/images/{n}.png", "b/masks/{n}_tool.png")
    assert discover_dataset(tmp_path).frames == []


def test_split_in_a_file_name_may_repeat_its_directory(tmp_path):
    expected_pairs = set()
    for split in ("training", "test"):
        expected_pairs |= touch_files(tmp_path / split, f"images/{{n}}_{split}.tif", "1st_manual/{n}_manual1.gif")
    assert get_pairs(discover_dataset(tmp_path)) == expected_pairs


def test_two_readings_are_an_error(tmp_path):
    touch_files(tmp_path, "images/1/{n}.png", "images/2/1_{n}.png", "masks/1_{n}.png", frames=(5, 6))
    listing = discover_dataset(tmp_path)
    assert listing.frames == []
    assert "another pairing" in listing.problems[0]


def test_stray_file_does_not_prevent_inference(tmp_path):
    expected_pairs = touch_files(tmp_path, "images/endoscopy_{n}.png", "masks/mask_{n}.png")
    touch_files(tmp_path, "masks/legend.png")
    listing = pair_files(tmp_path, tmp_path / "images", tmp_path / "masks")
    assert get_pairs(listing) == expected_pairs
    assert [problem.masks for problem in listing.problems] == [[tmp_path / "masks/legend.png"]]


FRAME_IDS = st.sets(st.tuples(st.integers(1, 3), st.integers(0, 3)), min_size=1)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    FRAME_IDS,
    FRAME_IDS,
    st.sampled_from(["case{}_{}", "case{}/{:03}", "case{}/rgb/endoscopy_{}", "case{}_{}_leftImg8bit"]),
    st.sampled_from(["case{}_{}_liver", "case{}/gt/{}", "mask_case{}_{:04}", "case{}_{}_manual1"]),
)
def test_pairs_always_have_the_same_video_and_frame(image_ids, mask_ids, image_template, mask_template):
    images = {Path("images", image_template.format(*ids) + ".png"): ids for ids in image_ids}
    masks = {Path("masks", mask_template.format(*ids) + ".png"): ids for ids in mask_ids}
    files = ([("/".join(path.parts[1:]), path) for path in side] for side in (images, masks))
    (listing,) = pair_groups(Path(), [FileGroup(Path("images"), Path("masks"), *files, "")])
    assert all(images[frame.image] == masks[frame.mask] for frame in listing.frames)
    assert len(listing.frames) + len(listing.unlabelled) == len(images)
    assert len(listing.frames) + len(listing.problems) == len(masks)


@pytest.mark.parametrize(
    "templates",
    [
        ("video_{v}/rgb/{n}.png", "video_{v}/segmentation/{n}.png"),
        ("Original/{n}.tif", "Ground Truth/{n}.tif"),
        ("Original/{n}.tif", "Ground Truth/{n}_mask.tif"),
        ("polyp_segmentation/Frame/{n}.jpg", "polyp_segmentation/GT/{n}.png", "polyp_segmentation/Edge/{n}.png"),
        ("C{v}/images_C{v}/{n}.jpg", "C{v}/masks_C{v}/{n}_mask.jpg", "C{v}/bbox_image_C{v}/{n}.jpg"),
        ("seg_images/{n}.png", "label_images/{n}.png", "predicted_masks/{n}.png"),
        ("CXR_png/{n}.png", "masks/{n}.png", "overlays/{n}.png"),
        ("images/{n}.png", "segmentation/{n}.png", "annotations/{n}.xml"),
    ],
)
def test_directories_are_recognized_by_keyword(templates, tmp_path):
    rows = touch_files(tmp_path, *templates)
    listing = discover_dataset(tmp_path)
    assert listing.problems == []
    assert get_pairs(listing) == {row[:2] for row in rows}


def test_directory_names_may_have_the_split(tmp_path):
    for split in ("Training", "Test"):
        touch_files(tmp_path, f"Task1-2_{split}_Input/{{n}}.jpg", f"Task1_{split}_GroundTruth/{{n}}_segmentation.png")
    names = {
        (frame.split, frame.image.parent.name, frame.mask.parent.name) for frame in discover_dataset(tmp_path).frames
    }
    assert names == {
        ("train", "Task1-2_Training_Input", "Task1_Training_GroundTruth"),
        ("test", "Task1-2_Test_Input", "Task1_Test_GroundTruth"),
    }


def test_standard_names_take_precedence(tmp_path):
    rows = touch_files(tmp_path, "images/{n}.png", "masks/{n}.png", "rgb/{n}.png", "segmentation/{n}.png")
    listing = discover_dataset(tmp_path)
    assert get_pairs(listing) == {row[:2] for row in rows}
    assert "`masks: segmentation`" in listing.notes[0]


def test_two_keyword_directories_are_an_error(tmp_path):
    touch_files(tmp_path, "images/{n}.png", "1st_manual/{n}.png", "2nd_manual/{n}.png")
    with pytest.raises(DatasetError, match=r"masks: 1st_manual .*\n.*masks: 2nd_manual"):
        discover_dataset(tmp_path)


def test_field_of_view_beside_manual_masks_is_an_error(tmp_path):
    touch_files(tmp_path, "images/{n}.png", "mask/{n}_mask.png", "1st_manual/{n}_manual1.png")
    with pytest.raises(DatasetError, match=r"masks: mask .*\n.*masks: 1st_manual"):
        discover_dataset(tmp_path)


def test_patterns_select_images_and_masks(tmp_path):
    rows = touch_files(tmp_path, "{v}/Image_{n}.JPG", "{v}/Image_{n}_1stHO.png", "{v}/Image_{n}_2ndHO.png")
    (tmp_path / "dataset.yaml").write_text("images: '*.jpg'\nmasks: '*_1stHO.png'")
    listing = discover_dataset(tmp_path)
    assert listing.problems == []
    assert get_pairs(listing) == {row[:2] for row in rows}
