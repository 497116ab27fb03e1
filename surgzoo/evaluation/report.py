"""The HTML report: one self-contained file, with no scripts and no external resources."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgzoo.classes import ClassTable, Color
from surgzoo.data import Dataset, Frame
from surgzoo.evaluation.input_names import shorten_paths
from surgzoo.evaluation.metrics import FOREGROUND_METRICS, PRECISION_AND_RECALL, format_percent
from surgzoo.evaluation.predictors import PredictionSource
from surgzoo.evaluation.results import EvaluationResult, Interval
from surgzoo.evaluation.tables import (
    build_presence_table,
    build_score_table,
    build_statistics_table,
    build_video_table,
    format_conditions,
)
from surgzoo.imaging.visualization import compute_tile_size, draw_comparison

MAX_EXAMPLE_COUNT = 4  # each of the worst and of the best frames
MAX_MATRIX_CLASSES = 40
TILE_WIDTH = 480

_TEMPLATE_PATH = Path(__file__).with_name("report.html.jinja")


class _ScoredFrame(NamedTuple):
    frame: Frame
    foreground_iou: float


class _Bar(NamedTuple):
    name: str
    iou: float | None
    interval: Interval | None
    color: str


class _ConfusionTable(NamedTuple):
    column_names: list[str]
    rows: list[tuple[str, list[float]]]  # the true class, and the fraction of its pixels in each column
    is_truncated: bool


class _Example(NamedTuple):
    caption: str
    jpeg_base64: str


def render_report(
    result: EvaluationResult, headline: str, predictor: PredictionSource, dataset: Dataset, frames: Sequence[Frame]
) -> bytes:
    """Return the report as UTF-8. The example frames are predicted again, since evaluation keeps no masks."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = format_percent
    worst_frames, best_frames = _select_examples(result, frames)
    page = environment.from_string(_TEMPLATE_PATH.read_text(encoding="utf-8")).render(
        headline=headline,
        caveats=result["caveats"],
        score_table=build_score_table(result, FOREGROUND_METRICS, FOREGROUND_METRICS),
        precision_table=build_score_table(result, PRECISION_AND_RECALL, PRECISION_AND_RECALL),
        conditions=format_conditions(result),
        bars=_build_bars(result, dataset.table),
        presence_table=build_presence_table(result),
        frame_statistics_table=build_statistics_table(result["over_frames"]),
        video_statistics_table=build_statistics_table(result["over_videos"]),
        video_table=build_video_table(result),
        confusion=_build_confusion_table(np.array(result["confusion"]), dataset.table.names),
        worst_examples=_draw_examples(worst_frames, predictor, dataset),
        best_examples=_draw_examples(best_frames, predictor, dataset),
        notes=_list_notes(dataset),
    )
    return page.encode(errors="replace")  # a file name may not be valid UTF-8


def get_chart_color(color: Color) -> str:
    """Return a class's overlay color in hex. Black, the background's, becomes gray so that error bars stay visible."""
    return "#c5cbd2" if color == (0, 0, 0) else f"#{bytes(color).hex()}"


def _select_examples(
    result: EvaluationResult, frames: Sequence[Frame]
) -> tuple[list[_ScoredFrame], list[_ScoredFrame]]:
    """Return the worst and the best frames by foreground IoU. No frame is in both lists."""
    scored_frames = [
        _ScoredFrame(frame, scores["foreground_iou"])
        for frame, scores in zip(frames, result["per_frame"], strict=True)
        if scores["foreground_iou"] is not None
    ]
    scored_frames.sort(key=lambda scored_frame: scored_frame.foreground_iou)
    worst_count = min(MAX_EXAMPLE_COUNT, (len(scored_frames) + 1) // 2)
    remaining_frames = scored_frames[worst_count:]
    return scored_frames[:worst_count], remaining_frames[::-1][:MAX_EXAMPLE_COUNT]


def _draw_examples(scored_frames: list[_ScoredFrame], predictor: PredictionSource, dataset: Dataset) -> list[_Example]:
    predictions = predictor.predict_masks(dataset, [scored_frame.frame for scored_frame in scored_frames])
    examples = []
    for (frame, foreground_iou), prediction in zip(scored_frames, predictions, strict=True):
        masks = [dataset.read_mask(frame), prediction]
        tile_size = compute_tile_size(prediction.shape, TILE_WIDTH)
        image = draw_comparison(frame.read_image(), masks, dataset.table, tile_size)
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=85, subsampling=0)
        caption = f"{frame.key}: foreground IoU {format_percent(foreground_iou)}"
        examples.append(_Example(caption, base64.b64encode(jpeg.getvalue()).decode()))
    return examples


def _build_bars(result: EvaluationResult, table: ClassTable) -> list[_Bar]:
    return [
        _Bar(scores["name"], scores["iou"], intervals["iou"], get_chart_color(color))
        for scores, intervals, color in zip(
            result["classes"], result["intervals"]["classes"], table.colors, strict=True
        )
    ]


def _build_confusion_table(matrix: np.ndarray, class_names: list[str]) -> _ConfusionTable:
    """Normalize the rows of the largest classes. The "no class" column is included only if it has any pixel."""
    row_totals = matrix.sum(1)
    class_ids = sorted(np.argsort(-row_totals, kind="stable")[:MAX_MATRIX_CLASSES].tolist())
    column_indices = list(class_ids)
    column_names = [class_names[class_id] for class_id in class_ids]
    if matrix[:, -1].any():
        column_indices.append(len(class_names))
        column_names.append("no class")
    fractions = matrix[:, column_indices] / row_totals.clip(min=1)[:, None]
    rows = [(class_names[class_id], fractions[class_id].tolist()) for class_id in class_ids]
    return _ConfusionTable(column_names, rows, is_truncated=len(class_ids) < len(class_names))


def _list_notes(dataset: Dataset) -> list[str]:
    """Return the dataset's attribution and its notes."""
    listing = dataset.listing
    attribution = filter(None, (listing.name, listing.credit, listing.license and f"license {listing.license}"))
    listings = [part.listing for part in dataset.parts] or [listing]
    roots = [listing.root for listing in listings if listing.root]
    return [shorten_paths(note, roots) for note in ["; ".join(attribution), *dataset.notes] if note]
