"""Accumulates per-frame measurements, and aggregates them over frames, videos and classes."""

from collections import Counter
from itertools import islice
from typing import Any, cast

import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.evaluation.confidence_intervals import FrameLike, ResamplingUnits, compute_intervals, sum_by_group
from surgzoo.evaluation.metrics import (
    MEAN_METRICS,
    METRICS,
    Column,
    FrameMetrics,
    compute_all_scores,
    compute_finite_mean,
    group_by_class,
    safe_divide,
    to_json_value,
)
from surgzoo.evaluation.results import ScoreSummary

BINS_PER_PIXEL = 10  # the resolution of the distance histograms, and so of the pooled HD95


class MetricAccumulator[F: FrameLike]:
    """Stores the sums of each frame, and the pooled confusion matrix and boundary distance histograms."""

    def __init__(self, table: ClassTable) -> None:
        self.table = table
        self.frames: list[F] = []
        self.frame_sums: list[np.ndarray] = []
        self.confusion_matrix = np.zeros((len(table), len(table) + 1), np.int64)
        self.histograms: dict[tuple[int, int], np.ndarray] = {}  # by class id and direction
        self.max_diagonal = 0.0

    @property
    def sums(self) -> np.ndarray:
        """The sums of all frames, with shape (frames, classes, columns)."""
        return np.array(self.frame_sums)

    def add_frame(self, frame: F, metrics: FrameMetrics) -> None:
        self.frames.append(frame)
        self.frame_sums.append(metrics.sums)
        self.confusion_matrix += metrics.confusion_matrix
        self.max_diagonal = max(self.max_diagonal, metrics.diagonal)
        for class_id, distance_pair in metrics.distances.items():
            for direction, distances in enumerate(distance_pair):
                bin_indices = np.round(distances * BINS_PER_PIXEL).astype(int)
                self._add_histogram((class_id, direction), np.bincount(bin_indices))

    def merge_accumulator(self, other: "MetricAccumulator[F]") -> None:
        """Append the frames of `other`, which must not be used afterward."""
        self.frames += other.frames
        self.frame_sums += other.frame_sums
        self.confusion_matrix += other.confusion_matrix
        self.max_diagonal = max(self.max_diagonal, other.max_diagonal)
        for key, counts in other.histograms.items():
            self._add_histogram(key, counts)

    def compute_summary(self) -> ScoreSummary:
        sums = self.sums
        frame_videos = [frame.video for frame in self.frames]
        frame_counts = Counter(frame_videos)
        videos, video_sums = sum_by_group(frame_videos, sums)
        is_known_video = [video is not None for video in videos]
        units = ResamplingUnits.from_frames(self.frames)

        # One pass scores the total, the videos and the frames, since NumPy's overhead dominates for a few frames.
        all_sums = np.concatenate([sums.sum(0, keepdims=True), video_sums, sums])
        scores = np.column_stack(list(compute_all_scores(all_sums, self.table).values()))
        video_scores = scores[1 : 1 + len(videos)]
        frame_scores = scores[1 + len(videos) :]
        summary = {
            "frames": len(self.frames),
            "videos": sum(is_known_video),
            **self._describe_total(scores[0], sums),
            "intervals": compute_intervals(sums, units, self.table, self.max_diagonal),
            "over_frames": self._describe_distribution(frame_scores),
            "over_videos": self._describe_distribution(video_scores[is_known_video]),
            "confusion": self.confusion_matrix.tolist(),
            "per_video": [
                {"video": video, "frames": frame_counts[video], **self._describe_group(row, total)}
                for video, row, total in zip(videos, video_scores, video_sums, strict=True)
            ],
            "per_frame": [
                {"frame": frame.key, "video": frame.video, **self._name_columns(row)}
                for frame, row in zip(self.frames, to_json_value(frame_scores), strict=True)
            ],
        }
        return cast(ScoreSummary, summary)

    def _add_histogram(self, key: tuple[int, int], counts: np.ndarray) -> None:
        if key not in self.histograms:
            self.histograms[key] = counts
            return
        shorter, longer = sorted((counts, self.histograms[key]), key=len)
        longer[: len(shorter)] += shorter
        self.histograms[key] = longer

    def _name_columns(self, row: list) -> dict[str, Any]:
        """Key a flat `row` as `compute_all_scores` does: a value for each mean, then a list for each metric."""
        values = iter(row)
        means = {key: next(values) for key in MEAN_METRICS}
        return means | {metric: list(islice(values, len(self.table))) for metric in METRICS}

    def _describe_group(self, scores: np.ndarray, total: np.ndarray) -> dict[str, Any]:
        """Return the flat `scores` of a group of frames by class, with the pixel counts in their `total` sums."""
        description = group_by_class(self._name_columns(to_json_value(scores)), self.table)
        for entry, pixel_count in zip(description["classes"], total[:, Column.GROUND_TRUTH_PIXELS], strict=True):
            entry["pixels"] = int(pixel_count)
        return description

    def _describe_total(self, scores: np.ndarray, sums: np.ndarray) -> dict[str, Any]:
        total = sums.sum(0)
        pooled_nsd = safe_divide(total[:, Column.MATCHED_BOUNDARY_PIXELS], total[:, Column.BOUNDARY_PIXELS])
        in_ground_truth = sums[..., Column.GROUND_TRUTH_PIXELS] > 0
        is_one_sided = sums[..., Column.ONE_SIDED_FRAMES] > 0
        values_by_key = {
            "pooled_nsd": to_json_value(pooled_nsd),
            "pooled_hd95": [self._compute_pooled_hd95(class_id) for class_id in range(len(self.table))],
            "frames": in_ground_truth.sum(0).tolist(),
            "missed": (is_one_sided & in_ground_truth).sum(0).tolist(),
            "spurious": (is_one_sided & ~in_ground_truth).sum(0).tolist(),
        }
        description = self._describe_group(scores, total)
        for class_id, entry in enumerate(description["classes"]):
            entry |= {key: values[class_id] for key, values in values_by_key.items()}
        return description

    def _describe_distribution(self, scores: np.ndarray) -> dict[str, Any]:
        """Return the descriptive statistics of the defined values in each column of `scores`."""
        means = compute_finite_mean(scores, 0)
        deviations = np.sqrt(compute_finite_mean((scores - means) ** 2, 0))
        minimums = np.fmin.reduce(scores, initial=np.nan)
        maximums = np.fmax.reduce(scores, initial=np.nan)
        columns = to_json_value(np.array([means, deviations, minimums, maximums]))
        counts = np.isfinite(scores).sum(0).tolist()
        statistics = [
            {"mean": mean, "std": std, "min": minimum, "max": maximum, "count": count}
            for mean, std, minimum, maximum, count in zip(*columns, counts, strict=True)
        ]
        return group_by_class(self._name_columns(statistics), self.table)

    def _compute_pooled_hd95(self, class_id: int) -> float | None:
        percentiles = []
        for direction in (0, 1):
            if len(counts := self.histograms.get((class_id, direction), ())):
                cumulative_counts = np.cumsum(counts)
                bin_index = int(np.searchsorted(cumulative_counts, 0.95 * cumulative_counts[-1]))
                percentiles.append(bin_index / BINS_PER_PIXEL)
        return max(percentiles, default=None)
