"""IoU, Dice, normalized surface distance (NSD), 95th percentile Hausdorff distance (HD95), precision and recall.

Each frame is reduced to `sums`, an array of shape (classes, columns) that is additive over frames. The metrics of any
group of frames are computed from the total of their sums.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.imaging.io import encode_runs

FOREGROUND_METRICS = ("iou", "dice", "nsd", "hd95")
MEAN_METRICS = (*(f"foreground_{metric}" for metric in FOREGROUND_METRICS), "mean_iou", "mean_dice")
# These have no mean over classes: a class that is never predicted has no precision, so it would inflate the mean.
PRECISION_AND_RECALL = ("precision", "recall")
METRICS = (*FOREGROUND_METRICS, *PRECISION_AND_RECALL)

DEFAULT_NSD_TOLERANCE = 2.0  # pixels


class Column(IntEnum):
    """The last axis of `sums`. A study stores the array in scores.json, so the values must not change."""

    TRUE_POSITIVES = 0
    GROUND_TRUTH_PIXELS = 1
    PREDICTED_PIXELS = 2
    NSD = 3  # the sum of the per-frame values
    HD95 = 4  # the sum of the per-frame values
    MEASURED_FRAMES = 5  # frames in which NSD and HD95 are defined
    MATCHED_BOUNDARY_PIXELS = 6  # within the NSD tolerance of the other boundary
    BOUNDARY_PIXELS = 7  # of both masks
    ONE_SIDED_FRAMES = 8  # frames in which exactly one of the two masks contains the class


@dataclass(frozen=True)
class FrameMetrics:
    """The measurements of one frame."""

    confusion_matrix: np.ndarray
    sums: np.ndarray
    distances: dict[int, list[np.ndarray]]  # the two directed boundary distances of each class that is present
    diagonal: float


def compute_confusion_matrix(ground_truth: np.ndarray, prediction: np.ndarray, num_classes: int) -> np.ndarray:
    """Count the pixels of two uint8 masks by true class (rows) and predicted class (columns).

    An extra last column counts predicted values that are not class ids. Ignored pixels are excluded.
    """
    packed_pairs, run_lengths = encode_runs(ground_truth.astype(np.uint16) << 8 | prediction)
    # Bin 256 * true id + predicted id. The bins after the last class's row are those of ignored pixels.
    bin_count = 256 * num_classes
    counts = np.bincount(packed_pairs, run_lengths, bin_count)[:bin_count].reshape(num_classes, 256)
    return np.add.reduceat(counts, np.arange(num_classes + 1), axis=1).astype(np.int64)


def compute_overlap_sums(confusion_matrix: np.ndarray) -> np.ndarray:
    """Return `sums` with the columns that IoU, Dice, precision and recall need. The boundary columns are zero."""
    sums = np.zeros((len(confusion_matrix), len(Column)))
    sums[:, Column.TRUE_POSITIVES] = confusion_matrix.diagonal()
    sums[:, Column.GROUND_TRUTH_PIXELS] = confusion_matrix.sum(1)
    sums[:, Column.PREDICTED_PIXELS] = confusion_matrix.sum(0)[:-1]
    return sums


def measure_overlap(ground_truth: np.ndarray, prediction: np.ndarray, num_classes: int) -> FrameMetrics:
    """Measure the overlap of two HxW uint8 masks, and leave NSD and HD95 undefined."""
    confusion_matrix = compute_confusion_matrix(ground_truth, prediction, num_classes)
    sums = compute_overlap_sums(confusion_matrix)
    is_true = sums[:, Column.GROUND_TRUTH_PIXELS] > 0
    is_predicted = sums[:, Column.PREDICTED_PIXELS] > 0
    sums[:, Column.ONE_SIDED_FRAMES] = is_true != is_predicted
    return FrameMetrics(confusion_matrix, sums, {}, math.hypot(*ground_truth.shape))


def measure_frame(
    ground_truth: np.ndarray, prediction: np.ndarray, num_classes: int, tolerance: float = DEFAULT_NSD_TOLERANCE
) -> FrameMetrics:
    """Measure the overlap and the boundary distances of two HxW uint8 masks."""
    # SciPy is slow to import, and training does not need it.
    from surgzoo.evaluation.boundaries import compute_boundary_distances

    metrics = measure_overlap(ground_truth, prediction, num_classes)
    sums = metrics.sums
    present_ids = np.flatnonzero(sums[:, Column.GROUND_TRUTH_PIXELS] + sums[:, Column.PREDICTED_PIXELS]).tolist()
    distance_pairs = compute_boundary_distances(ground_truth, prediction, present_ids)
    for class_id, distance_pair in zip(present_ids, distance_pairs, strict=True):
        _fill_boundary_columns(sums[class_id], distance_pair, tolerance, metrics.diagonal)
        metrics.distances[class_id] = [distances.clip(max=metrics.diagonal) for distances in distance_pair]
    return metrics


def _fill_boundary_columns(row: np.ndarray, distance_pair: list[np.ndarray], tolerance: float, diagonal: float) -> None:
    """Write the boundary columns of one class's `row` in place."""
    matched_count = sum(np.count_nonzero(distances <= tolerance) for distances in distance_pair)
    boundary_count = sum(map(len, distance_pair))
    row[Column.MATCHED_BOUNDARY_PIXELS] = matched_count
    row[Column.BOUNDARY_PIXELS] = boundary_count
    if row[Column.ONE_SIDED_FRAMES]:
        row[Column.HD95] = diagonal
        row[Column.MEASURED_FRAMES] = 1
    elif boundary_count:
        row[Column.NSD] = matched_count / boundary_count
        row[Column.HD95] = max(np.percentile(distances, 95) for distances in distance_pair if len(distances))
        row[Column.MEASURED_FRAMES] = 1


def compute_class_scores(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric by class, for `sums` with any leading axes. A ratio of zero to zero is NaN."""
    intersection = sums[..., Column.TRUE_POSITIVES]
    true_area = sums[..., Column.GROUND_TRUTH_PIXELS]
    predicted_area = sums[..., Column.PREDICTED_PIXELS]
    total_area = true_area + predicted_area
    frame_count = sums[..., Column.MEASURED_FRAMES]
    return {
        "iou": safe_divide(intersection, total_area - intersection),
        "dice": safe_divide(2 * intersection, total_area),
        "nsd": safe_divide(sums[..., Column.NSD], frame_count),
        "hd95": safe_divide(sums[..., Column.HD95], frame_count),
        "precision": safe_divide(intersection, predicted_area),
        "recall": safe_divide(intersection, true_area),
    }


def compute_all_scores(sums: np.ndarray, table: ClassTable) -> dict[str, np.ndarray]:
    """Return each of `MEAN_METRICS`, averaged over the classes whose score is defined, and each metric by class."""
    class_scores = compute_class_scores(sums)
    foreground_ids = [class_id for class_id in range(len(table)) if class_id != table.background]
    stacked_scores = np.array([class_scores[metric] for metric in FOREGROUND_METRICS])
    foreground_means = compute_finite_mean(stacked_scores[..., foreground_ids])
    iou_and_dice_means = compute_finite_mean(stacked_scores[:2])
    return dict(zip(MEAN_METRICS, [*foreground_means, *iou_and_dice_means], strict=True)) | class_scores


def summarize_scores(sums: np.ndarray, table: ClassTable) -> dict[str, Any]:
    """Return the means and the per-class scores of one group of frames, as JSON values."""
    return group_by_class(to_json_value(compute_all_scores(sums, table)), table)


def group_by_class(values: dict[str, Any], table: ClassTable) -> dict[str, Any]:
    """Replace the per-class list of each of `METRICS` with one entry per class, under the key "classes"."""
    classes = [
        {"name": name} | {metric: values[metric][class_id] for metric in METRICS}
        for class_id, name in enumerate(table.names)
    ]
    return {key: value for key, value in values.items() if key not in METRICS} | {"classes": classes}


def is_distance_metric(key: str) -> bool:
    """Return whether the metric is in pixels, where lower is better, rather than a fraction."""
    return key.endswith("hd95")


def get_max_score(key: str, diagonal: float) -> float:
    """Return the upper bound of a metric on frames whose longest diagonal is `diagonal`."""
    return diagonal if is_distance_metric(key) else 1


def safe_divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, with NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_finite_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return `np.nanmean` without its warning for an all-NaN slice."""
    is_finite = np.isfinite(values)
    return safe_divide(np.where(is_finite, values, 0).sum(axis), is_finite.sum(axis))


def to_json_value(value: Any) -> Any:
    """Convert an array, or a dict of arrays, to lists and floats, with None for NaN."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    return np.where(np.isnan(value), np.array(None), value).tolist()


def format_percent(score: float | None) -> str:
    return "-" if score is None else f"{100 * score:.1f}"


def format_score(key: str, value: float | None, sign: str = "") -> str:
    """Format HD95 in pixels and the other metrics in percent. `sign` is the sign option of a format specification."""
    if value is None:
        return "-"
    scale = 1 if is_distance_metric(key) else 100
    return f"{value * scale:{sign}.1f}"


def format_interval(key: str, interval: list[float] | None, sign: str = "") -> str:
    return " to ".join(format_score(key, bound, sign) for bound in interval) if interval else "-"
