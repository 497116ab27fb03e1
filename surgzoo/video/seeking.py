"""Random access to the frames of a video file."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import av

from surgzoo.video.reader import VideoFrame, VideoReader, deinterlace_frames, to_fraction

_INDEXED_FORMATS = ("mp4", "matroska")  # their headers state the duration and the keyframes
_SAMPLED_FRAMES = 50
_MAX_SKIPPED_FRAMES = 30  # decoding up to this many is faster than seeking


class _Timeline(NamedTuple):
    """Frame `i` is displayed at `start + unit * ticks[i]` seconds."""

    ticks: Sequence[int]
    unit: Fraction
    start: Fraction = Fraction(0)
    is_seekable: bool = True

    def get_seconds(self, index: int) -> Fraction:
        return self.start + self.unit * self.ticks[index]

    def find_index(self, seconds: Fraction) -> int:
        return bisect.bisect_left(self.ticks, round((seconds - self.start) / self.unit))


class SeekableVideo:
    """A video file, which is open only while frames are read."""

    def __init__(self, path: str) -> None:
        self._path = path
        with closing(_SeekingReader(path)) as reader:
            self._constant_timeline = reader.find_constant_timeline()

    @cached_property
    def _timeline(self) -> _Timeline:
        """Scanning reads the whole file, so it is deferred until a frame is needed."""
        if self._constant_timeline:
            return self._constant_timeline
        with closing(_SeekingReader(self._path)) as reader:
            return reader.scan_timeline()

    @property
    def frame_count(self) -> int:
        return len(self._timeline.ticks)

    def read_frames(self, indices: Sequence[int], tolerance: int = 0) -> Iterator[VideoFrame]:
        """Yield the frames at the ascending `indices`, or a keyframe within `tolerance` frames, which is much faster.

        A frame in a missing range is omitted.
        """
        with closing(_SeekingReader(self._path)) as reader:
            if not self._timeline.is_seekable:
                index_set = set(indices)
                yield from (frame for frame in islice(reader, max(indices, default=-1) + 1) if frame.index in index_set)
                return
            frames: Iterator[VideoFrame] = iter(())
            frame = None
            for index in indices:
                if frame and 0 < index - frame.index <= _MAX_SKIPPED_FRAMES:
                    frame = next(frames, None)
                else:
                    frame, frames = reader.seek_keyframe(self._timeline, index + tolerance)
                if frame and frame.index < index - tolerance:
                    frame = next((later_frame for later_frame in frames if later_frame.index >= index), None)
                if frame and frame.index <= index + tolerance:
                    yield frame


class _SeekingReader(VideoReader):
    def find_constant_timeline(self) -> _Timeline | None:
        """Return the timeline that the header declares, if its frame rate is constant and the first frames have it."""
        stream = self._stream
        is_indexed = any(name in self._container.format.name for name in _INDEXED_FORMATS)
        if not (is_indexed and stream.average_rate and stream.average_rate == stream.base_rate):
            return None
        frame_rate = to_fraction(stream.average_rate)
        start = (stream.start_time or 0) * to_fraction(stream.time_base)
        frame_count = round((self._get_declared_end_time() - start) * frame_rate)
        # Matroska declares a rate even if it is variable. Reordering may leave gaps near the end of the sample.
        ticks = sorted(packet.pts or 0 for packet in islice(self._iterate_packets(), 2 * _SAMPLED_FRAMES))
        indices = [round((tick * to_fraction(stream.time_base) - start) * frame_rate) for tick in ticks]
        is_constant = all(index == expected for expected, index in enumerate(indices[:_SAMPLED_FRAMES]))
        return _Timeline(range(frame_count), 1 / frame_rate, start) if is_constant and frame_count > 0 else None

    def scan_timeline(self) -> _Timeline:
        """Read the timestamp of every packet, without decoding."""
        timestamps = [(packet.pts, packet.dts) for packet in self._iterate_packets()]
        ticks = sorted({pts for pts, _ in timestamps if pts is not None})
        decode_ticks = [dts for _, dts in timestamps if dts is not None]
        # Raw streams have no timestamps, AVI has those of the decoding order, and concatenated clips restart theirs.
        has_timestamps = len(ticks) == len(timestamps) and decode_ticks == sorted(decode_ticks)
        is_reordered = self._container.format.name == "avi" and self._stream.codec_context.has_b_frames
        if has_timestamps and not is_reordered:
            return _Timeline(ticks, to_fraction(self._stream.time_base))
        return _Timeline(range(len(timestamps)), Fraction(1), is_seekable=False)

    def seek_keyframe(self, timeline: _Timeline, index: int) -> tuple[VideoFrame | None, Iterator[VideoFrame]]:
        """Return a keyframe at or before `index`, usually the last one, and an iterator of the following frames."""
        seconds = timeline.get_seconds(min(index, len(timeline.ticks) - 1))
        margin = 0
        while True:
            self._container.seek(round((seconds - margin) / to_fraction(self._stream.time_base)), stream=self._stream)
            frames = self._iterate_frames(timeline)
            frame = next(frames, None)
            # A transport stream has no index, so decoding may start at a later keyframe.
            if (frame and frame.index <= index) or seconds - margin < timeline.get_seconds(0):
                return frame, frames
            margin = 2 * margin + 1

    def _iterate_packets(self) -> Iterator[av.Packet]:
        return (packet for packet in self._demux_packets() if packet and packet.size and not packet.is_discard)

    def _iterate_frames(self, timeline: _Timeline) -> Iterator[VideoFrame]:
        for frame in deinterlace_frames(self._decode_frames(), self._stream.time_base):
            if frame.pts is not None and not frame.is_corrupt:
                time_base = to_fraction(frame.time_base or self._stream.time_base)
                seconds = frame.pts * time_base
                index = timeline.find_index(seconds)
                yield self._wrap_frame(frame, index, seconds - timeline.get_seconds(0), frame.duration * time_base)
