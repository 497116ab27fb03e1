import numpy as np
import pytest

from support.annotation_files import (
    HEIGHT,
    TRIANGLE,
    WIDTH,
    create_box_points,
    create_mask,
    encode_base64_png,
    read_names_and_mask,
    write_file,
    write_image,
    write_labelme_file,
)
from support.builders import create_scene
from surgzoo import SurgzooError
from surgzoo.data import open_dataset

SHAPES = [{"label": "tool", "points": TRIANGLE}]


def test_labelme_paints_shapes_in_file_order(tmp_path):
    patch = encode_base64_png(np.array([[0, 255], [255, 255]], np.uint8))
    shapes = [
        {"label": "tool", "points": create_box_points(5, 5, 9, 9)},
        {"label": "liver ", "points": [[29, 19], [0, 0]], "shape_type": "rectangle"},
        {"label": "_background_", "points": create_box_points(10, 10, 14, 14), "shape_type": "polygon"},
        {"label": "__ignore__", "points": create_box_points(20, 0, 24, 4)},
        {"label": "tool", "points": [[2, 40], [3, 41]], "shape_type": "mask", "mask": patch},
        {"label": "tool", "points": [[50, 30], [56, 38]], "shape_type": "circle"},
    ]
    write_image(tmp_path / "img" / "v1_0.png")
    write_labelme_file(tmp_path / "json" / "v1_0.json", shapes, "..\\img\\v1_0.png")
    names, mask = read_names_and_mask(tmp_path)
    assert names == ["background", "liver", "tool"]
    expected = create_mask(
        (1, 0, 0, 30, 20), (0, 10, 10, 15, 15), (255, 20, 0, 25, 5), (2, 2, 40, 4, 42), (0, 2, 40, 3, 41)
    )
    assert np.array_equal(mask[:, :35], expected[:, :35])
    rows, columns = np.mgrid[:HEIGHT, 35:WIDTH]
    distance_to_center = np.hypot(rows - 30, columns - 50)
    circle_mask = mask[:, 35:]
    assert (circle_mask[distance_to_center < 10] == 2).all()
    assert not circle_mask[distance_to_center > 11].any()


def test_labelme_resolves_renamed_and_embedded_images_and_reports_unlabeled_ones(tmp_path):
    images = [create_scene(seed)[0] for seed in range(2)]
    write_labelme_file(tmp_path / "v1_0.json", SHAPES, image_path="v1_2.png")
    write_labelme_file(tmp_path / "v1_1.json", SHAPES, "/data/a.png", image_data=encode_base64_png(images[1]))
    for index in (0, 2):
        write_image(tmp_path / f"v1_{index}.png", seed=index)
    with pytest.raises(SurgzooError, match=r"v1_2\.png has no LabelMe file"):
        open_dataset(tmp_path)

    write_file(tmp_path / "dataset.yaml", "skip_unlabelled: true")
    dataset = open_dataset(tmp_path)
    assert np.array_equal([frame.read_image() for frame in dataset.frames], images)
    assert "Skipped 1 unlabel" in dataset.notes[-1]


def test_labelme_reports_a_wrong_images_directory_despite_embedded_images(tmp_path):
    image, _ = create_scene(1)
    write_labelme_file(tmp_path / "v1_0.json", SHAPES, image_data=encode_base64_png(image))
    (tmp_path / "frames").mkdir()
    write_file(tmp_path / "dataset.yaml", "images: frames")
    with pytest.raises(SurgzooError, match="contains none of the annotated images"):
        open_dataset(tmp_path)
