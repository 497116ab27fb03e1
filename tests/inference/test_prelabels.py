"""`predict(format=...)`: the frames in the output directory, the overwrite rule, and invalid arguments."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import surgzoo
from support.builders import create_scene, read_all_files, save_image
from support.videos import create_frames, write_video
from surgzoo import SurgzooError
from surgzoo.data import open_dataset
from surgzoo.imaging.io import read_frame


@pytest.fixture
def batch(tmp_path):
    for index in range(2):
        save_image(create_scene(index)[0], tmp_path / f"batch/video{index}__frame000010.png")
    return tmp_path / "batch"


def test_output_is_a_dataset_of_upright_8_bit_frames_and_the_predicted_masks(cli, run, tmp_path):
    frames = [create_scene(seed)[0] for seed in range(6)]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(frames[0], tmp_path / "in/video1/ü.JPG")
    save_image(np.rot90(frames[1]), tmp_path / "in/video2/rotated.jpg", exif=exif)
    save_image(frames[2][..., 0].astype(np.uint16) * 257, tmp_path / "in/video3/deep.png")
    save_image(frames[3], tmp_path / "in/video4.tif", save_all=True, append_images=[Image.fromarray(frames[4])])

    output = cli("predict", run.path, tmp_path / "in", "--format", "cvat", "--out", tmp_path / "out")
    assert "Predicted 5 frames" in output
    surgzoo.predict(run, tmp_path / "in", tmp_path / "plain")
    dataset = open_dataset(tmp_path / "out")
    names = [frame.key.removeprefix("images/") for frame in dataset.frames]
    assert names == ["video1/ü.JPG", "video2/rotated.png", "video3/deep.png", "video4/000000.png", "video4/000001.png"]
    assert dataset.frames[0].image.read_bytes() == (tmp_path / "in/video1/ü.JPG").read_bytes()
    assert np.array_equal(Image.open(dataset.frames[1].image), read_frame(tmp_path / "in/video2/rotated.jpg"))
    assert np.array_equal(np.array(Image.open(dataset.frames[2].image))[..., 1], frames[2][..., 0])
    for frame, name in zip(dataset.frames, names, strict=True):
        expected_mask = Image.open((tmp_path / "plain/masks" / name).with_suffix(".png"))
        assert np.array_equal(dataset.read_mask(frame), expected_mask)
    with pytest.raises(SurgzooError, match="every mask is an unedited prediction"):
        surgzoo.evaluate(run, tmp_path / "out")


def test_manifest_may_reorder_the_classes_of_prelabels(run, batch, tmp_path):
    surgzoo.predict(run, batch, tmp_path / "out", format="coco")
    (tmp_path / "out/dataset.yaml").write_text("classes: [background, class_20, class_10]")
    dataset = open_dataset(tmp_path / "out")
    expected = np.array([0, 2, 1])[surgzoo.load(run).predict(dataset.frames[0].image)]
    assert (dataset.read_mask(dataset.frames[0]) == expected).mean() > 0.99


def test_rerun_adds_frames_but_never_replaces_a_correction(run, batch, tmp_path):
    output_directory = tmp_path / "out"
    surgzoo.predict(run, batch, output_directory, format="labelme")
    save_image(create_scene(2)[0], batch / "video2__frame000010.png")
    paths = surgzoo.predict(run, batch, output_directory, format="labelme")
    assert paths == [output_directory / "images" / path.name for path in sorted(batch.iterdir())]

    with paths[1].with_suffix(".json").open("a") as file:
        file.write("\n")
    save_image(create_scene(3)[0], batch / "video0__frame000010.png")
    original_files = read_all_files(output_directory)
    with pytest.raises(SurgzooError, match=r"video1__frame000010\.json was edited"):
        surgzoo.predict(run, batch, output_directory, format="labelme")
    with pytest.raises(SurgzooError, match="written for a different input or command"):
        surgzoo.predict(run, batch, output_directory, format="coco")
    assert read_all_files(output_directory) == original_files


def test_unreadable_file_does_not_stop_the_others(run, batch, tmp_path):
    (batch / "corrupt.png").write_bytes(b"not an image")
    with pytest.raises(SurgzooError, match=r"1 of 3 inputs failed:\s+.*corrupt\.png"):
        surgzoo.predict(run, batch, tmp_path / "out", format="coco")
    assert len(open_dataset(tmp_path / "out").frames) == 2


def test_invalid_arguments_write_nothing(cli, run, batch, tmp_path):
    write_video(tmp_path / "clip.mp4", create_frames(2))
    invalid_path = save_image(create_scene(0)[0], tmp_path / "a\tb.png")
    for arguments, expected_text in (
        ([batch, "--format", "label-studio"], "Unknown --format 'label-studio'. Did you mean 'label_studio'"),
        ([batch, "--format", "cvat", "--probabilities"], "--probabilities cannot be combined with --format"),
        ([batch, tmp_path / "clip.mp4", "--format", "cvat"], "surgzoo data extract"),
        ([invalid_path, "--format", "cvat"], "without control characters"),
    ):
        assert expected_text in cli("predict", run.path, *arguments, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


def test_output_directory_with_masks_is_refused(run, batch, tmp_path):
    save_image(create_scene(0)[1], tmp_path / "out/masks/a.png")
    with pytest.raises(SurgzooError, match="contains masks"):
        surgzoo.predict(run, batch, tmp_path / "out", format="cvat")


def test_check_plugin_reports_a_writer_that_returns_unlisted_files():
    @surgzoo.register("writer", "unlisted")
    class UnlistedWriter:
        def list_files(self, frame_names):
            return ["a.txt"]

        def encode_frame(self, frame):
            return frame.mask.tobytes()

        def build_files(self, records):
            return {"b.txt": b"".join(records)}

    assert "`list_files` returns ['a.txt']" in surgzoo.check_plugin("unlisted")["writer-unlisted-files"]
