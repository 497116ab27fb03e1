"""Plots a study's ranking and its IoU by class. Scores are in percent, as in the terminal."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from surgzoo.classes import Color
from surgzoo.evaluation.metrics import format_percent
from surgzoo.evaluation.report import get_chart_color
from surgzoo.evaluation.results import Interval
from surgzoo.evaluation.tables import INTERVAL_LABEL
from surgzoo.imaging.fonts import encode_figure, make_labels
from surgzoo.studies.report import format_label, format_notes
from surgzoo.studies.results import SettingResult, StudyResult

MAX_ROWS = 100
MAX_CLASSES = 30
MAX_NOTE_LINES = 12

_ROW_INCHES = 0.4
_NOTE_LINE_INCHES = 0.17
_NOTE_CHARACTERS_PER_INCH = 13
_BAR_WIDTH = 0.86  # the fraction of a column that 100% fills

_DEFAULT_COLOR = "tab:blue"
_VERDICT_COLORS = {"better": "tab:green", "worse": "tab:red"}
_SEED_STYLE: dict[str, Any] = {"marker": "|", "linestyle": "none", "color": "gray", "markersize": 11}


@rc_context({"text.parse_math": False})
def draw_ranking(result: StudyResult) -> bytes:
    """Return a PNG of each setting's foreground IoU and its difference from the baseline, with confidence intervals."""
    rows = result["settings"][:MAX_ROWS]
    figure = _create_figure(result, width=12)
    score_axes, difference_axes = figure.subplots(1, 2, sharey=True)
    for index, row in enumerate(rows):
        score_axes.plot(_to_percent(row["by_seed"]), np.full(len(row["by_seed"]), index), **_SEED_STYLE)
        _plot_estimate(score_axes, index, row["foreground_iou"], row["interval"], _DEFAULT_COLOR)
        color = _VERDICT_COLORS.get(row["verdict"], _DEFAULT_COLOR)
        _plot_estimate(difference_axes, index, row["difference"], row["difference_interval"], color)

    labels = _label_rows(score_axes, rows)
    labels_by_setting = {row["setting"]: label for row, label in zip(rows, labels, strict=True)}
    baseline_label = labels_by_setting.get(result["baseline"], result["baseline"])
    score_axes.set_xlabel("foreground IoU (%)")
    difference_axes.set_xlabel(f"difference from {baseline_label[:40]} (percentage points)")
    difference_axes.axvline(0, color="black", linewidth=0.8)
    score_axes.grid(alpha=0.3)
    difference_axes.grid(alpha=0.3)

    mean_handle = _create_handle(f"mean and {INTERVAL_LABEL}", _DEFAULT_COLOR)
    _add_legend(score_axes, [mean_handle, Line2D([], [], label="single seed", **_SEED_STYLE)])
    verdict_colors = _VERDICT_COLORS | {"inconclusive": _DEFAULT_COLOR}
    _add_legend(difference_axes, [_create_handle(label, color) for label, color in verdict_colors.items()])
    return encode_figure(figure)


@rc_context({"text.parse_math": False})
def draw_classes(result: StudyResult, class_colors: Sequence[Color]) -> bytes:
    """Return a PNG with a row per setting and a column per class, whose bars have the class's overlay color."""
    rows = result["settings"][:MAX_ROWS]
    names = make_labels(result["classes"], "class")[:MAX_CLASSES]
    figure = _create_figure(result, width=max(10, 5 + 0.6 * len(names)))
    axes = figure.subplots()
    bar_positions = np.arange(len(rows)) + 0.22  # each bar is below its number
    for class_id in range(len(names)):
        scores = [row["class_iou"][class_id] for row in rows]
        widths = [_BAR_WIDTH * (score or 0) for score in scores]
        left = class_id - _BAR_WIDTH / 2
        axes.barh(bar_positions, _BAR_WIDTH, height=0.26, left=left, color="#f1f3f6")
        axes.barh(bar_positions, widths, height=0.26, left=left, color=get_chart_color(class_colors[class_id]))
        for index, score in enumerate(scores):
            axes.text(class_id, index + 0.05, format_percent(score), ha="center", va="bottom", fontsize=9)

    _label_rows(axes, rows)
    axes.set_xticks(range(len(names)), [name[:22] for name in names], rotation=25, ha="right", rotation_mode="anchor")
    suffix = f", first {MAX_CLASSES} classes" if len(result["classes"]) > MAX_CLASSES else ""
    axes.set(xlabel=f"IoU by class (%){suffix}", xlim=(-0.5, len(names) - 0.5))
    return encode_figure(figure)


def _create_figure(result: StudyResult, width: float) -> Figure:
    """Return a figure of `width` inches with the title and the notes, and with space for one row per setting."""
    row_count = min(len(result["settings"]), MAX_ROWS)
    line_length = int(_NOTE_CHARACTERS_PER_INCH * width)
    note_lines = textwrap.wrap(" ".join(format_notes(result)), line_length)[:MAX_NOTE_LINES]
    height = 2 + _ROW_INCHES * row_count + _NOTE_LINE_INCHES * len(note_lines)
    figure = Figure((width, height), dpi=100, layout="constrained")
    (title,) = make_labels([result["title"]], "study", start=1)
    suffix = f" (top {MAX_ROWS} settings)" if len(result["settings"]) > MAX_ROWS else ""
    figure.suptitle(title[:110] + suffix)
    figure.supxlabel("\n".join(note_lines), fontsize=9, color="dimgray")
    return figure


def _label_rows(axes: Axes, rows: list[SettingResult]) -> list[str]:
    """Label the y axis from top to bottom. A label that no font can draw becomes its row number in the table."""
    labels = [label[:60] for label in make_labels([format_label(row) for row in rows], "setting", start=1)]
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return labels


def _plot_estimate(axes: Axes, index: int, value: float | None, interval: Interval | None, color: str) -> None:
    if interval:
        axes.plot(_to_percent(interval), [index, index], color=color)
    axes.plot(_to_percent(value), index, "o", color=color)


def _create_handle(label: str, color: str) -> Line2D:
    return Line2D([], [], marker="o", color=color, label=label)


def _add_legend(axes: Axes, handles: list[Line2D]) -> None:
    """Add a legend above `axes`, where it covers no data."""
    axes.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(handles), frameon=False, borderaxespad=0
    )


def _to_percent(values: Any) -> np.ndarray:
    """Scale fractions by 100. None becomes NaN, which matplotlib does not draw."""
    return 100 * np.array(values, float)
