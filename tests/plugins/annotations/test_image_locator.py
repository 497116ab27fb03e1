import pytest

from support.annotation_files import create_coco_ring, write_coco_export, write_file, write_image
from support.builders import create_scene, save_image
from surgzoo import SurgzooError
from surgzoo.data import open_dataset

ANNOTATION = {"segmentation": [create_coco_ring(0, 0, 9, 9)]}


@pytest.mark.parametrize(
    "reference", ["../../secret.png", "..\\..\\secret.png", "{outside}/secret.png", "link/secret.png"]
)
def test_find_image_stays_inside_the_dataset_unless_images_is_set(reference, tmp_path):
    root = tmp_path / "data"
    outside_directory = tmp_path / "outside"
    write_image(outside_directory / "secret.png", seed=1)
    write_image(tmp_path / "secret.png", seed=1)
    write_coco_export(root, ANNOTATION, file_name=reference.format(outside=outside_directory))
    if reference.startswith("link"):
        (root / "link").symlink_to(outside_directory)
    with pytest.raises(SurgzooError, match=r"outside (that directory|the dataset)"):
        open_dataset(root)

    write_file(root / "dataset.yaml", "images: ../outside")
    assert open_dataset(root).frames[0].key == "secret.png"


@pytest.mark.parametrize("reference", ["C:\\work\\images\\V1_0.PNG", "/data/upload/v1_0.png", "../images/v1_0.jpg"])
def test_find_image_resolves_paths_from_another_machine(reference, tmp_path):
    write_coco_export(tmp_path, ANNOTATION, file_name=reference)
    assert open_dataset(tmp_path).frames[0].key == "images/v1_0.png"


def test_find_image_does_not_substitute_a_mask_for_a_missing_image(tmp_path):
    write_coco_export(tmp_path, ANNOTATION, file_name="v1_1.jpg")
    _, mask = create_scene(0)
    save_image(mask, tmp_path / "masks" / "v1_1.png")
    write_file(tmp_path / "dataset.yaml", "format: coco")
    with pytest.raises(SurgzooError, match=r"'v1_1\.jpg', which is not in"):
        open_dataset(tmp_path)
