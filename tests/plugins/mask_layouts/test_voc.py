import pytest

from support.mask_layouts import FRAME_NAMES, read_problems, write_pair, write_text, write_voc_export
from support.public_datasets import read_stripe_names, read_videos_by_split, write_unique_image
from surgzoo.data import Tree, open_dataset
from surgzoo_plugins.mask_layouts.voc import PascalVOC


def write_box_file(root, name, object_name):
    source = "<source><annotation>PASCAL VOC2007</annotation></source>"
    text = f"<annotation>{source}<object><name>{object_name}</name></object></annotation>"
    write_text(root / "Annotations" / f"{name}.xml", text)


@pytest.mark.parametrize(
    ("object_name", "expected_names"),
    [("bicycle", ["background", "aeroplane", "bicycle", None]), ("hook", ["background", "class_1", "class_2", None])],
)
def test_voc_uses_the_challenge_names_only_for_its_objects(tmp_path, object_name, expected_names):
    root = write_voc_export(tmp_path / "VOCdevkit" / "VOC2012")
    for name in FRAME_NAMES:
        write_box_file(root, name, object_name)
    assert read_stripe_names(open_dataset(tmp_path), 4) == expected_names


def test_voc_reads_the_class_names_of_labelme(tmp_path):
    write_text(write_voc_export(tmp_path) / "class_names.txt", "\ufeff_background_\r\n#15 blade\r\nliver\r\n\r\n")
    assert read_stripe_names(open_dataset(tmp_path), 4) == ["background", "#15 blade", "liver", None]


def test_voc_does_not_guess_the_values_of_ambiguous_class_names(tmp_path):
    write_text(write_voc_export(tmp_path) / "class_names.txt", "grasper\nliver\nhook")
    dataset = open_dataset(tmp_path)
    assert dataset.table.names == ["background", "class_1", "class_2"]
    assert "does not start with the background" in dataset.notes[0]
    write_text(tmp_path / "class_names.txt", "_background_\n\ngrasper\nliver")
    assert "line 2: expected a class name" in read_problems(tmp_path)


def test_voc_skips_only_the_unlabeled_images_that_no_list_names(tmp_path):
    list_directory = write_voc_export(tmp_path) / "ImageSets" / "Segmentation"
    write_text(list_directory / "train.txt", "\n".join(FRAME_NAMES[2:]))
    write_text(list_directory / "val.txt", "\n".join(FRAME_NAMES[:2]))
    for index in range(20):
        write_unique_image(tmp_path / "JPEGImages" / f"case4_{index:04}.jpg")
    assert read_videos_by_split(tmp_path) == {"train": ["case2", "case3"], "val": ["case1"]}
    assert "20 images outside the segmentation subset" in open_dataset(tmp_path).notes[0]
    write_text(list_directory / "val.txt", "\n".join([*FRAME_NAMES[:2], "case4_0003"]))
    assert "case4_0003" in read_problems(tmp_path)


def test_voc_without_lists_skips_only_the_images_that_have_boxes(tmp_path):
    write_unique_image(write_voc_export(tmp_path) / "JPEGImages" / "case4_0000.jpg")
    assert "case4_0000" in read_problems(tmp_path)
    write_box_file(tmp_path, "case4_0000", "hook")
    assert not read_problems(tmp_path)


def test_voc_does_not_recognize_cvat_or_a_copy_inside_another_dataset(tmp_path):
    write_text(write_voc_export(tmp_path / "cvat") / "labelmap.txt", "background:0,0,0::")
    assert not PascalVOC.recognises(Tree(tmp_path / "cvat"))
    write_voc_export(tmp_path / "data" / "exports" / "voc")
    write_pair(tmp_path / "data" / "images" / "a.png", tmp_path / "data" / "masks" / "a.png")
    assert not PascalVOC.recognises(Tree(tmp_path / "data"))
