"""Decoding and validating every frame of a dataset, and predictions among its masks."""

import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, save_image, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.data import open_dataset
from surgzoo.data.masks import sign_prediction
from surgzoo.imaging.io import read_frame


def test_open_dataset_reports_all_problems_at_once(tmp_path):
    write_dataset(tmp_path, length=3)
    images = tmp_path / "images"
    masks = tmp_path / "masks"
    (masks / "v0_000.png").unlink()
    (images / "v0_001.png").write_bytes((images / "v0_001.png").read_bytes()[:-900])
    save_image(create_scene(0)[0], images / "v0_002.jpg")
    save_image(create_scene(0)[1].T, masks / "v1_000.png")
    save_image(create_scene(0)[1], masks / "v7_000.png")
    with pytest.raises(SurgzooError) as error_info:
        open_dataset(tmp_path)
    assert len(error_info.value.problems) == 3
    for pattern in (
        r"v0_000\.png has no mask",
        r"v0_001\.png is corrupt",
        r"v0_002\.jpg and .*v0_002\.png have the same stem",
        r"images/v1_000\.png is 48x64 .*masks/v1_000\.png is 64x48",
        r"v7_000\.png has no frame",
    ):
        error_info.match(pattern)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(6, 1), (3, 2), (8, 3)])
def test_exif_orientation_aligns_frame_with_upright_mask(orientation, quarter_turns, tmp_path):
    (write_dataset(tmp_path) / "images" / "v0_000.png").unlink()
    frame, _ = create_scene([0, 0, 0])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_image(
        np.rot90(frame, quarter_turns), tmp_path / "images" / "v0_000.JPG", exif=exif, quality=100, subsampling=0
    )
    decoded_frame = read_frame(open_dataset(tmp_path).frames[0].image)
    assert np.abs(decoded_frame.astype(int) - frame).mean() < 2


@pytest.mark.parametrize("factor", [1, 16, 257])
def test_read_frame_scales_16_bit_values_to_8_bits(factor, tmp_path):
    gray = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(read_frame(save_image(gray * factor, tmp_path / "frame.png")), np.dstack([gray] * 3))


def test_read_frame_rejects_oversized_image_from_its_header(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 9000 9000 255\n")
    with pytest.raises(SurgzooError, match="limit"):
        read_frame(tmp_path / "huge.ppm")


def test_check_data_rejects_predictions_if_mask_values_are_not_class_ids(tmp_path):
    root = write_dataset(tmp_path, values=(0, 2, 1))
    classes = [{"name": name, "value": value} for name, value in (("background", 0), ("a", 2), ("b", 1))]
    (root / "dataset.yaml").write_text(json.dumps({"classes": classes}))
    _, class_ids = create_scene(0)
    metadata = PngInfo()
    metadata.add_text("comment", sign_prediction(class_ids.tobytes()))
    save_image(class_ids, root / "masks" / "v0_000.png", pnginfo=metadata)
    assert "v0_000.png is a prediction and contains class ids" in check_data(root)["problems"][0]


def test_unedited_predictions_are_used_only_for_training(tmp_path):
    root = write_dataset(tmp_path / "data", videos=2)
    first_run = surgzoo.train(data=root, out=tmp_path / "first", **TINY_SETTINGS)
    names = ["new_0", "new_1", "v0_009", "v1_009"]
    inputs = [
        save_image(create_scene([7, index])[0], root / "images" / f"{name}.png") for index, name in enumerate(names)
    ]
    for path in surgzoo.predict(first_run, inputs, tmp_path / "out"):
        shutil.copy(path, root / "masks")
    run = surgzoo.train(data=root, out=tmp_path / "second", **TINY_SETTINGS)
    split = json.loads((run / "split.json").read_text())
    val_video = split["val"][0].removeprefix("images/")[:2]
    assert (len(split["val"]), len(split["train"])) == (2, 5)
    assert f"images/{val_video}_009.png" not in split["train"] + split["val"]
    assert [surgzoo.evaluate(run, root, split=name)["frames"] for name in ("val", "all")] == [2, 4]
    assert not check_data(root, split=run.path)["problems"]

    with Image.open(root / "masks" / "new_0.png") as mask:
        mask.putpixel((0, 0), (mask.getpixel((0, 0)) + 1) % 3)
        mask.save(root / "masks" / "new_0.png")
    assert surgzoo.evaluate(run, root, split="all")["frames"] == 5
