"""Decoding 16-bit and multi-page image files."""

import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, GifImagePlugin, Image

from support.builders import create_scene, save_image
from surgzoo import SurgzooError
from surgzoo.imaging.io import count_pages, infer_bit_depth, read_frame, read_pages


def write_16_bit(rgb, path):
    cv2.imwrite(str(path), rgb[..., ::-1])
    return path


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_16_bit_color_keeps_its_values(suffix, bit_depth, tmp_path):
    frame = create_scene(0)[0]
    path = write_16_bit(frame.astype(np.uint16) << (bit_depth - 8), tmp_path / f"frame.{suffix}")
    assert infer_bit_depth([path]) == bit_depth
    assert np.array_equal(read_frame(path), frame)
    with Image.open(path) as image:
        assert np.array_equal(read_frame(image), frame)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_color_is_oriented_like_8_bit_color(orientation, tmp_path):
    frame = create_scene(0)[0]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    metadata = [np.frombuffer(exif.tobytes().removeprefix(b"Exif\0\0"), np.uint8)]
    samples = frame[..., ::-1].astype(np.uint16) * 4
    cv2.imwriteWithMetadata(str(tmp_path / "16.png"), samples, [cv2.IMAGE_METADATA_EXIF], metadata)
    assert np.array_equal(read_frame(tmp_path / "16.png"), read_frame(save_image(frame, tmp_path / "8.png", exif=exif)))


def test_one_bit_depth_covers_all_files(tmp_path):
    paths = [save_image(np.full((4, 4), value, np.uint16), tmp_path / f"{value}.png") for value in (1023, 1024)]
    eight_bit_path = save_image(create_scene(0)[0], tmp_path / "frame.png")
    assert infer_bit_depth([*paths, eight_bit_path]) == 12
    assert infer_bit_depth([eight_bit_path]) is None
    assert [read_frame(path, 12).max() for path in paths] == [63, 64]
    with pytest.raises(SurgzooError, match="up to 1,024, which exceeds bit_depth=10"):
        read_frame(paths[1], 10)


def test_each_page_of_a_16_bit_stack_is_read(tmp_path):
    frames = [create_scene(seed)[0] for seed in range(3)]
    path = tmp_path / "stack.tif"
    cv2.imwritemulti(str(path), [frame[..., ::-1].astype(np.uint16) * 16 for frame in frames])
    assert count_pages(path) == 3
    assert np.array_equal(list(read_pages(path)), frames)
    with pytest.raises(SurgzooError, match="has 3 pages"):
        read_frame(path)


def test_read_pages_decodes_each_page_once(tmp_path, monkeypatch):
    first_page, *other_pages = (Image.fromarray(create_scene(seed, size=(12, 12))[0]) for seed in range(20))
    path = save_image(first_page, tmp_path / "animation.gif", save_all=True, append_images=other_pages)
    decoded_pages = []
    load_end = GifImagePlugin.GifImageFile.load_end

    def record_page(image):
        decoded_pages.append(image.tell())
        load_end(image)

    monkeypatch.setattr(GifImagePlugin.GifImageFile, "load_end", record_page)
    assert len(list(read_pages(path))) == len(decoded_pages) == 20


@pytest.mark.parametrize("compression", ["raw", "packbits", "tiff_lzw"])
def test_rgb_tiff_tagged_as_grayscale_keeps_its_colors(compression, tmp_path):
    frame = create_scene(0)[0]
    path = save_image(frame, tmp_path / "frame.tif", compression=compression)
    rgb_tag, grayscale_tag = (struct.pack("<HHIH", 262, 3, 1, value) for value in (2, 1))
    assert path.read_bytes().count(rgb_tag) == 1
    path.write_bytes(path.read_bytes().replace(rgb_tag, grayscale_tag))
    assert np.array_equal(read_frame(path), frame)


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("IM0001", bytes(128) + b"DICM", "DICOM files are not read"),
        ("renamed.png", bytes(128) + b"DICM", "DICOM files are not read"),
        ("scan.NII.GZ", b"content", "NIfTI files are not read"),
        ("frame.png", b"content", "corrupt"),
    ],
)
def test_read_frame_names_an_unsupported_format(name, content, expected_text, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SurgzooError, match=expected_text):
        read_frame(tmp_path / name)
