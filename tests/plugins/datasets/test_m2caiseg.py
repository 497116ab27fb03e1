from support.builders import save_image, write_dataset
from support.public_datasets import HEIGHT, WIDTH, create_stripes, write_unique_image
from surgzoo.data import open_dataset


def test_m2caiseg_reads_both_hook_colors_and_skips_trainval(tmp_path):
    mask = create_stripes((170, 0, 85), (0, 0, 0), (0, 170, 85), (0, 170, 255))
    for split, image_size in (("train", (HEIGHT, WIDTH)), ("test", (50, 66)), ("trainval", (HEIGHT, WIDTH))):
        directory = tmp_path / "m2caiSeg dataset" / split
        write_unique_image(directory / "images" / "0.jpg", image_size)
        save_image(mask, directory / "groundtruth" / "0_gt.png")
    dataset = open_dataset(tmp_path)
    assert [frame.split for frame in dataset.frames] == ["test", "train"]
    assert dataset.read_mask(dataset.frames[0])[0, ::16].tolist() == [0, 18, 3, 3]


def test_m2caiseg_does_not_match_its_layout_with_other_colors(tmp_path):
    split_directory = write_dataset(tmp_path / "train", name="{video}_{index}")
    mask_directory = (split_directory / "masks").rename(split_directory / "groundtruth")
    for mask in sorted(mask_directory.iterdir()):
        mask.rename(mask.with_stem(f"{mask.stem}_gt"))
    assert open_dataset(tmp_path).listing.format == "folders"
