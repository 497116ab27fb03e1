import surgzoo
from support.builders import TINY_SETTINGS, save_image
from support.public_datasets import create_stripes, write_unique_image
from surgzoo.data import open_dataset


def create_stems(count):
    return [f"ckcu8ty6z0000{index}b5yzfaezbs5" for index in range(count)]


def test_kvasir_instrument_scores_warn_that_videos_are_unknown(tmp_path):
    root = tmp_path / "kvasir"
    stems = create_stems(6)
    for stem in stems:
        write_unique_image(root / "images" / f"{stem}.jpg")
        save_image(create_stripes((0, 0, 0), (255, 255, 255)), root / "masks" / f"{stem}.png")
    (root / "train.txt").write_text("\r\n".join(stems[:5]))
    (root / "test.txt").write_text(stems[5] + "\n")
    run = surgzoo.train(data=root, out=tmp_path / "run", **TINY_SETTINGS)
    scores = surgzoo.evaluate(run, root)
    assert scores["split"] == "test"
    assert scores["frames"] == 1
    assert scores["classes"][1]["name"] == "instrument"
    assert "videos are unknown" in scores["caveats"][0]


def test_kvasir_instrument_reads_nested_directories(tmp_path):
    stems = create_stems(3)
    for stem in stems:
        write_unique_image(tmp_path / "images" / "images" / f"{stem}.jpg")
        save_image(create_stripes(0, 255), tmp_path / "masks" / "masks" / f"{stem}.png")
    (tmp_path / "train.txt").write_text("\n".join(stems[:2]))
    (tmp_path / "test.txt").write_text(stems[2])
    dataset = open_dataset(tmp_path)
    assert dataset.listing.format == "kvasir_instrument"
    assert [frame.split for frame in dataset.frames] == ["train", "train", "test"]
