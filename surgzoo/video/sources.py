"""Frame sources (files, streams, cameras, iterables), and frame dropping for live ones."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from surgzoo.errors import ConfigError, CorruptVideoError, SurgzooError
from surgzoo.imaging.io import ImageSource, read_frame
from surgzoo.utils.files import PathLike
from surgzoo.video.reader import DEFAULT_FRAME_RATE, VideoFrame, VideoReader

PROTOCOLS = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")

_CAMERA = re.compile(r"(?:camera:|/dev/video)(\d+)")
_STREAM_URL = re.compile(r"(?!hf:|file:)([a-z][a-z0-9+.-]+)://(.+)", re.IGNORECASE)  # excludes Hub and file URLs

_READER_JOIN_TIMEOUT = 1  # seconds; a stalled stream blocks its thread until STREAM_TIMEOUT


class FrameSource(Protocol):
    """An iterable of `VideoFrame`s.

    Attributes:
        is_live: Whether frames arrive in real time, and are dropped while the consumer is busy.
        frame_count: The number of frames that the source declares, or None.
        decode_error: The error for the first corrupt or missing data so far, or None. The consumer raises it.
    """

    is_live: bool
    frame_count: int | None
    decode_error: CorruptVideoError | None

    def __iter__(self) -> Iterator[VideoFrame]: ...

    def close(self) -> None: ...


class IterableSource:
    """Wraps images as a `FrameSource`. Timestamps are arrival times if it is live, else at `DEFAULT_FRAME_RATE`."""

    frame_count: int | None = None
    decode_error: CorruptVideoError | None = None

    def __init__(self, images: Iterable[ImageSource], is_live: bool) -> None:
        self._images = images
        self.is_live = is_live

    def __iter__(self) -> Iterator[VideoFrame]:
        duration = Fraction(1, DEFAULT_FRAME_RATE)
        for index, image in enumerate(self._images):
            arrival_ns = time.perf_counter_ns()
            if index == 0:
                start_ns = arrival_ns
            seconds = Fraction(arrival_ns - start_ns, 10**9) if self.is_live else index * duration
            if isinstance(image, np.ndarray):
                image = image.copy()  # capture loops often reuse one buffer
            yield VideoFrame(index, seconds, duration, partial(read_frame, image))

    def close(self) -> None:
        pass


def is_live(source: object) -> bool:
    """Return whether `source` names a camera or a network stream.

    Args:
        source: Any value that `open_source` accepts.

    Returns:
        True for a camera index, `"camera:N"`, `"/dev/videoN"` or a stream URL.
    """
    if isinstance(source, str):
        return bool(_CAMERA.fullmatch(source) or _STREAM_URL.fullmatch(source))
    return isinstance(source, int)


def open_source(source: PathLike | int | Iterable[ImageSource], live: bool | None = None) -> FrameSource:
    """Open a source of frames.

    Args:
        source: A video path, a stream URL, a camera (an index, `"camera:N"` or `"/dev/videoN"`), or an iterable of
            paths, PIL images or HxWx3 uint8 RGB arrays.
        live: Whether to treat the source as live. By default, cameras and streams without a duration are.

    Returns:
        The source, which the caller must close.

    Raises:
        ConfigError: `source` has an unsupported type or protocol.
        CorruptVideoError: The video cannot be parsed.
        SurgzooError: The file does not exist, or the stream is unreachable.
    """
    if isinstance(source, str) and (camera_match := _CAMERA.fullmatch(source)):
        source = int(camera_match[1])
    frame_source: FrameSource
    if isinstance(source, int):
        frame_source = IterableSource(_capture_frames(source), is_live=True)
    elif isinstance(source, str) and (url_match := _STREAM_URL.fullmatch(source)):
        frame_source = _open_stream(*url_match.groups())
    elif isinstance(source, str | os.PathLike):
        frame_source = _open_file(Path(source).expanduser())
    else:
        _check_frame_iterable(source)
        frame_source = IterableSource(source, is_live=False)
    if live is not None:
        frame_source.is_live = live
    return frame_source


def read_latest_frames(source: FrameSource) -> Generator[VideoFrame, None, None]:
    """Read `source` on a thread at its own rate, yield only the latest frame each time, and finally close it."""
    condition = threading.Condition()
    stop_event = threading.Event()
    pending_frames = deque[VideoFrame](maxlen=1)
    is_finished = False
    read_error: Exception | None = None

    def read_frames() -> None:
        nonlocal is_finished, read_error
        try:
            for frame in source:
                if stop_event.is_set():
                    break
                with condition:
                    pending_frames.append(frame)
                    condition.notify()
        except Exception as error:
            read_error = error
        source.close()
        with condition:
            is_finished = True
            condition.notify()

    reader_thread = threading.Thread(target=read_frames, daemon=True)
    reader_thread.start()
    try:
        while True:
            with condition:
                condition.wait_for(lambda: pending_frames or is_finished)
                if not pending_frames:
                    break
                latest_frame = pending_frames.pop()
            yield latest_frame
        if read_error:
            raise read_error
    finally:
        stop_event.set()
        reader_thread.join(_READER_JOIN_TIMEOUT)


def _open_stream(scheme: str, location: str) -> VideoReader:
    protocol = scheme.lower()  # FFmpeg matches it case-sensitively
    if protocol not in PROTOCOLS:
        raise ConfigError(f"The protocol {protocol!r} is not supported. Use one of: {', '.join(PROTOCOLS)}.")
    return VideoReader(f"{protocol}://{location}", is_url=True)


def _open_file(path: Path) -> VideoReader:
    if not path.is_file():
        raise SurgzooError(f"{path} is not a file. Expected a video file, a stream URL or camera:N.")
    return VideoReader(str(path))


def _check_frame_iterable(source: object) -> None:
    if not isinstance(source, Iterable):
        raise ConfigError(
            f"source: expected a path, a URL, a camera or an iterable of frames, got {type(source).__name__}."
        )
    # Iterating over one color frame would yield its rows, each of which is a valid grayscale frame.
    if isinstance(source, np.ndarray) and source.shape[2:] in ((3,), (4,)):
        raise ConfigError(f"source: expected an iterable of frames, got one of shape {source.shape}. Pass [frame].")


def _capture_frames(camera_index: int) -> Iterator[np.ndarray]:
    import cv2  # unlike FFmpeg, OpenCV indexes cameras the same way on every platform

    capture = cv2.VideoCapture(camera_index)
    if not capture.isOpened():
        raise SurgzooError(
            f"camera:{camera_index} cannot be opened. Check that it is connected, accessible and not in use."
        )
    try:
        while True:
            has_frame, bgr_frame = capture.read()
            if not has_frame:
                raise SurgzooError(f"camera:{camera_index} stopped sending frames. Check its connection.")
            yield cv2.cvtColor(bgr_frame, cv2.COLOR_BGR2RGB)
    finally:
        capture.release()
