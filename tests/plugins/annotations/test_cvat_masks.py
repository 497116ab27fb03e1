import numpy as np
import pytest

from support.annotation_files import HEIGHT, WIDTH, create_mask, read_names_and_mask, write_file, write_image
from support.builders import create_scene, save_image
from surgzoo import SurgzooError
from surgzoo.data import open_dataset

COLORS = {"background": (0, 0, 0), "tool": (9, 9, 200)}


def format_labelmap_lines(colors):
    return [f"{name}:{red},{green},{blue}::" for name, (red, green, blue) in colors.items()]


def colorize_mask(mask, colors):
    return np.array(list(colors.values()), np.uint8)[mask]


def write_export(root, stems, colors=COLORS, image_directory=None):
    """List every stem, but write a mask only for the first."""
    write_file(root / "labelmap.txt", "\n".join(format_labelmap_lines(colors)))
    write_file(root / "ImageSets" / "Segmentation" / "default.txt", "\n".join(stems))
    image_directory = image_directory or root / "JPEGImages"
    for stem in stems:
        write_image(image_directory / f"{stem}.png", seed=list(stem.encode()))
    mask = colorize_mask(create_mask((1, 0, 0, 9, 9)), colors)
    save_image(mask, root / "SegmentationClass" / f"{stems[0]}.png")


@pytest.mark.parametrize(("background_color", "tool_color"), [((0, 0, 0), (1, 2, 3)), ((9, 99, 9), (0, 0, 0))])
@pytest.mark.parametrize("encoding", ["colors", "indices"])
def test_cvat_masks_reads_classes_masks_and_splits(encoding, background_color, tool_color, tmp_path):
    colors = {"background": background_color, "a: b": (250, 50, 83), "tool": tool_color}
    lines = ["# label:color_rgb:parts:actions", *format_labelmap_lines(colors)]
    write_file(tmp_path / "labelmap.txt", "\r\n".join(lines), "utf-8-sig")
    for seed, subset in enumerate(("Train", "Validation")):
        image, mask = create_scene(seed)
        encoded_mask = mask if encoding == "indices" else colorize_mask(mask, colors)
        save_image(image, tmp_path / "JPEGImages" / f"v{seed}_0.jpg")
        save_image(encoded_mask, tmp_path / "SegmentationClass" / f"v{seed}_0.png")
        write_file(tmp_path / "ImageSets" / "Segmentation" / f"{subset}.txt", f"v{seed}_0\n")
    _, expected_mask = create_scene(0)
    names, mask = read_names_and_mask(tmp_path)
    assert names == list(colors)
    assert np.array_equal(mask, expected_mask)
    assert [frame.split for frame in open_dataset(tmp_path).frames] == ["train", "val"]


@pytest.mark.parametrize(
    "colors",
    [COLORS, {"background": (9, 99, 9), "tool": (0, 0, 0)}, {"tool": (0, 0, 0), "background": (9, 99, 9)}],
)
def test_cvat_masks_reads_a_listed_frame_without_mask_as_background(colors, tmp_path):
    write_export(tmp_path, ["v1_0", "v1_1"], colors)
    names, mask = read_names_and_mask(tmp_path, frame_index=1)
    assert names == ["background", "tool"]
    assert mask.shape == (HEIGHT, WIDTH)
    assert not mask.any()
    assert "1 listed frame without a mask" in open_dataset(tmp_path).notes[0]


@pytest.mark.parametrize("extra_file", ["JPEGImages/v1_2.png", "SegmentationObject/v1_1.png"])
def test_cvat_masks_reports_an_unlisted_frame_or_a_missing_class_mask(extra_file, tmp_path):
    write_export(tmp_path, ["v1_0", "v1_1"])
    path = write_image(tmp_path / extra_file, seed=5)
    with pytest.raises(SurgzooError, match=f"{path.name} has no mask"):
        open_dataset(tmp_path)


def test_cvat_masks_exports_can_share_an_image_directory(tmp_path):
    root = tmp_path / "data"
    for video in "ab":
        write_export(root / video, [f"{video}_0", f"{video}_1"], image_directory=tmp_path / "frames")
    write_file(root / "dataset.yaml", "images: ../frames")
    image_names = [frame.image.name for frame in open_dataset(root).frames]
    assert image_names == ["a_0.png", "a_1.png", "b_0.png", "b_1.png"]
