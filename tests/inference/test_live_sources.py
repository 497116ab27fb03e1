"""`stream` and `predict` on a loopback stream and on a fake camera."""

import re
import socket
import threading
import time

import av
import numpy as np
import pytest

import surgzoo
from support.videos import create_frames, read_video
from surgzoo.model.segmenter import Segmenter

FRAME_COUNT = 90
FRAME_RATE = 30
MODEL_DELAY_SECONDS = 0.1


class StreamServer:
    """Sends one H.264 stream in real time to the first client on loopback."""

    def __init__(self):
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self.socket.getsockname()[1]}"
        self.sent_count = 0
        threading.Thread(target=self.send_frames, daemon=True).start()

    def send_frames(self):
        with (
            self.socket,
            self.socket.accept()[0] as connection,
            av.open(connection.makefile("wb", 0), "w", "mpegts") as container,
        ):
            stream = container.add_stream("libx264", FRAME_RATE, {"tune": "zerolatency", "crf": "5"})
            stream.codec_context.width = 64
            stream.codec_context.height = 48
            for frame in create_frames(3) * (FRAME_COUNT // 3):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
                self.sent_count += 1
                time.sleep(1 / FRAME_RATE)


class FakeCamera:
    """Replaces `cv2.VideoCapture`. Only camera 0 exists, and it sends three frames."""

    def __init__(self, index):
        self.index = index
        self.frames = create_frames(3)

    def isOpened(self):
        return self.index == 0

    def read(self):
        time.sleep(0.2)
        if not self.frames:
            return False, None
        return True, self.frames.pop(0)[..., ::-1].copy()

    def release(self):
        pass


@pytest.fixture
def server():
    return StreamServer()


@pytest.fixture
def slow_model(monkeypatch):
    compute_logits = Segmenter.compute_logits

    def compute_logits_slowly(*arguments):
        time.sleep(MODEL_DELAY_SECONDS)
        return compute_logits(*arguments)

    monkeypatch.setattr(Segmenter, "compute_logits", compute_logits_slowly)


def test_stream_yields_the_latest_frame_and_counts_dropped_ones(run, server, slow_model):
    predictions = []
    lags = []
    for prediction in surgzoo.stream(run, server.url):
        predictions.append(prediction)
        lags.append(server.sent_count - prediction.index)
    last_prediction = predictions[-1]
    assert last_prediction.index == FRAME_COUNT - 1
    assert last_prediction.dropped + len(predictions) == FRAME_COUNT
    assert last_prediction.dropped > FRAME_COUNT / 2
    assert np.median(lags) < 15  # a queue would average 30
    assert all(prediction.latency >= MODEL_DELAY_SECONDS for prediction in predictions)


@pytest.mark.slow
def test_recording_keeps_the_timestamps_of_processed_frames(run, server, slow_model, cli, tmp_path):
    output = cli("predict", run.path, server.url, "--out", tmp_path, "--preview")
    summaries = re.findall(r"(\d+) frames, [\d.]+ FPS, (\d+) dropped; median latency \d+ ms, p95 \d+ ms", output)
    frame_count, dropped_count = map(int, summaries[-1])
    _, timestamps_ms = read_video(next(tmp_path.glob("overlays/live-*.mp4")))
    assert len(timestamps_ms) == frame_count
    assert frame_count + dropped_count == FRAME_COUNT
    assert timestamps_ms[-1] - timestamps_ms[0] > 2000
    assert "Preview: http://127.0.0.1:" in output


def test_camera_is_not_recorded_without_out(run, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("cv2.VideoCapture", FakeCamera)
    monkeypatch.chdir(tmp_path)
    prediction = next(surgzoo.stream(run, 0))
    assert np.array_equal(prediction.frame, create_frames(3)[prediction.index])
    assert "camera:0 stopped sending" in cli("predict", run.path, "camera:0", fails=True)
    assert "camera:3 cannot be opened" in cli("predict", run.path, "/dev/video3", fails=True)
    assert "only input" in cli("predict", run.path, "camera:0", "phantom", fails=True)
    assert list(tmp_path.iterdir()) == []
