"""The outputs of `predict` for videos."""

import csv
import gc
import re
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

import surgzoo
from support.builders import create_scene, read_all_files, save_image
from support.videos import create_frames, read_video, write_corrupt_video, write_video
from surgzoo import SurgzooError
from surgzoo.errors import CorruptVideoError
from surgzoo.imaging.legend import render_legend
from surgzoo.inference.recording import TemporalStability


@pytest.fixture(scope="module")
def model(run):
    return surgzoo.load(run)


def read_areas(output_directory, name="clip"):
    return list(csv.DictReader((output_directory / "areas" / f"{name}.csv").read_text().splitlines()))


def test_predict_writes_overlay_areas_and_masks(run, model, cli, tmp_path):
    frames = create_frames(6, (96, 128))
    timestamps_ms = [0, 40, 41, 300, 333, 1500]
    clip = write_video(tmp_path / "clip.mkv", frames, timestamps_ms)
    output = cli("predict", run.path, clip, "--out", tmp_path / "out", "--masks", "--precision", "fp32")
    assert re.search(r"clip: 6 frames, [\d.]+ FPS;", output)

    overlays, overlay_timestamps_ms = read_video(tmp_path / "out/overlays/clip.mp4")
    assert overlay_timestamps_ms == timestamps_ms
    legend = render_legend(model.config.classes, (96, 128))
    expected_colors = {0: (120, 30, 30), 2: 0.6 * np.array([60, 60, 230]) + 0.4 * np.array([255, 225, 25])}
    for index, (frame, overlay, row) in enumerate(zip(frames, overlays, read_areas(tmp_path / "out"), strict=True)):
        mask = np.array(Image.open(tmp_path / f"out/masks/clip/{index:06}.png"))
        assert (mask == model.predict(frame, precision="fp32")).mean() > 0.999
        assert int(row["pixels_class_10"]) == (mask == 1).sum()
        assert float(row["seconds"]) == timestamps_ms[index] / 1000
        for class_id, color in expected_colors.items():
            np.testing.assert_allclose(np.median(overlay[:96][mask == class_id], 0), color, atol=6)
        assert np.abs(overlay[96:].astype(int) - legend).mean() < legend.mean() / 2


def test_overlay_is_padded_to_even_size_and_keeps_the_pixel_aspect(model, tmp_path):
    def set_pixel_aspect(container, stream):
        stream.codec_context.sample_aspect_ratio = 2

    clip = write_video(tmp_path / "clip.mp4", create_frames(3, (47, 65)), configure=set_pixel_aspect)
    (overlay_path,) = surgzoo.predict(model, clip, tmp_path / "out", masks=True)
    unpadded_height = 47 + len(render_legend(model.config.classes, (47, 65)))
    assert unpadded_height % 2 == 1
    with av.open(overlay_path) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert (codec.height, codec.width) == (unpadded_height + 1, 66)
        assert stream.frames == 3
        assert float(stream.sample_aspect_ratio) == 2
        assert container.duration == 300_000
    assert Image.open(tmp_path / "out/masks/clip/000002.png").size == (65, 47)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_overlay_omits_metadata_and_audio(model, tmp_path, name):
    def add_metadata_and_audio(container, stream):
        container.metadata["title"] = stream.metadata["handler_name"] = "Jane Roe"
        audio_stream = container.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*audio_stream.encode(silence), *audio_stream.encode()])

    clip = write_video(tmp_path / name, create_frames(3), configure=add_metadata_and_audio)
    assert b"Jane Roe" in clip.read_bytes()
    (overlay_path,) = surgzoo.predict(model, clip, tmp_path / "out")
    assert b"Jane Roe" not in overlay_path.read_bytes()
    with av.open(overlay_path) as container:
        assert [stream.type for stream in container.streams] == ["video"]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
@pytest.mark.parametrize("truncate", [True, False])
def test_corrupt_video_leaves_playable_output_and_does_not_stop_other_inputs(model, tmp_path, name, truncate):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    write_corrupt_video(input_directory / name, truncate=truncate)
    (input_directory / "invalid.mp4").write_text("not a video")
    write_video(input_directory / "valid.mp4", create_frames(2))
    with pytest.raises(CorruptVideoError, match="2 of 3 inputs failed") as caught:
        surgzoo.predict(model, input_directory, tmp_path / "out")

    partial_problem, invalid_problem = caught.value.problems
    assert f"{name} is corrupt or truncated after" in partial_problem
    assert "every decodable frame" in partial_problem
    assert "invalid.mp4 cannot be opened" in invalid_problem
    assert "every decodable frame" not in invalid_problem
    overlays, _ = read_video(tmp_path / "out/overlays/clip.mp4")
    assert 10 < len(overlays) == len(read_areas(tmp_path / "out")) <= 40
    assert len(read_areas(tmp_path / "out", "valid")) == 2


def test_error_is_not_a_corrupt_video_error_if_an_image_failed_too(model, tmp_path):
    paths = [tmp_path / "invalid.mp4", tmp_path / "invalid.png"]
    for path in paths:
        path.write_text("invalid")
    with pytest.raises(SurgzooError, match="2 of 2 inputs failed") as caught:
        surgzoo.predict(model, paths, tmp_path / "out")
    assert not isinstance(caught.value, CorruptVideoError)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_playable_output(run, tmp_path, signal_number):
    clip = write_video(tmp_path / "clip.mp4", create_frames(4) * 1000, preset="ultrafast")
    output_directory = tmp_path / "out"
    command = [sys.executable, "-m", "surgzoo", "predict", run.path, clip, "--out", output_directory]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while process.poll() is None:
        if (output_directory / "areas/clip.csv").exists() and len(read_areas(output_directory)) > 40:
            break
        time.sleep(0.01)
    process.send_signal(signal_number)
    _, stderr = process.communicate()
    assert ("The partial results are in" in stderr) == (signal_number == signal.SIGTERM)
    overlays, _ = read_video(output_directory / "overlays/clip.mp4")
    assert 20 <= len(overlays) < 4000

    surgzoo.predict(run, write_video(clip, create_frames(2)), output_directory)
    assert len(read_areas(output_directory)) == 2


@pytest.mark.slow
def test_memory_does_not_grow_with_video_length(model, tmp_path):
    def measure_peak_bytes(frame_count):
        frames = create_frames(5, (96, 128)) * (frame_count // 5)
        clip = write_video(tmp_path / f"{frame_count}.mp4", frames, preset="ultrafast")
        gc.collect()
        tracemalloc.start()
        surgzoo.predict(model, clip, tmp_path / "out")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(50)  # fills the caches
    short_peak_bytes = measure_peak_bytes(50)
    assert measure_peak_bytes(500) - short_peak_bytes < 50 * 96 * 128  # retained masks would add nine times this


def test_video_outputs_overwrite_neither_inputs_nor_each_other(model, tmp_path):
    input_directory = tmp_path / "overlays"
    input_directory.mkdir()
    clip = write_video(input_directory / "clip.mp4", create_frames(3))
    initial_files = read_all_files(tmp_path)
    with pytest.raises(SurgzooError, match="would be overwritten"):
        surgzoo.predict(model, clip, tmp_path)
    assert read_all_files(tmp_path) == initial_files

    save_image(create_scene(0)[0], input_directory / "clip/000001.png")
    for frame_count in (3, 2):  # the second call finds the first call's outputs among its inputs
        write_video(clip, create_frames(frame_count))
        surgzoo.predict(model, input_directory, input_directory / "out", masks=True)
    mask_directory = input_directory / "out/masks"
    mask_names = sorted(path.relative_to(mask_directory).as_posix() for path in mask_directory.glob("*/*"))
    assert mask_names == ["clip.mp4/000000.png", "clip.mp4/000001.png", "clip/000001.png"]


def test_temporal_stability_counts_reverted_changes_as_flicker():
    stability = TemporalStability()
    masks = np.array([[[0, 0, 0, 1]], [[1, 1, 2, 1]], [[0, 1, 1, 1]]], np.uint8)
    assert [stability.add_mask(mask) for mask in masks] == [(None, None), (0.75, None), (0.5, 0.25)]
    assert stability.means == [0.625, 0.25]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_overlay_plays_in_a_browser(model, tmp_path):
    from playwright.sync_api import sync_playwright

    clip = write_video(tmp_path / "clip.mp4", create_frames(12, (95, 127)))
    (overlay_path,) = surgzoo.predict(model, clip, tmp_path / "out")
    page_path = tmp_path / "page.html"
    page_path.write_text(f'<video muted autoplay src="{overlay_path.as_uri()}">')
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(page_path.as_uri())
        page.wait_for_function("document.querySelector('video').ended")
        assert page.locator("video").evaluate("v => [v.duration, v.videoWidth, v.error]") == [1.2, 128, None]
