"""Mask decoding, class inference and label resolution."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from support.builders import create_scene, save_image, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.classes import encode_label
from surgzoo.data import open_dataset
from surgzoo.data.masks import compute_color_distances

COLORS = np.array([(0, 0, 0), (0, 200, 0), (255, 0, 0)], np.uint8)

GRAY_VALUES = np.array([0, 10, 20], np.uint8)

FIRST_MASK = "v0_000.png"


def encode_palette(ids, colors=COLORS):
    image = Image.fromarray(ids)
    image.putpalette(colors.tobytes())
    return image


def encode_reordered_palette(ids):
    """Like a PNG optimizer, give each file a different palette order."""
    order = np.random.default_rng(int(ids.argmax())).permutation(3)
    return encode_palette(np.argsort(order).astype(np.uint8)[ids], COLORS[order])


def encode_transparent_layer(ids):
    rgb = np.where(ids[..., None], COLORS[ids], 77)
    alpha = np.where(ids > 0, 255, 0)
    return np.dstack([rgb, alpha]).astype(np.uint8)


ENCODINGS = {
    "gray": lambda ids: GRAY_VALUES[ids],
    "gray as RGB": lambda ids: Image.fromarray(GRAY_VALUES[ids]).convert("RGB"),
    "gray as RGBA": lambda ids: Image.fromarray(GRAY_VALUES[ids]).convert("RGBA"),
    "gray with alpha": lambda ids: Image.fromarray(GRAY_VALUES[ids]).convert("LA"),
    "gray in 16 bits": lambda ids: GRAY_VALUES[ids].astype(np.uint16),
    "gray widened to 16 bits": lambda ids: GRAY_VALUES[ids].astype(np.uint16) * 257,
    "gray as a palette": lambda ids: encode_palette(ids, np.repeat(GRAY_VALUES, 3)),
    "values above 255": lambda ids: ids.astype(np.uint16) * 1000,
    "color": lambda ids: COLORS[ids],
    "color as a palette": encode_palette,
    "color as a reordered palette": encode_reordered_palette,
    "color as RGBA": lambda ids: Image.fromarray(COLORS[ids]).convert("RGBA"),
    "color on a transparent layer": encode_transparent_layer,
    "blank palette": lambda ids: encode_palette(ids, np.zeros((256, 3), np.uint8)),
}


def read_masks(root):
    dataset = open_dataset(root)
    return np.stack([dataset.read_mask(frame) for frame in dataset.frames])


def create_expected_masks(class_count=3, videos=2, length=2):
    return np.stack(
        [create_scene([0, video, index], class_count)[1] for video in range(videos) for index in range(length)]
    )


def transform_first_mask(root, transform):
    path = root / "masks" / FIRST_MASK
    save_image(transform(np.array(Image.open(path))), path)


def fill_first_mask(root, region, value):
    path = root / "masks" / FIRST_MASK
    pixels = np.array(Image.open(path))
    pixels[region] = value
    save_image(pixels, path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_decodes_to_the_same_class_ids(encoding, tmp_path):
    assert np.array_equal(read_masks(write_dataset(tmp_path, encode=ENCODINGS[encoding])), create_expected_masks())


@pytest.mark.parametrize("family", ["gray", "color"])
def test_mixed_encodings_decode_to_the_same_class_ids(family, tmp_path):
    encoders = [encode for name, encode in ENCODINGS.items() if name.startswith(family)]
    encoder_iterator = iter(encoders * 2)
    write_dataset(tmp_path, length=len(encoders), encode=lambda ids: next(encoder_iterator)(ids))
    assert np.array_equal(read_masks(tmp_path), create_expected_masks(length=len(encoders)))


@given(values=st.lists(st.integers(0, 254), min_size=2, max_size=4, unique=True).map(sorted))
def test_class_ids_follow_ascending_mask_values(tmp_path_factory, values):
    root = write_dataset(tmp_path_factory.mktemp("values"), values=values)
    assert [entry.labels for entry in open_dataset(root).table.classes] == [(value,) for value in values]
    assert np.array_equal(read_masks(root), create_expected_masks(len(values)))


@pytest.mark.parametrize(
    "encode",
    [lambda ids: ids * 255, lambda ids: ids > 0, lambda ids: np.array([(0, 0, 0, 0), (0, 0, 0, 255)], np.uint8)[ids]],
    ids=["gray", "one bit", "alpha"],
)
def test_masks_of_0_and_255_are_binary(encode, tmp_path):
    write_dataset(tmp_path, values=(0, 255), encode=encode)
    assert open_dataset(tmp_path).table.names == ["background", "foreground"]
    assert np.array_equal(read_masks(tmp_path), create_expected_masks(2))


@pytest.mark.parametrize("values", [(0, 1), (0, 1, 2), (1, 2, 3)])
@pytest.mark.parametrize("region", [np.s_[:4, :4], np.s_[0]], ids=["patch", "outline"])
def test_255_with_consecutive_ids_is_ignored(values, region, tmp_path):
    fill_first_mask(write_dataset(tmp_path, values=values), region, 255)
    assert len(open_dataset(tmp_path).table) == len(values)
    assert (read_masks(tmp_path)[0][region] == 255).all()


@pytest.mark.parametrize("values", [(0, 128, 255), (0, 127, 255), (0, 85, 170, 255)])
def test_255_with_evenly_spaced_values_is_a_class(values, tmp_path):
    assert np.array_equal(read_masks(write_dataset(tmp_path, values=values)), create_expected_masks(len(values)))


@pytest.mark.parametrize("values", [(0, 10, 20), (0, 2, 3), (0, 100, 200)])
def test_ambiguous_255_raises_with_both_alternatives(values, tmp_path):
    fill_first_mask(write_dataset(tmp_path, values=values), np.s_[:9, :9], 255)
    with pytest.raises(SurgzooError, match="255 could be a class or ignored") as raised:
        open_dataset(tmp_path)
    lines = str(raised.value).splitlines()[-2:]
    for manifest, class_id in zip([*lines, "classes: [a, b, c]"], (255, 3, 255), strict=True):
        (tmp_path / "dataset.yaml").write_text(manifest.strip())
        assert read_masks(tmp_path)[0, 0, 0] == class_id


@pytest.mark.parametrize("classes", ["[{name: background, value: 0}, {name: tool, value: 1}]", "[background, a, b]"])
def test_binary_255_is_never_ignored_by_default(classes, tmp_path):
    (write_dataset(tmp_path, values=(0, 255)) / "dataset.yaml").write_text(f"classes: {classes}")
    with pytest.raises(SurgzooError, match="255"):
        open_dataset(tmp_path)


def test_snap_keeps_255_as_foreground_despite_a_near_zero_region(tmp_path):
    fill_first_mask(write_dataset(tmp_path, values=(0, 255)), np.s_[:8, -8:], 11)
    (tmp_path / "dataset.yaml").write_text("snap: true")
    assert np.array_equal(read_masks(tmp_path), create_expected_masks(2))


def test_16_bit_masks_are_narrowed_only_together(tmp_path):
    write_dataset(tmp_path, encode=lambda ids: np.array([0, 257, 300], np.uint16)[ids])
    transform_first_mask(tmp_path, lambda pixels: np.where(pixels == 300, 0, pixels).astype(np.uint16))
    assert [entry.labels for entry in open_dataset(tmp_path).table.classes] == [(0,), (257,), (300,)]


@pytest.mark.parametrize("colors", [np.repeat(GRAY_VALUES[:, None], 3, 1), COLORS], ids=["gray", "color"])
@pytest.mark.parametrize("factor", [1, 257])
def test_16_bit_color_masks_keep_their_labels(colors, factor, tmp_path):
    for path in (write_dataset(tmp_path) / "masks").iterdir():
        cv2.imwrite(str(path), colors.astype(np.uint16)[np.array(Image.open(path))][..., ::-1] * factor)
    assert np.array_equal(read_masks(tmp_path), create_expected_masks())


@pytest.mark.parametrize("axis", [0, 1])
def test_mask_over_the_boundary_limit_is_rejected(axis, tmp_path):
    stripes = np.indices((3300, 3300), np.uint16)[axis] % 2
    save_image(stripes.astype(np.uint8), write_dataset(tmp_path) / "masks" / FIRST_MASK, compress_level=1)
    with pytest.raises(SurgzooError, match="10,000,000 boundary pixels"):
        open_dataset(tmp_path)


def test_white_in_color_masks_is_a_class(tmp_path):
    write_dataset(tmp_path, encode=lambda ids: np.array([(0, 0, 0), (255, 0, 0), (255, 255, 255)], np.uint8)[ids])
    assert np.array_equal(read_masks(tmp_path), create_expected_masks())


def test_thin_class_with_a_consecutive_id_is_kept(tmp_path):
    fill_first_mask(write_dataset(tmp_path), np.s_[0, :9], 3)
    assert len(open_dataset(tmp_path).table) == 4


def test_mixed_0_1_and_0_255_masks_are_ambiguous(tmp_path):
    transform_first_mask(write_dataset(tmp_path, values=(0, 1)), lambda pixels: pixels * 255)
    with pytest.raises(SurgzooError, match=r"value: \[1, 255\]"):
        open_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text("classes: [{name: background, value: 0}, {name: tool, value: [1, 255]}]")
    assert np.array_equal(read_masks(tmp_path), create_expected_masks(2))


@pytest.mark.parametrize("region", [np.s_[0, 0], np.s_[:3, :3]])
def test_unknown_color_is_reported_or_snapped(region, tmp_path):
    fill_first_mask(write_dataset(tmp_path, encode=ENCODINGS["color"]), region, (254, 1, 0))
    with pytest.raises(
        SurgzooError, match=rf"{FIRST_MASK} has [19] pixels? of color \(254, 1, 0\).*nearest.*\(255, 0, 0\)"
    ):
        open_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text("snap: true")
    assert read_masks(tmp_path)[0, 0, 0] == 2


@pytest.mark.parametrize(
    ("values", "unknown_value", "nearest"), [((0, 255), 1, 0), ((0, 255), 254, 255), ((0, 10, 20), 19, 20)]
)
def test_isolated_value_does_not_become_a_class(values, unknown_value, nearest, tmp_path):
    fill_first_mask(write_dataset(tmp_path, values=values), np.s_[0, 0], unknown_value)
    with pytest.raises(SurgzooError, match=rf"1 pixel of value {unknown_value}, .*value {nearest}\."):
        open_dataset(tmp_path)


@pytest.mark.parametrize("artifact", ["JPEG", "color JPEG", "blur"])
def test_lossy_masks_are_reported_or_snapped(artifact, tmp_path):
    class_count = 3 if artifact == "color JPEG" else 2
    encode = ENCODINGS["color"] if class_count == 3 else lambda ids: ids * 255
    write_dataset(tmp_path, values=range(class_count), encode=encode)
    for path in list((tmp_path / "masks").iterdir()):
        image = Image.open(path).copy()
        path.unlink()
        if artifact == "blur":
            save_image(image.filter(ImageFilter.GaussianBlur(0.7)), path)
        else:
            save_image(image, path.with_suffix(".jpg"), quality=90)
    with pytest.raises(SurgzooError, match=r"v0_000\.\w+ has \d+ pixels of .* the nearest is") as raised:
        open_dataset(tmp_path)
    assert len(raised.value.problems) == 4
    report = check_data(tmp_path, sheet=tmp_path / "sheet.png")
    assert report["problems"] == raised.value.problems
    assert (tmp_path / "sheet.png").is_file()
    (tmp_path / "dataset.yaml").write_text("snap: true")
    assert len(open_dataset(tmp_path).table) == class_count
    assert (read_masks(tmp_path) == create_expected_masks(class_count)).mean() > 0.98


def test_jpeg_mask_with_adjacent_values_is_rejected(tmp_path):
    path = write_dataset(tmp_path) / "masks" / FIRST_MASK
    save_image(Image.open(path), path.with_suffix(".jpg"))
    path.unlink()
    (tmp_path / "dataset.yaml").write_text("snap: true")
    with pytest.raises(SurgzooError, match="too close for lossy compression"):
        open_dataset(tmp_path)


def test_value_missing_from_the_class_table_is_reported(tmp_path):
    write_dataset(tmp_path, values=(0, 10, 18))
    (tmp_path / "dataset.yaml").write_text("classes: [{name: background, value: 0}, {name: shaft, value: 10}]")
    with pytest.raises(SurgzooError, match=rf"{FIRST_MASK} has \d+ pixels of value 18.*'shaft'"):
        open_dataset(tmp_path)


def test_masks_with_one_value_are_rejected(tmp_path):
    with pytest.raises(SurgzooError, match="1 class value"):
        open_dataset(write_dataset(tmp_path, values=(0, 0)))


def test_photograph_is_rejected_as_a_mask(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)
    save_image(noise, write_dataset(tmp_path) / "masks" / FIRST_MASK)
    with pytest.raises(SurgzooError, match="like a photograph"):
        open_dataset(tmp_path)


def test_color_distance_is_the_root_mean_square_over_channels():
    codes = [encode_label(label) for label in (0, 10, (30, 0, 0), 1000)]
    distances = compute_color_distances(codes, [encode_label(0)])
    np.testing.assert_allclose(distances[:, 0], [0, 10, 30 / 3**0.5, 1000])
