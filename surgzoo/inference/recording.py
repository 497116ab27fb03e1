"""The outputs of `predict` for a video or a live source: the overlay video, the CSV of areas, and a summary."""

import csv
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import cv2
import numpy as np

from surgzoo.errors import SurgzooError
from surgzoo.imaging.visualization import count_class_pixels
from surgzoo.inference.inputs import VideoInput
from surgzoo.inference.stream import Prediction
from surgzoo.inference.writers import PredictionWriter
from surgzoo.utils.console import console, track_progress
from surgzoo.utils.text import format_count
from surgzoo.video import FrameSource
from surgzoo.video.preview import PreviewServer
from surgzoo.video.writer import MAX_VIDEO_SIDE, VideoWriter

_CSV_COLUMNS = ("frame", "seconds", "changed", "flicker")  # followed by one column per class
_LATENCY_WINDOW = 10_000  # the number of latest frames in the latency percentiles
_STATUS_INTERVAL_SECONDS = 5


class MaskChange(NamedTuple):
    """Fractions of a mask's pixels. Each is None without enough preceding masks of the same size."""

    changed: float | None = None  # pixels that differ from the previous mask
    flicker: float | None = None  # changed pixels that revert to the mask before that, which real motion rarely causes


class TemporalStability:
    """Measures the `MaskChange` between consecutive masks."""

    def __init__(self) -> None:
        self._recent_masks = deque[np.ndarray](maxlen=2)
        self._sums = [0.0, 0.0]
        self._counts = [0, 0]

    def add_mask(self, mask: np.ndarray) -> MaskChange:
        """Record the next mask, and return its change."""
        previous_masks = [previous for previous in reversed(self._recent_masks) if previous.shape == mask.shape]
        self._recent_masks.append(mask)
        differences = [cv2.compare(mask, previous, cv2.CMP_NE) for previous in previous_masks]
        if len(differences) == 2:
            differences[1] = cv2.subtract(*differences)  # saturates at 0
        fractions = [cv2.countNonZero(difference) / mask.size for difference in differences]
        for index, fraction in enumerate(fractions):
            self._sums[index] += fraction
            self._counts[index] += 1
        return MaskChange(*fractions)

    @property
    def means(self) -> list[float]:
        """The mean fractions of changed and of flickering pixels."""
        return [total / max(count, 1) for total, count in zip(self._sums, self._counts, strict=True)]


class _StreamStatistics:
    """Throughput, temporal stability and, for a live source, dropped frames and latency."""

    def __init__(self, name: str, is_live: bool) -> None:
        self.stability = TemporalStability()
        self._name = name
        self._is_live = is_live
        self._frame_count = 0
        self._dropped_count = 0
        self._latencies = deque[float](maxlen=_LATENCY_WINDOW)
        self._start_time = time.perf_counter()
        self._last_status_time = self._start_time

    def add_prediction(self, prediction: Prediction) -> None:
        """Count a finished frame, and print the summary of a live source at intervals."""
        self._frame_count += 1
        self._dropped_count = prediction.dropped
        self._latencies.append(prediction.latency)
        if self._is_live and time.perf_counter() - self._last_status_time > _STATUS_INTERVAL_SECONDS:
            self.print_summary()
            self._last_status_time = time.perf_counter()

    def print_summary(self) -> None:
        if not self._frame_count:
            return
        fps = self._frame_count / (time.perf_counter() - self._start_time)
        summary = f"{self._name}: {format_count(self._frame_count, 'frame')}, {fps:.1f} FPS"
        if self._is_live:
            median_ms, p95_ms = 1000 * np.percentile(self._latencies, [50, 95])
            summary += f", {self._dropped_count:,} dropped; median latency {median_ms:.0f} ms, p95 {p95_ms:.0f} ms"
        changed, flicker = self.stability.means
        console.print(f"{summary}; {changed:.2%} of pixels change between frames, {flicker:.2%} flicker")


def record_predictions(
    predictions: Iterable[Prediction],
    source: FrameSource,
    video: VideoInput,
    writer: PredictionWriter | None,
    preview_server: PreviewServer | None,
) -> None:
    """Write and preview each prediction. After an error or an interrupt too, finalize the files and print a summary."""
    statistics = _StreamStatistics(video.name, source.is_live)
    if not source.is_live:
        predictions = track_progress(predictions, source.frame_count, "Predicting")
    write_frame = None
    with ExitStack() as stack:
        stack.callback(statistics.print_summary)
        for prediction in predictions:
            _check_frame_size(video, prediction.mask)
            status = ""
            if source.is_live:
                status = f"latency {1000 * prediction.latency:.0f} ms, {prediction.dropped:,} dropped"
            overlay = prediction.overlay(status, legend=True)[:MAX_VIDEO_SIDE]  # the limit can only crop the legend
            if preview_server:
                preview_server.publish_image(overlay)
            change = statistics.stability.add_mask(prediction.mask)
            if writer:
                # Opened at the first frame, so that an undecodable video leaves no outputs.
                if not write_frame:
                    writer.check_free_space(video, prediction.probabilities, source.frame_count)
                    write_frame = stack.enter_context(_open_recording(writer, video))
                write_frame(prediction, overlay, change)
            statistics.add_prediction(prediction)


@contextmanager
def _open_recording(
    writer: PredictionWriter, video: VideoInput
) -> Iterator[Callable[[Prediction, np.ndarray, MaskChange], None]]:
    """Create the output files of `video`, and yield a function that appends one frame to them."""
    paths = writer.get_video_paths(video.name)
    with ExitStack() as stack:
        renew_lease = stack.enter_context(writer.write_video_in_place(video))
        video_writer = stack.enter_context(closing(VideoWriter(paths.overlay)))
        stack.callback(renew_lease)  # closing the video writer modifies the file
        renew_lease()
        csv_writer = csv.writer(stack.enter_context(_open_csv(paths.areas)))
        csv_writer.writerow([*_CSV_COLUMNS, *(f"pixels_{name}" for name in writer.class_table.names)])

        def write_frame(prediction: Prediction, overlay: np.ndarray, change: MaskChange) -> None:
            renew_lease()
            video_frame = prediction.video_frame
            video_writer.write_frame(overlay, video_frame.seconds, video_frame.duration, video_frame.pixel_aspect)
            fractions = ["" if fraction is None else f"{fraction:.6f}" for fraction in change]
            areas = count_class_pixels(prediction.mask, writer.class_table)
            csv_writer.writerow([prediction.index, f"{prediction.seconds:.6f}", *fractions, *areas])
            writer.write_frame(video, prediction.index, prediction.mask, prediction.probabilities)

        yield write_frame


def _open_csv(path: Path) -> TextIO:
    try:
        return path.open("w", buffering=1, encoding="utf-8", newline="")
    except OSError as error:
        raise SurgzooError(f"Cannot write {path}: {error.strerror}. Choose another `out=`.") from error


def _check_frame_size(video: VideoInput, mask: np.ndarray) -> None:
    height, width = mask.shape
    if max(height, width) > MAX_VIDEO_SIDE:
        raise SurgzooError(
            f"{video.name} has frames of {height}x{width}, over the limit of {MAX_VIDEO_SIDE:,} pixels per side for an "
            "H.264 overlay. Downscale it."
        )
