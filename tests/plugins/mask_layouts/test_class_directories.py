import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support.builders import save_image
from support.mask_layouts import read_problems, write_pair, write_text
from support.public_datasets import create_stripes, read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import Tree, open_dataset
from surgzoo_plugins.mask_layouts.class_directories import ClassDirectories
from surgzoo_plugins.mask_layouts.class_layers import ClassLayerPainter

LAYERS = {"liver": (0, 255, 255, 0), "grasper": (0, 0, 1, 1)}


def write_class_directories(root, image_template="images/{name}.png", mask_template="masks/{label}/{name}.png"):
    for video, split in (("case1", "train"), ("case2", "train"), ("case3", "val")):
        fields = {"name": f"{video}_0010", "video": video, "split": split}
        write_unique_image(root / image_template.format(**fields))
        for label, values in LAYERS.items():
            save_image(create_stripes(*values), root / mask_template.format(label=label, **fields))
    return root


def test_class_directories_ignores_and_counts_overlaps(tmp_path):
    dataset = open_dataset(write_class_directories(tmp_path))
    assert dataset.table.names == ["background", "grasper", "liver"]
    assert read_stripe_names(dataset, 4) == ["background", "liver", None, "grasper"]
    (note,) = dataset.notes
    assert note.startswith("Ignored 2,304 pixels where classes overlap, in 3 frames")


def test_class_directories_applies_on_top(tmp_path):
    write_text(write_class_directories(tmp_path) / "dataset.yaml", "on_top: [grasper]")
    dataset = open_dataset(tmp_path)
    assert read_stripe_names(dataset, 4) == ["background", "liver", "grasper", "grasper"]
    assert not dataset.notes
    write_text(tmp_path / "dataset.yaml", "on_top: [grasp]")
    assert "'grasp'" in read_problems(tmp_path)


@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [
        ("{split}/images/{name}.png", "{split}/masks/{label}/{name}.png"),
        ("images/{split}/{name}.png", "masks/{split}/{label}/{name}_mask.png"),
        ("images/{split}/{video}/0010.jpg", "masks/{label}/{split}/{video}/0010.png"),
        ("images/{split}/{video}/0010.jpg", "masks/{split}/{video}/{label}/0010.png"),
    ],
)
def test_class_directories_reads_splits_and_videos_at_any_level(tmp_path, image_template, mask_template):
    write_class_directories(tmp_path, image_template, mask_template)
    assert read_videos_by_split(tmp_path) == {"train": ["case1", "case2"], "val": ["case3"]}
    assert read_stripe_names(open_dataset(tmp_path), 4) == ["background", "liver", None, "grasper"]


@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [
        ("images/{group}/0010.png", "masks/{group}/0010.png"),
        ("images/{group}_0010.png", "masks/{group}/{group}_0010.png"),
        ("images/{group}_0010.png", "masks/{group}/0010.png"),
    ],
)
@pytest.mark.parametrize("groups", [("smith", "jones"), ("train", "val")])
def test_class_directories_does_not_recognize_videos_or_splits(tmp_path, image_template, mask_template, groups):
    for group in groups:
        write_pair(tmp_path / image_template.format(group=group), tmp_path / mask_template.format(group=group))
    assert not ClassDirectories.recognises(Tree(tmp_path))


def test_class_directories_reads_a_missing_file_as_absent_only_without_empty_masks(tmp_path):
    (write_class_directories(tmp_path) / "masks" / "grasper" / "case1_0010.png").unlink()
    dataset = open_dataset(tmp_path)
    assert read_stripe_names(dataset, 4) == ["background", "liver", "liver", "background"]
    assert "assumed not visible: grasper (1)" in dataset.notes[0]
    save_image(create_stripes(0), tmp_path / "masks" / "grasper" / "case2_0010.png")
    assert "case1_0010.png has no mask of 'grasper'" in read_problems(tmp_path)


def test_class_directories_reports_an_image_without_any_mask(tmp_path):
    write_unique_image(write_class_directories(tmp_path) / "images" / "case4_0010.png")
    assert "case4_0010.png has no mask" in read_problems(tmp_path)


def test_class_directories_rejects_the_masks_of_several_annotators(tmp_path):
    for path in (write_class_directories(tmp_path) / "masks" / "grasper").iterdir():
        save_image(create_stripes(*LAYERS["liver"]), path)
    assert "Most of the foreground would be ignored" in read_problems(tmp_path)


@pytest.mark.parametrize(
    ("mask", "expected_message"),
    [(create_stripes(0, 1, 2), "expected a binary mask"), (np.ones((4, 4), np.uint8), "expected the size")],
)
def test_class_directories_rejects_an_invalid_mask(tmp_path, mask, expected_message):
    save_image(mask, write_class_directories(tmp_path) / "masks" / "liver" / "case1_0010.png")
    assert expected_message in read_problems(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_class_layer_painter_thresholds_soft_boundaries(tmp_path, suffix):
    layer = create_stripes(0, 255)
    layer[:, 31:33] = (60, 200)
    painter = ClassLayerPainter({1: save_image(layer, tmp_path / f"mask{suffix}")}, ())
    assert np.array_equal(painter.paint(), create_stripes(0, 1))


@given(layers=arrays(bool, (4, 3, 5)), top_values=st.lists(st.integers(1, 4), unique=True))
def test_class_layer_painter_matches_a_per_pixel_reference(tmp_path_factory, layers, top_values):
    directory = tmp_path_factory.mktemp("layers")
    path_by_value = {value: save_image(layer, directory / f"{value}.png") for value, layer in enumerate(layers, 1)}
    mask = ClassLayerPainter(path_by_value, tuple(top_values)).paint()
    for row, column in np.ndindex(mask.shape):
        values = [value for value in path_by_value if layers[value - 1, row, column]]
        visible_values = [value for value in top_values if value in values][-1:] or values or [0]
        assert mask[row, column] == (visible_values[0] if len(visible_values) == 1 else 255)
