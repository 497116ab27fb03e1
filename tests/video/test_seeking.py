"""`SeekableVideo`, against sequential decoding."""

import numpy as np
import pytest

from support.videos import create_frames, write_video
from surgzoo.video import VideoReader
from surgzoo.video.seeking import SeekableVideo

H264 = {"codec": "libx264", "pixel_format": "yuv420p", "g": "20", "bf": "2", "sc_threshold": "0"}
VARIABLE_TIMESTAMPS = np.cumsum(np.random.default_rng(0).integers(20, 200, 150)).tolist()

FORMATS = {
    "constant.mp4": H264,
    "variable.mp4": H264 | {"timestamps_ms": VARIABLE_TIMESTAMPS},
    "constant.mkv": H264,
    "variable.mkv": H264 | {"timestamps_ms": VARIABLE_TIMESTAMPS},
    "transport.ts": H264,
    "raw.h264": H264,
    "reordered.avi": H264,
    "intra.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p", "qmin": "2"},
    "program.mpg": {"codec": "mpeg2video", "pixel_format": "yuv420p", "g": "12", "bf": "2"},
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("tolerance", [0, 5])
def test_read_frames_equals_sequential_decoding(name, tolerance, tmp_path):
    path = str(write_video(tmp_path / name, create_frames(150), **FORMATS[name]))
    expected = [frame.load_pixels() for frame in VideoReader(path)]
    video = SeekableVideo(path)
    assert video.frame_count == len(expected)
    indices = [0, 21, 63, 77, 149]
    for index, frame in zip(indices, video.read_frames(indices, tolerance), strict=True):
        assert abs(frame.index - index) <= tolerance
        assert np.array_equal(frame.load_pixels(), expected[frame.index])


def test_read_frames_decodes_only_keyframes_within_the_tolerance(tmp_path, monkeypatch):
    video = SeekableVideo(str(write_video(tmp_path / "clip.mp4", create_frames(150), **H264)))
    decoded_indices = []
    wrap_frame = VideoReader._wrap_frame

    def record_frame(reader, frame, index, *timing):
        decoded_indices.append(index)
        return wrap_frame(reader, frame, index, *timing)

    monkeypatch.setattr(VideoReader, "_wrap_frame", record_frame)
    assert [frame.index for frame in video.read_frames([45, 115], tolerance=10)] == decoded_indices == [40, 120]
