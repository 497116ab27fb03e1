"""Locating a dataset, reading its directory layout, and pairing images with masks."""

import shutil
import unicodedata
from pathlib import Path

import pytest

from support.builders import create_scene, read_all_files, save_image, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.data import Frame, Listing, open_dataset
from surgzoo.errors import DatasetError


def read_content(root):
    dataset = open_dataset(root)
    return sorted((frame.digest, dataset.read_mask(frame).tobytes()) for frame in dataset.frames)


def test_open_dataset_pairs_irregular_names_and_skips_hidden_files(tmp_path):
    regular_root = write_dataset(tmp_path / "regular")
    root = write_dataset(tmp_path / "irregular")
    new_names = {
        "v0_000": ("vidéo A_0.PNG", unicodedata.normalize("NFD", "vidéo A_0_mask.png")),
        "v0_001": ("vidéo A_1.png", "vidéo A_1_gt.PNG"),
        "v1_000": ("b.2_0.png", "b.2_0.png.png"),
    }
    for stem, (image_name, mask_name) in new_names.items():
        (root / "images" / f"{stem}.png").rename(root / "images" / image_name)
        (root / "masks" / f"{stem}.png").rename(root / "masks" / mask_name)
    for ignored_name in (".DS_Store", "._v1_001.png", "Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/a.png"):
        ignored_path = root / "images" / ignored_name
        ignored_path.parent.mkdir(exist_ok=True)
        ignored_path.write_bytes(b"not an image")
    (root / "images" / "loop").symlink_to(root / "images")
    (root / "masks").rename(root / "Labels")
    original_files = read_all_files(root / "Labels")
    assert read_content(root) == read_content(regular_root)
    assert read_all_files(root / "Labels") == original_files


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_split_directories_may_be_above_or_below_the_image_directory(layout, tmp_path):
    for seed, split in enumerate(("train", "Valid", "test")):
        source = write_dataset(tmp_path / "source", videos=1, name=f"case{seed}_{{index}}", seed=seed)
        for kind in ("images", "masks"):
            shutil.move(source / kind, tmp_path / "data" / layout.format(split=split, kind=kind))
    assignments = {(frame.split, frame.video) for frame in open_dataset(tmp_path / "data").frames}
    assert assignments == {("train", "case0"), ("val", "case1"), ("test", "case2")}


def test_each_video_directory_requires_images_and_masks(tmp_path):
    for seed, video in enumerate("ab"):
        write_dataset(tmp_path / video, videos=1, name="{index}", seed=seed)
    assert [frame.video for frame in open_dataset(tmp_path).frames] == ["a", "a", "b", "b"]
    shutil.rmtree(tmp_path / "b" / "masks")
    with pytest.raises(SurgzooError, match="b has no masks directory"):
        open_dataset(tmp_path)


def test_manifest_may_be_outside_the_dataset(tmp_path):
    write_dataset(tmp_path / "data")
    (tmp_path / "external.yaml").write_text(f"images: data/images\nmasks: '{tmp_path}/data/masks'")
    assert read_content(tmp_path / "external.yaml") == read_content(tmp_path / "data")


def test_manifest_with_explicit_directories_does_not_index_its_parent(tmp_path):
    write_dataset(tmp_path / "data")
    tmp_path.joinpath(*"a" * 40).mkdir(parents=True)
    (tmp_path / "external.yaml").write_text("images: data/images\nmasks: data/masks")
    assert check_data(tmp_path / "external.yaml")["problems"] == []


def test_open_dataset_raises_for_two_manifests(tmp_path):
    for name in ("dataset.yaml", "dataset.yml"):
        (write_dataset(tmp_path) / name).write_text("snap: true")
    with pytest.raises(DatasetError, match="Remove one"):
        open_dataset(tmp_path)


def test_open_dataset_reports_unused_files(tmp_path):
    save_image(create_scene(0)[0], write_dataset(tmp_path) / "unsorted" / "frame.png")
    (tmp_path / "images" / "v0_002.heic").touch()
    images_note, files_note = open_dataset(tmp_path).notes
    assert "1 image in 1 other directory" in images_note
    assert "v0_002.heic" in files_note


def test_phantom_is_deterministic_and_marked_synthetic():
    assert read_content("phantom") == read_content("phantom")
    assert open_dataset("phantom").listing.synthetic


def test_listing_include_sets_frame_fields_without_modifying_its_argument():
    other = Listing([Frame("a.png", Path("a.png"), Path("a_mask.png"))], problems=["invalid"])
    listing = Listing()
    listing.include(other, video="case1", split="val")
    assert [(frame.video, frame.split) for frame in listing.frames] == [("case1", "val")]
    assert listing.problems == ["invalid"]
    assert other.frames[0].video is None
