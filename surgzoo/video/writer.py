"""H.264 encoding to an MP4 that browsers can play. It contains frames and timestamps, but no audio or metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from surgzoo.errors import SurgzooError

MAX_VIDEO_SIDE = 16_384  # libx264's limit

_TIME_BASE = Fraction(1, 90_000)  # seconds; the frame duration at every common rate is a multiple of it
_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709, AVCOL_PRI_BT709 and AVCOL_TRC_BT709
_LIMITED_RANGE = 1  # FFmpeg's AVCOL_RANGE_MPEG

# A fragmented file stays playable after a kill or a full disk. Closing converts it to a regular MP4.
_MUXER_OPTIONS = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "g": "50"}


class VideoWriter:
    """Encodes frames with variable timestamps. The first frame sets the size, and later ones are scaled to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reformatter = VideoReformatter()
        self._stream: Any = None
        self._last_pts = -1
        self._duration_by_pts: dict[int, int] = {}

    def write_frame(self, image: np.ndarray, seconds: Fraction, duration: Fraction, pixel_aspect: Fraction) -> None:
        """Append an HxWx3 uint8 RGB `image` at the timestamp `seconds`."""
        image = _pad_to_even_size(image)
        with self._translate_errors():
            if self._stream is None:
                self._stream = self._open_stream(image.shape[0], image.shape[1], duration, pixel_aspect)
            codec = self._stream.codec_context
            rgb_frame = av.VideoFrame.from_numpy_buffer(image, "rgb24")
            frame = self._reformatter.reformat(
                rgb_frame, codec.width, codec.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            pts = max(self._last_pts + 1, round(seconds / _TIME_BASE))
            frame.pts = pts
            frame.time_base = _TIME_BASE
            self._last_pts = pts
            self._duration_by_pts[pts] = round(duration / _TIME_BASE)
            self._encode_frame(frame)

    def close(self) -> None:
        if self._stream is not None:
            with self._translate_errors(), self._stream.container:
                self._encode_frame(None)  # flushes the encoder

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._duration_by_pts.pop(packet.pts, 0)
            self._stream.container.mux(packet)

    def _open_stream(self, height: int, width: int, duration: Fraction, pixel_aspect: Fraction) -> Any:
        container = av.open(f"file:{self.path}", "w", "mp4", container_options=_MUXER_OPTIONS)
        frame_rate = (1 / duration).limit_denominator(1001)
        stream: Any = container.add_stream("libx264", frame_rate, _ENCODER_OPTIONS)
        stream.time_base = _TIME_BASE
        codec = stream.codec_context
        codec.time_base = _TIME_BASE
        codec.width = width
        codec.height = height
        codec.pix_fmt = "yuv420p"
        codec.sample_aspect_ratio = pixel_aspect
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        return stream

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise SurgzooError(f"Cannot write {self.path}: {error.strerror}. Check the free disk space.") from error


def _pad_to_even_size(image: np.ndarray) -> np.ndarray:
    """Browsers play H.264 with 4:2:0 chroma subsampling, which requires an even height and width."""
    bottom = image.shape[0] % 2
    right = image.shape[1] % 2
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE) if bottom or right else image
