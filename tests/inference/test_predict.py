"""The outputs of `predict` for images."""

import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

import surgzoo
from support.builders import create_scene, read_all_files, save_image
from surgzoo import SurgzooError
from surgzoo.imaging.legend import render_legend


def test_outputs_have_the_size_and_orientation_of_each_image(cli, run, tmp_path):
    frame, _ = create_scene(1, size=(20, 30))
    images = {
        "small.png": frame,
        "nested/tall.JPG": create_scene(2, size=(90, 41))[0],
        "gray.png": frame[..., 0],
        "alpha.png": Image.fromarray(frame).convert("RGBA"),
        "16_bit.tif": frame[..., 0].astype(np.uint16) * 257,
    }
    paths = [save_image(pixels, tmp_path / "in" / name) for name, pixels in images.items()]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "Patient Name"
    paths.append(save_image(np.rot90(frame), tmp_path / "in/rotated.jpg", exif=exif))

    cli("predict", run.path, tmp_path / "in", "--out", tmp_path / "out")
    model = surgzoo.load(run)
    for path in paths:
        name = path.relative_to(tmp_path / "in")
        mask = Image.open(tmp_path / "out/masks" / name.with_suffix(".png"))
        overlay = Image.open(tmp_path / "out/overlays" / name.with_suffix(".jpg"))
        height, width = (90, 41) if "tall" in path.name else (20, 30)
        legend_height = len(render_legend(model.config.classes, (height, width)))
        assert mask.mode == "P"
        assert mask.size == (width, height)
        assert overlay.size == (width, height + legend_height)
        assert (np.array(mask) == model.predict(path, precision="fp32")).mean() > 0.995
        assert not overlay.getexif()
    classes = json.loads((tmp_path / "out/classes.json").read_text())["classes"]
    assert [entry["labels"] for entry in classes] == [[0], [10], [20]]
    assert mask.getpalette()[3:6] == classes[1]["color"]


def test_colliding_input_names_get_unique_outputs(run, tmp_path):
    for name in ("a/x.png", "a/x.jpg", "b/x.png"):
        save_image(create_scene(0)[0], tmp_path / name)
    mask_paths = surgzoo.predict(run, [tmp_path / "a", tmp_path / "b", tmp_path / "b/x.png"], tmp_path / "out")
    assert mask_paths == [tmp_path / "out/masks" / name for name in ("a/x.jpg.png", "a/x.png.png", "b/x.png")]
    assert all(path.exists() for path in mask_paths)


def test_ground_truth_is_never_overwritten(run, frames, tmp_path):
    dataset_directory = shutil.copytree(frames, tmp_path / "data")
    initial_files = read_all_files(dataset_directory)
    with pytest.raises(SurgzooError, match="would be overwritten"):
        surgzoo.predict(run, dataset_directory / "images", dataset_directory)
    assert read_all_files(dataset_directory) == initial_files


def test_rerun_replaces_predictions_unless_they_were_edited(run, tmp_path):
    save_image(create_scene(0)[0], tmp_path / "x.png")
    (mask_path,) = surgzoo.predict(run, tmp_path, tmp_path / "out")
    assert surgzoo.predict(run, tmp_path, tmp_path / "out") == [mask_path]

    edited_mask = Image.open(mask_path).copy()
    edited_mask.putpixel((0, 0), (edited_mask.getpixel((0, 0)) + 1) % 3)
    metadata = PngInfo()
    metadata.add_text("comment", edited_mask.info["comment"])  # some editors preserve metadata
    edited_mask.save(mask_path, pnginfo=metadata)
    with pytest.raises(SurgzooError, match="would be overwritten"):
        surgzoo.predict(run, tmp_path / "x.png", tmp_path / "out")


def test_unreadable_image_is_reported_and_does_not_stop_others(cli, run, tmp_path):
    save_image(create_scene(0)[0], tmp_path / "in/valid.png")
    (tmp_path / "in/invalid.png").write_text("not an image")
    assert "invalid.png is corrupt" in cli("predict", run.path, tmp_path / "in", "--out", tmp_path / "out", fails=True)
    assert [path.name for path in (tmp_path / "out/masks").iterdir()] == ["valid.png"]
