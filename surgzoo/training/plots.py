"""The plots of a run: training curves, and validation frames with their ground truth and predictions."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from surgzoo.classes import ClassTable
from surgzoo.imaging.fonts import draw_text, encode_figure, make_labels
from surgzoo.imaging.legend import render_legend
from surgzoo.imaging.visualization import compute_tile_size, draw_overlay, find_class_ids, resize_mask
from surgzoo.model import Model
from surgzoo.model.segmentation_model import TorchBackend
from surgzoo.model.segmenter import Segmenter
from surgzoo.schema import to_list
from surgzoo.training.run import CLASS_IOU_PREFIX, HistoryRow, Run, get_metric
from surgzoo.training.setup import TrainingSetup
from surgzoo.utils.text import collapse_whitespace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CLASS_CURVES = 20
MAX_LABEL_LENGTH = 28  # characters of a class name in a legend
MAX_NAME_LENGTH = 40  # characters of a run or dataset name in a title
MAX_SAMPLE_COUNT = 4

# The layout of samples.png, in pixels.
TILE_WIDTH = 400
FONT_SIZE = 18
LINE_HEIGHT = 26
MARGIN = 6


class _Curve(NamedTuple):
    key: str  # in a `HistoryRow`
    label: str
    color: Any  # in any of matplotlib's formats


_LOSS_CURVES = [
    _Curve("train_loss", "training (all outputs)", "tab:blue"),
    _Curve("val_loss", "validation (per frame)", "tab:red"),
]
# The class palette has no red, gray or brown, so these are not mistaken for classes.
_SCORE_CURVES = [
    _Curve("foreground_iou", "foreground IoU", "tab:red"),
    _Curve("mean_iou", "mIoU", "tab:gray"),
    _Curve("mean_dice", "mean Dice", "tab:brown"),
]


def format_plot_title(run: Run, setup: TrainingSetup) -> str:
    """Name the run, the model and the dataset. Only base names appear, since a path may be private."""
    run_name = run.path.resolve().name
    dataset_name = setup.dataset.listing.name or " + ".join(
        PurePath(path).name for path in to_list(setup.settings.data)
    )
    run_label = _shorten_label(run_name, MAX_NAME_LENGTH)
    dataset_label = _shorten_label(dataset_name, MAX_NAME_LENGTH)
    return f"{run_label}: {setup.model.config.name} on {dataset_label}"


def encode_curves(history: list[HistoryRow], setup: TrainingSetup, title: str) -> bytes:
    """Return the PNG of the training curves."""
    full_title = f"{title}\nsplit: {setup.split.method}"
    if not setup.split.val:
        return encode_figure(_create_loss_figure(history, full_title))
    return encode_figure(create_curves_figure(history, setup.dataset.table, full_title, setup.caveats))


def _create_loss_figure(history: list[HistoryRow], title: str) -> "Figure":
    """Plot the training loss against the epoch, which is all that a run without validation measures."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.8), dpi=90)
    figure.subplots_adjust(top=0.84)
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots()
    _plot_curves(axes, history, _LOSS_CURVES[:1], scale=1)
    axes.set(title="Training loss (all outputs)", ylim=(0, None))
    return figure


def create_curves_figure(history: list[HistoryRow], table: ClassTable, title: str, caveats: Sequence[str]) -> "Figure":
    """Plot the losses, the mean scores and the IoU of each class against the epoch."""
    from matplotlib.figure import Figure
    from matplotlib.patheffects import withStroke

    # The margins are fixed because a layout engine would render the figure twice in every epoch.
    figure = Figure(figsize=(14, 5.8), dpi=90)
    figure.subplots_adjust(left=0.05, right=0.79, bottom=0.3, top=0.85, wspace=0.24)
    figure.suptitle(title, parse_math=False)
    figure.text(0.05, 0.015, textwrap.fill(" ".join(caveats), 180), color="firebrick", fontsize=9, parse_math=False)
    loss_axes, score_axes, class_axes = figure.subplots(1, 3)

    _plot_curves(loss_axes, history, _LOSS_CURVES, scale=1)
    loss_axes.set(title="Loss", ylim=(0, None))
    _plot_curves(score_axes, history, _SCORE_CURVES, scale=100)
    score_axes.set(title="Validation scores", ylabel="score (%)", ylim=(0, 102))
    for axes in (loss_axes, score_axes):
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), frameon=False, labelspacing=0.2)

    class_curves = _list_class_curves(table)
    outline = withStroke(linewidth=2.4, foreground="0.35")  # keeps pale class colors visible on white
    _plot_curves(class_axes, history, class_curves, scale=100, path_effects=[outline])
    suffix = f" (first {MAX_CLASS_CURVES})" if len(table) > MAX_CLASS_CURVES else ""
    class_axes.set(title=f"Validation IoU per class{suffix}", ylabel="IoU (%)", ylim=(0, 102))
    # The labels are explicit because matplotlib would omit a class name that starts with an underscore.
    labels = [curve.label for curve in class_curves]
    legend = class_axes.legend(
        class_axes.get_lines(), labels, loc="upper left", bbox_to_anchor=(1, 1.04), frameon=False, labelspacing=0.3
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def encode_samples(model: Model, epoch: int, setup: TrainingSetup, title: str) -> bytes:
    """Return a PNG of validation frames, or else training frames. They are evenly spaced, not selected by score."""
    dataset = setup.dataset
    frames = setup.split.val or setup.split.train
    segmenter = Segmenter([TorchBackend(model)])
    tile_size = compute_tile_size(setup.size, TILE_WIDTH)
    sample_count = min(MAX_SAMPLE_COUNT, len(frames))
    rows = []
    visible_class_ids: set[int] = set()
    for sample_index in range(sample_count):
        frame = frames[(2 * sample_index + 1) * len(frames) // (2 * sample_count)]
        image = frame.read_image()
        thumbnail = np.array(Image.fromarray(image).resize(tile_size))
        masks = [resize_mask(mask, tile_size) for mask in (dataset.read_mask(frame), segmenter.segment_frame(image))]
        overlays = [draw_overlay(thumbnail, mask, dataset.table) for mask in masks]
        rows.append(np.hstack([thumbnail, *overlays]))
        visible_class_ids.update(find_class_ids(masks, dataset.table))

    grid = np.vstack(rows)
    frame_caption = "validation frame" if setup.split.val else "training frame"
    if dataset.listing.synthetic:
        frame_caption = f"synthetic {frame_caption}"
    header = _draw_header(title, [frame_caption, "ground truth (gray is ignored)", f"prediction, epoch {epoch}"])
    legend = render_legend(dataset.table, grid.shape[:2], sorted(visible_class_ids))
    sheet = Image.fromarray(np.vstack([np.asarray(header), grid, legend]))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _shorten_label(text: str, max_length: int) -> str:
    label = collapse_whitespace(text)
    return label if len(label) <= max_length else f"{label[: max_length - 3]}..."


def _list_class_curves(table: ClassTable) -> list[_Curve]:
    labels = [_shorten_label(label, MAX_LABEL_LENGTH) for label in make_labels(table.names, "class")]
    curves = [
        _Curve(CLASS_IOU_PREFIX + name, label, tuple(channel / 255 for channel in color))
        for name, label, color in zip(table.names, labels, table.colors, strict=True)
    ]
    return curves[:MAX_CLASS_CURVES]


def _plot_curves(axes: "Axes", history: list[HistoryRow], curves: list[_Curve], scale: float, **style: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    epochs = [row["epoch"] for row in history]
    for curve in curves:
        values = np.array([get_metric(row, curve.key) for row in history], float)  # None becomes NaN, a gap
        axes.plot(epochs, scale * values, marker=".", markersize=4, label=curve.label, color=curve.color, **style)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)


def _draw_header(title: str, column_captions: list[str]) -> Image.Image:
    header = Image.new("RGB", (len(column_captions) * TILE_WIDTH, 2 * LINE_HEIGHT + MARGIN))
    draw_text(header, (MARGIN, MARGIN // 2), title, FONT_SIZE)
    for column_index, caption in enumerate(column_captions):
        draw_text(header, (column_index * TILE_WIDTH + MARGIN, LINE_HEIGHT + MARGIN), caption, FONT_SIZE)
    return header
