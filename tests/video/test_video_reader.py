"""Frames are decoded as a player displays them, from every common container."""

from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from support.videos import create_frames, read_video, write_corrupt_video, write_video
from surgzoo.errors import CorruptVideoError
from surgzoo.video import VIDEO_SUFFIXES, open_source

COLOR = (200, 50, 90)

# The luma weights of red and blue.
BT601 = (0.299, 0.114)
BT709 = (0.2126, 0.0722)
BT2020 = (0.2627, 0.0593)

UNSPECIFIED_MATRIX = 2


def read_video_frames(path):
    with closing(open_source(path)) as source:
        video_frames = list(source)
        assert source.decode_error is None
    return video_frames


def read_frames(path):
    return [video_frame.load_pixels() for video_frame in read_video_frames(path)]


def read_timestamps(path):
    return [float(video_frame.seconds) for video_frame in read_video_frames(path)]


@pytest.mark.parametrize(("name", "message"), [("notes.txt", "no decodable video"), ("clip.mp4", "cannot be opened")])
def test_text_file_raises_corrupt_video_error(tmp_path, name, message):
    (tmp_path / name).write_text("case 3 has smoke\n" * 300)
    with pytest.raises(CorruptVideoError, match=message):
        read_frames(tmp_path / name)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
@pytest.mark.parametrize("truncate", [True, False])
def test_reader_records_corrupt_data_and_continues(tmp_path, name, truncate):
    with closing(open_source(write_corrupt_video(tmp_path / name, truncate=truncate))) as source:
        assert len(list(source)) > 10
        assert isinstance(source.decode_error, CorruptVideoError)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.ts", "libx264"), ("a.h264", "libx264"), ("é %d:.MOV", "libx264")]
)
def test_timestamps_start_at_zero_and_follow_the_frame_rate(tmp_path, name, codec):
    path = write_video(tmp_path / name, create_frames(12), codec=codec, pixel_format="yuv420p", bf="2")
    assert read_timestamps(path) == pytest.approx(np.arange(12) / 10)


def test_deinterlacing_removes_combing_and_adds_no_frames(tmp_path):
    def measure_combing(images):
        return np.abs(np.diff(np.array(images[1:-1], float), axis=1)).mean()

    frames = np.zeros((8, 64, 96, 3), np.uint8)
    for index, frame in enumerate(frames):  # a bar that moves between the two fields
        left = 10 * index
        frame[::2, left : left + 10] = 255
        frame[1::2, left + 5 : left + 15] = 255
    options = {"x264-params": "tff=1:crf=5"}
    path = write_video(tmp_path / "clip.mkv", frames, codec="libx264", pixel_format="yuv420p", **options)
    interlaced_frames, _ = read_video(path)
    assert read_timestamps(path) == pytest.approx(np.arange(8) / 10)
    assert measure_combing(read_frames(path)) < measure_combing(interlaced_frames) / 5


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_matches_opencv(tmp_path, degrees):
    frames = create_frames(2)
    path = write_video(tmp_path / "clip.mp4", frames, configure=lambda _, stream: stream.set_display_rotation(degrees))
    _, bgr_frame = cv2.VideoCapture(str(path)).read()
    expected = bgr_frame[..., ::-1]
    assert not np.array_equal(expected, frames[0])
    assert np.array_equal(read_frames(path)[0], expected)


@pytest.mark.parametrize("flip", [None, "hflip", "vflip"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, degrees, flip):
    def set_matrix(container, stream):
        stream.set_display_rotation(degrees, hflip=flip == "hflip", vflip=flip == "vflip")

    frames = create_frames(1)
    expected = np.rot90(frames[0], degrees // 90)
    if flip:
        expected = np.flip(expected, axis=1 if flip == "hflip" else 0)
    path = write_video(tmp_path / "clip.mp4", frames, configure=set_matrix)
    assert np.array_equal(read_frames(path)[0], expected)


def write_yuv_video(path, height, luma_weights, matrix_tag, full_range, interlaced):
    red_weight, blue_weight = luma_weights
    red, green, blue = np.divide(COLOR, 255)
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    chroma = np.array([(blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)])
    levels = [255 * luma, *(128 + 255 * chroma)] if full_range else [16 + 219 * luma, *(128 + 224 * chroma)]
    planes = np.tile(np.round(levels).astype(np.uint8)[:, None, None], (1, height, 32))
    with av.open(path, "w") as container:
        interlace_options = {"flags": "+ildct"} if interlaced else {}
        stream = container.add_stream("libx264", 10, {"crf": "1", **interlace_options})
        codec = stream.codec_context
        codec.height = height
        codec.width = 32
        codec.pix_fmt = "yuv444p"
        codec.colorspace = matrix_tag
        codec.color_range = 2 if full_range else 0
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("interlaced", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("height", "luma_weights", "matrix_tag"),
    [
        (720, BT709, UNSPECIFIED_MATRIX),
        (1080, BT709, UNSPECIFIED_MATRIX),
        (716, BT601, UNSPECIFIED_MATRIX),
        (720, BT601, 6),
        (480, BT709, 1),
        (720, BT2020, 9),
    ],
)
def test_color_follows_the_tag_or_else_the_height(tmp_path, height, luma_weights, matrix_tag, full_range, interlaced):
    path = write_yuv_video(tmp_path / "clip.mp4", height, luma_weights, matrix_tag, full_range, interlaced)
    assert read_frames(path)[1][100, 16].tolist() == pytest.approx(COLOR, abs=2)


def test_hd_rgb_video_is_lossless(tmp_path):
    frames = create_frames(1, (720, 32))
    path = write_video(tmp_path / "clip.mkv", frames, codec="ffv1", pixel_format="bgr0", level="3")
    assert np.array_equal(read_frames(path), frames)


@pytest.mark.parametrize(
    ("suffix", "codec_name", "pixel_format"),
    [
        (".asf", "wmv2", "yuv420p"),
        (".flv", "flv", "yuv420p"),
        (".3gp", "mpeg4", "yuv420p"),
        (".ogv", "libvpx", "yuv420p"),
        (".vob", "mpeg2video", "yuv420p"),
        (".m2v", "mpeg2video", "yuv420p"),
        (".mjpeg", "mjpeg", "yuvj420p"),
        (".dv", "dvvideo", "yuv420p"),
        (".h264", "libx264", "yuv420p"),
        (".y4m", "rawvideo", "yuv420p"),
        (".nut", "mpeg4", "yuv420p"),
        (".ivf", "libvpx", "yuv420p"),
    ],
)
def test_container_is_listed_and_decoded(tmp_path, suffix, codec_name, pixel_format):
    path = tmp_path / f"clip{suffix}"
    height, width = (576, 720) if suffix == ".dv" else (48, 64)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec_name, 25)
        codec = stream.codec_context
        codec.height = height
        codec.width = width
        codec.pix_fmt = pixel_format
        for frame in create_frames(1, (height, width)) * 12:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    assert suffix in VIDEO_SUFFIXES
    assert [frame.shape for frame in read_frames(path)] == [(height, width, 3)] * 12


def test_unread_video_stream_is_reported(tmp_path, caplog):
    with av.open(tmp_path / "stereo.mkv", "w") as container:
        streams = [container.add_stream("mpeg4", 25, width=64, height=48) for _ in range(2)]
        for stream in streams:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(create_frames(1)[0], "rgb24")) + stream.encode())
    read_frames(tmp_path / "stereo.mkv")
    assert "2 video streams; only stream 0 is read" in caplog.text
