"""File discovery, multi-page files, bit depths and size limits in `predict` and `stream`."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

import surgzoo
from support.builders import create_scene, save_image
from support.videos import create_frames, read_video, write_video
from surgzoo import SurgzooError
from surgzoo.model.segmenter import Segmenter
from surgzoo.video.writer import MAX_VIDEO_SIDE


@pytest.fixture
def model(run):
    return surgzoo.load(run)


def write_pages(path, frames):
    first_page, *other_pages = map(Image.fromarray, frames)
    return save_image(first_page, path, save_all=True, append_images=other_pages, lossless=True)


def write_16_bit(path, frame, factor=4):
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), frame[..., ::-1].astype(np.uint16) * factor)
    return path


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_every_page_is_predicted(model, tmp_path, suffix):
    frames = create_frames(3)
    path = write_pages(tmp_path / "in" / f"stack.{suffix}", frames)
    mask_paths = surgzoo.predict(model, path.parent, tmp_path / "out")
    assert mask_paths == [tmp_path / f"out/masks/stack/00000{page}.png" for page in range(3)]
    for frame, mask_path in zip(frames, mask_paths, strict=True):
        assert (np.array(Image.open(mask_path)) == model.predict(frame, precision="fp32")).mean() > 0.98
    assert len(list(surgzoo.stream(model, path))) == 3

    write_pages(path, frames[:2])
    surgzoo.predict(model, path, tmp_path / "out", masks=True)
    assert list_files(tmp_path / "out/masks") == ["stack/000000.png", "stack/000001.png"]
    assert list_files(tmp_path / "out/overlays") == ["stack/000000.jpg", "stack/000001.jpg"]


def test_pages_do_not_collide_with_a_directory_of_the_same_name(model, tmp_path):
    write_pages(tmp_path / "in/a.tif", create_frames(2))
    save_image(create_scene(0)[0], tmp_path / "in/a/000001.png")
    surgzoo.predict(model, tmp_path / "in", tmp_path / "out")
    assert list_files(tmp_path / "out/masks") == ["a.tif/000000.png", "a.tif/000001.png", "a/000001.png"]


@pytest.mark.parametrize("name", ["clip.dat", "clip", "clip.png"])
def test_explicit_video_is_read_regardless_of_its_suffix(model, tmp_path, name):
    path = write_video(tmp_path / "source.mkv", create_frames(3)).rename(tmp_path / name)
    (overlay_path,) = surgzoo.predict(model, path, tmp_path / "out")
    assert len(read_video(overlay_path)[0]) == 3


def test_jpeg_with_another_suffix_is_an_image_unless_it_is_a_stream(model, tmp_path):
    image_path = save_image(create_scene(0)[0], tmp_path / "frame.jfif")
    stream_path = tmp_path / "stream.mjpeg"
    stream_path.write_bytes(3 * image_path.read_bytes())
    mask_path, overlay_path = surgzoo.predict(model, [image_path, stream_path], tmp_path / "out")
    assert mask_path == tmp_path / "out/masks/frame.png"
    assert len(read_video(overlay_path)[0]) == 3


def test_skipped_files_are_counted(run, cli, tmp_path):
    save_image(create_scene(0)[0], tmp_path / "in/frame.png")
    for name in ("a.dcm", "b.DCM", "notes"):
        (tmp_path / "in" / name).write_text("other")
    output = cli("predict", run.path, tmp_path / "in", "--out", tmp_path / "in/first")
    assert "Skipped 3 files without an image or video suffix (.dcm: 2, no suffix: 1)" in output

    shutil.copytree(run, tmp_path / "in/run")
    run_file_count = sum(not name.startswith(".") for name in list_files(tmp_path / "in/run"))
    skipped_count = run_file_count + 3  # the mask, the overlay and classes.json of the first call
    output = cli("predict", run.path, tmp_path / "in", "--out", tmp_path / "out")
    assert f"{skipped_count} files of surgzoo's runs, models and earlier outputs" in output
    assert list_files(tmp_path / "out/masks") == ["frame.png"]


@pytest.mark.parametrize("name", ["", "model"])
def test_run_or_model_among_the_inputs_is_an_error(run, frames, tmp_path, name):
    with pytest.raises(SurgzooError, match="is a run or a model"):
        surgzoo.predict(run, [frames / "images", run / name], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def model_inputs(monkeypatch):
    """The frames that are passed to a model, before resizing."""
    frames = []
    resize_frame = Segmenter.resize_frame

    def record_frame(segmenter, frame):
        frames.append(frame)
        return resize_frame(segmenter, frame)

    monkeypatch.setattr(Segmenter, "resize_frame", record_frame)
    return frames


def test_one_bit_depth_is_inferred_for_all_images(model, tmp_path, model_inputs):
    expected = [create_scene(0)[0] // 8, create_scene(1)[0]]  # alone, the dark frame would be inferred as 8-bit
    paths = [write_16_bit(tmp_path / f"in/{index}.png", frame) for index, frame in enumerate(expected)]
    surgzoo.predict(model, paths, tmp_path / "out")
    assert np.array_equal(sorted(model_inputs, key=np.max), expected)
    assert np.array_equal([prediction.frame for prediction in surgzoo.stream(model, paths)], expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, path: surgzoo.predict(model, path, path.parent / "out"),
        lambda model, path: list(surgzoo.stream(model, iter([path]))),
        lambda model, path: list(surgzoo.stream(model, path)),
        lambda model, path: surgzoo.explain(model, path, path.parent / "out", classes=["class_10"]),
        lambda model, path: surgzoo.bench(model, image=path, frames=1),
    ],
    ids=["predict", "stream_iterable", "stream_file", "explain", "bench"],
)
def test_frames_are_read_at_the_bit_depth_of_the_model(model, tmp_path, model_inputs, call):
    model.config = replace(model.config, bit_depth=12)
    expected = create_scene(0)[0] // 8
    call(model, write_16_bit(tmp_path / "dark.png", expected, factor=16))
    assert np.array_equal(model_inputs[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 70_000, 3), (70_000, 2, 3)])
def test_extreme_aspect_ratio_succeeds_up_to_the_side_limit(model, tmp_path, shape):
    frame = np.zeros(shape, np.uint8)
    path = save_image(frame, tmp_path / "strip.png")
    within_limit = save_image(frame[:65_500, :65_500], tmp_path / "within.png")
    with pytest.raises(SurgzooError, match=r"1 of 2 inputs failed:\n.*65,500 pixels per side"):
        surgzoo.predict(model, [path, within_limit], tmp_path / "out")
    assert list_files(tmp_path / "out/overlays") == ["within.jpg"]
    assert surgzoo.explain(model, path, tmp_path / "out", classes=["class_10"])[0].is_file()

    for name, side in (("within.mkv", MAX_VIDEO_SIDE), ("over.mkv", MAX_VIDEO_SIDE + 2)):
        write_video(tmp_path / name, [frame[:side, :side]], codec="ffv1", pixel_format="bgr0", level="1")
    with pytest.raises(SurgzooError, match=r"1 of 2 inputs failed:\n.*16,384 pixels per side"):
        surgzoo.predict(model, [tmp_path / "within.mkv", tmp_path / "over.mkv"], tmp_path / "videos")
    assert list_files(tmp_path / "videos/overlays") == ["within.mp4"]
