"""Video decoding with PyAV: deinterlaced frames with their orientation and timestamps."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from surgzoo.errors import CorruptVideoError, SurgzooError
from surgzoo.imaging.io import MAX_PIXELS
from surgzoo.video.display import Orientation, convert_to_rgb

logger = logging.getLogger(__name__)

# Suffixes that usually denote audio or a still image (.ogg, .gif, .avif) are omitted.
VIDEO_SUFFIXES = (
    *(".3g2", ".3gp", ".f4v", ".m4v", ".mj2", ".mov", ".mp4", ".qt"),  # ISO base media and QuickTime
    *(".m2t", ".m2ts", ".mpe", ".mpeg", ".mpg", ".mts", ".ts", ".vob", ".vro"),  # MPEG program and transport streams
    *(".asf", ".avi", ".divx", ".flv", ".gxf", ".ivf", ".mkv", ".mxf", ".nut", ".ogm", ".ogv"),
    *(".rm", ".rmvb", ".webm", ".wmv", ".wtv", ".y4m"),
    *(".264", ".265", ".dv", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg"),  # elementary streams
)

DEFAULT_FRAME_RATE = 25  # FPS of a source that declares none
STREAM_TIMEOUT = 10  # seconds without data before a stream counts as lost

_MAX_PACKET_GAP_BYTES = 512  # Matroska's own headers explain a gap between packets up to this size
_MIN_DURATION_TOLERANCE = Fraction(1, 4)  # seconds
_MATROSKA_DURATION = re.compile(r"(\d+):(\d+):(\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class VideoFrame:
    """One frame of a source. The RGB conversion is lazy, since a live source drops many frames.

    Attributes:
        index: The zero-based index in the source.
        seconds: The timestamp, relative to the first frame.
        duration: The display duration in seconds.
        load_pixels: Returns the upright HxWx3 uint8 RGB image.
        pixel_aspect: The ratio of a pixel's width to its height.
        arrival_time: The value of `time.perf_counter()` when the frame was decoded.
    """

    index: int
    seconds: Fraction
    duration: Fraction
    load_pixels: Callable[[], np.ndarray]
    pixel_aspect: Fraction = Fraction(1)
    arrival_time: float = field(default_factory=time.perf_counter)


class VideoReader:
    """Iterates over the `VideoFrame`s of a video file or a network stream. Decoding continues past corrupt data.

    Args:
        address: A file path or a URL.
        is_url: Whether `address` is a URL.

    Attributes:
        name: The address for messages, without credentials.
        is_live: Whether the source is a stream without a duration.
        frame_count: The number of frames that the container declares, or None.
        decode_error: The error for the first corrupt or missing data so far, or None.

    Raises:
        CorruptVideoError: The file cannot be parsed, or the source has no decodable video.
        SurgzooError: The source is unreachable, or its frames are too large.
    """

    def __init__(self, address: str, *, is_url: bool = False) -> None:
        self.name = _redact_url(address) if is_url else address
        self.decode_error: CorruptVideoError | None = None
        self._container = self._open_url(address) if is_url else self._open_file(address)
        try:
            self._stream = self._select_stream()
        except SurgzooError:
            self.close()
            raise
        self.is_live = is_url and not self._container.duration
        self.frame_count: int | None = self._stream.frames or None
        self._reformatter = VideoReformatter()
        self._has_skipped_bytes = False
        self._seconds = Fraction(0)  # the timestamp of the latest frame
        codec = self._stream.codec_context
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        codec.thread_type = "SLICE" if self.is_live else "AUTO"  # frame threading adds latency

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[VideoFrame]:
        stream = self._stream
        default_duration = 1 / to_fraction(stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE)
        duration = default_duration
        time_offset = Fraction(0)  # stream time minus output time
        self._seconds = -duration
        index = 0
        for frame in deinterlace_frames(self._decode_frames(), stream.time_base):
            time_base = to_fraction(frame.time_base or stream.time_base)
            expected_seconds = self._seconds + duration
            seconds = expected_seconds if frame.pts is None else frame.pts * time_base - time_offset
            if index == 0 or seconds <= self._seconds:  # concatenated clips restart their timestamps
                time_offset += seconds - expected_seconds
                seconds = expected_seconds
            if self._has_skipped_bytes and seconds > expected_seconds + duration / 2:
                self._record_error("frames are missing")
            self._seconds = seconds
            duration = frame.duration * time_base or default_duration
            yield self._wrap_frame(frame, index, seconds, duration)
            index += 1
        if index == 0:
            raise CorruptVideoError(f"{self.name} has no decodable frame. Check that it is a complete video.")

        declared_seconds = self._get_declared_end_time() - time_offset
        if self._seconds + duration < declared_seconds - max(2 * duration, _MIN_DURATION_TOLERANCE):
            self._record_error(f"expected a duration of {float(declared_seconds):.1f} s")

    def _open_url(self, url: str) -> Any:
        try:
            return av.open(url, container_options={"analyzeduration": "500000"}, timeout=STREAM_TIMEOUT)
        except av.error.ProtocolNotFoundError:
            protocol = url.partition(":")[0]
            raise SurgzooError(
                f"{self.name} cannot be opened: the FFmpeg in PyAV's wheel lacks the protocol {protocol!r}. "
                "Relay the stream over tcp or udp, or build PyAV against an FFmpeg that has the protocol."
            ) from None
        except av.FFmpegError as error:
            raise SurgzooError(f"{self._format_open_error(error)} Check that the server is running.") from None

    def _open_file(self, path: str) -> Any:
        try:
            # A file may be a playlist, whose entries must not cause network requests.
            return av.open(f"file:{path}", container_options={"protocol_whitelist": "file"})
        except av.error.PermissionError as error:
            raise SurgzooError(f"{self._format_open_error(error)} Check its permissions.") from None
        except av.FFmpegError as error:
            fix = "A truncated MP4 has no index; copy the file again."
            raise CorruptVideoError(f"{self._format_open_error(error)} {fix}") from None

    def _format_open_error(self, error: av.FFmpegError) -> str:
        return f"{self.name} cannot be opened as a video ({_describe_error(error)})."

    def _select_stream(self) -> Any:
        stream = self._container.streams.best("video")
        is_text = self._container.format.name == "tty"  # FFmpeg renders a text file as a video
        if not stream or is_text or not stream.codec_context:
            raise CorruptVideoError(f"{self.name} has no decodable video stream. Check that it is a video.")
        codec = stream.codec_context
        if codec.width * codec.height > MAX_PIXELS:
            raise SurgzooError(
                f"{self.name} has frames of {codec.height}x{codec.width}, over the limit of {MAX_PIXELS:,} pixels. "
                "Downscale it."
            )
        stream_count = sum(not other.disposition & Disposition.attached_pic for other in self._container.streams.video)
        if stream_count > 1:
            logger.warning("%s has %d video streams; only stream %d is read.", self.name, stream_count, stream.index)
        return stream

    def _demux_packets(self) -> Iterator[Any]:
        # FFmpeg skips a corrupt range of a Matroska file without an error. The evidence is a gap between packets,
        # followed by a jump in the timestamps.
        is_matroska = "matroska" in self._container.format.name
        end_position = 0
        try:
            for packet in self._container.demux():
                if is_matroska and packet.pos:
                    self._has_skipped_bytes |= 0 < end_position < packet.pos - _MAX_PACKET_GAP_BYTES
                    end_position = max(end_position, packet.pos) + packet.size
                if packet.stream_index == self._stream.index:
                    yield packet
        except av.FFmpegError as error:
            self._record_error(_describe_error(error))
            yield None  # flushes the decoder

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        for packet in self._demux_packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError as error:
                self._record_error(_describe_error(error))
                continue
            if any(getattr(item, "is_corrupt", False) for item in (packet, *frames)):
                self._record_error("frames have decoding errors")
            yield from frames

    def _wrap_frame(self, frame: av.VideoFrame, index: int, seconds: Fraction, duration: Fraction) -> VideoFrame:
        stream = self._stream
        orientation = Orientation.from_frame(frame)
        pixel_aspect = to_fraction(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
        if orientation.transposed:
            pixel_aspect = 1 / pixel_aspect
        load_pixels = partial(convert_to_rgb, frame, orientation, self._reformatter)
        return VideoFrame(index, seconds, duration, load_pixels, pixel_aspect)

    def _get_declared_end_time(self) -> Fraction:
        """Return the stream time at which the last frame should end, or 0 if it is unknown."""
        stream = self._stream
        if match := _MATROSKA_DURATION.fullmatch(stream.metadata.get("DURATION", "")):
            hours, minutes, seconds = map(Fraction, match.groups())
            return 3600 * hours + 60 * minutes + seconds
        # The container's duration also covers audio. A stream that has a frame count has its own duration.
        is_only_stream = len(self._container.streams) == 1
        if stream.duration and (stream.frames or is_only_stream):
            return ((stream.start_time or 0) + stream.duration) * to_fraction(stream.time_base)
        return Fraction(self._container.duration or 0, av.time_base) if is_only_stream else Fraction(0)

    def _record_error(self, cause: str) -> None:
        if self.decode_error is None:
            state = "lost data" if self.is_live else "is corrupt or truncated"
            seconds = max(0.0, float(self._seconds))
            self.decode_error = CorruptVideoError(f"{self.name} {state} after {seconds:.1f} s ({cause}).")


def deinterlace_frames(frames: Iterator[av.VideoFrame], time_base: Fraction) -> Iterator[av.VideoFrame]:
    """Pass frames through until the first interlaced one, and filter them from there on."""
    graph = None
    for frame in frames:
        if graph is None and frame.interlaced_frame:
            graph = _create_deinterlacer(frame, time_base)
        if graph is None:
            yield frame
        else:
            yield from _filter_frame(graph, frame)
    if graph is not None:
        yield from _filter_frame(graph, None)


def _create_deinterlacer(frame: av.VideoFrame, time_base: Fraction) -> Graph:
    graph = Graph()
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, None, time_base)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
    graph.configure()
    return graph


def _filter_frame(graph: Any, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
    """Push `frame`, or None to flush, and yield the frames that are ready."""
    graph.vpush(frame)
    while True:
        try:
            yield graph.vpull()
        except (BlockingIOError, EOFError):
            return


def _redact_url(url: str) -> str:
    """Keep the scheme, host and port. Credentials may precede the host or be part of the path."""
    return re.sub(r"^(\w+://)(?:.*@)?([^/?]*).*", r"\1\2", url)


def to_fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _describe_error(error: av.FFmpegError) -> str:
    if isinstance(error, av.error.ExitError):
        return f"no data for {STREAM_TIMEOUT} s"
    return str(error.strerror).lower()
