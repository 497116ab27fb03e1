"""Formats the results of `evaluate` and `compare` as text, for both the terminal and the HTML report."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from surgzoo.data.sources import DataSources
from surgzoo.evaluation.confidence_intervals import CONFIDENCE_LEVEL, format_interval_method
from surgzoo.evaluation.input_names import format_data_name, format_input_name
from surgzoo.evaluation.mask_directory import is_mask_directory
from surgzoo.evaluation.metrics import FOREGROUND_METRICS, METRICS, format_interval, format_score
from surgzoo.evaluation.results import ComparisonResult, EvaluationResult, PairedDifference
from surgzoo.inference.backends import ModelLike
from surgzoo.schema import to_list
from surgzoo.utils.text import format_count

METRIC_LABELS = {
    "iou": "IoU",
    "dice": "Dice",
    "nsd": "NSD",
    "hd95": "HD95",
    "precision": "Precision",
    "recall": "Recall",
}
INTERVAL_LABEL = f"{CONFIDENCE_LEVEL:.0%} CI"

_MEAN_LABELS = {"foreground": "foreground", "mean": "mean of all classes"}

Table = list[list[str]]  # the first row is the header


def format_headline(result: EvaluationResult, model: ModelLike | None = None, data: DataSources | None = None) -> str:
    """Describe what was evaluated. `model` and `data` are the arguments of `evaluate`, which `result` lacks."""
    details = []
    # The result's model name already includes the name of a mask directory.
    paths = [item for item in to_list(model) if isinstance(item, str | os.PathLike) and not is_mask_directory(item)]
    if paths:
        details.append(f"checkpoint: {' + '.join(map(format_input_name, paths))}")
    if data is not None:
        details.append(f"dataset: {format_data_name(data)}")
    details.append(f"split: {result['split']}")
    if size := result.get("size"):
        details.append(f"size: {size[0]}x{size[1]}")
    if result["flip"]:
        details.append("horizontal flip TTA")
    frames = format_count(result["frames"], "frame")
    videos = format_count(result["videos"], "video") if result["videos"] else "unknown videos"
    return f"{result['model']} on {frames} of {videos} ({', '.join(details)})"


def format_conditions(result: EvaluationResult | ComparisonResult) -> list[str]:
    """Return three lines: the aggregation, the units of distances, and the confidence interval method."""
    sizes = [f"{height}x{width}" for height, width in result["mask_sizes"]]
    size_text = sizes[0] if len(sizes) == 1 else f"{len(sizes)} sizes, {sizes[0]} to {sizes[-1]}"
    intervals = result["intervals"]
    return [
        "NSD and HD95 are means over frames; the other metrics are pooled over frames. All but HD95 are in percent.",
        f"HD95 and the NSD tolerance ({result['tolerance']:g}) are in pixels, at the ground truth size ({size_text}).",
        intervals["note"] or format_interval_method(intervals["unit"], intervals["units"], intervals["level"]),
    ]


def build_score_table(result: EvaluationResult, metrics: Sequence[str], interval_metrics: Sequence[str]) -> Table:
    """Tabulate `metrics` by class, with a confidence interval column after each of `interval_metrics`."""
    header = [""]
    for metric in metrics:
        header.append(METRIC_LABELS[metric])
        if metric in interval_metrics:
            header.append(INTERVAL_LABEL)
    table = [header]
    rows = zip(_list_rows(result, metrics), _list_rows(result["intervals"], metrics), strict=True)
    for (label, scores), (_, intervals) in rows:
        row = [label]
        for metric in metrics:
            row.append(format_score(metric, scores[metric]))
            if metric in interval_metrics:
                row.append(format_interval(metric, intervals[metric]))
        table.append(row)
    return table


def build_presence_table(result: EvaluationResult) -> Table:
    """Tabulate the number of frames in which each class is present, missed and spurious."""
    table = [["", "ground truth frames", "missed", "spurious", "pooled NSD", "pooled HD95"]]
    for entry in result["classes"]:
        counts = [f"{count:,}" for count in (entry["frames"], entry["missed"], entry["spurious"])]
        scores = [format_score("nsd", entry["pooled_nsd"]), format_score("hd95", entry["pooled_hd95"])]
        table.append([entry["name"], *counts, *scores])
    return table


def build_statistics_table(statistics: Mapping[str, Any]) -> Table:
    """Tabulate a result's `over_frames` or `over_videos`."""
    table = [["", *METRIC_LABELS.values()]]
    for label, values in _list_rows(statistics, METRICS):
        table.append([label, *(_format_statistics(metric, values[metric]) for metric in METRICS)])
    return table


def build_video_table(result: EvaluationResult) -> Table:
    """Tabulate the foreground scores of each video."""
    table = [["video", "frames", *(METRIC_LABELS[metric] for metric in FOREGROUND_METRICS)]]
    for entry in result["per_video"]:
        scores = [format_score(metric, entry[f"foreground_{metric}"]) for metric in FOREGROUND_METRICS]
        table.append([entry["video"] or "unknown", f"{entry['frames']:,}", *scores])
    return table


def build_difference_table(result: ComparisonResult) -> Table:
    """Tabulate the paired differences of the means, and of each class's IoU."""
    return [
        ["", "A", "B", "A - B", INTERVAL_LABEL, "A is"],
        _format_difference("foreground IoU", "iou", result["foreground_iou"]),
        _format_difference("foreground Dice", "dice", result["foreground_dice"]),
        _format_difference("foreground NSD", "nsd", result["foreground_nsd"]),
        _format_difference("foreground HD95", "hd95", result["foreground_hd95"]),
        _format_difference("mIoU (all classes)", "iou", result["mean_iou"]),
        *(_format_difference(f"  IoU of {entry['name']}", "iou", entry["iou"]) for entry in result["classes"]),
    ]


def _format_difference(label: str, metric: str, entry: PairedDifference) -> list[str]:
    return [
        label,
        *(format_score(metric, score) for score in entry["scores"]),
        format_score(metric, entry["difference"], "+"),
        format_interval(metric, entry["interval"], "+"),
        entry["verdict"],
    ]


def _format_statistics(metric: str, statistics: Mapping[str, Any] | None) -> str:
    if not (statistics and statistics["count"]):
        return "-"
    mean, std, minimum, maximum = (format_score(metric, statistics[key]) for key in ("mean", "std", "min", "max"))
    return f"{mean} ± {std}\n({minimum} to {maximum})"


def _list_rows(values: Mapping[str, Any], metrics: Sequence[str]) -> list[tuple[str, Mapping[str, Any]]]:
    """Return the label and the value of each of `metrics`, for the means that have any and then for each class."""
    rows: list[tuple[str, Mapping[str, Any]]] = []
    for prefix, label in _MEAN_LABELS.items():
        if any(f"{prefix}_{metric}" in values for metric in metrics):
            rows.append((label, {metric: values.get(f"{prefix}_{metric}") for metric in metrics}))
    return rows + [(f"  {entry['name']}", entry) for entry in values["classes"]]
