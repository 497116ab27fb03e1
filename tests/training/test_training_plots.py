from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb

from support.builders import TINY_SETTINGS
from surgzoo.classes import Class, ClassTable
from surgzoo.training import Run
from surgzoo.training.plots import MAX_CLASS_CURVES, create_curves_figure, format_plot_title
from surgzoo.training.settings import resolve_settings
from surgzoo.training.setup import prepare_training


def create_figure(table, caveats=()):
    row = {"train_loss": 2.0, "val_loss": 3.0, "foreground_iou": 0.25, "mean_iou": 0.5, "mean_dice": None}
    row |= {f"iou_{name}": 0.75 for name in table.names}
    return create_curves_figure([row | {"epoch": epoch} for epoch in (1, 2)], table, "title", caveats)


def test_curves_show_scores_in_percent():
    axes_values = [
        [line.get_ydata()[0] for line in axes.lines] for axes in create_figure(ClassTable.create_numbered(2)).axes
    ]
    np.testing.assert_equal(axes_values, [[2, 3], [25, 50, np.nan], [75, 75]])


def test_class_curves_use_the_overlay_colors():
    table = ClassTable((Class("background"), Class("_liver", color=(200, 10, 30)), Class("tool")))
    class_axes = create_figure(table).axes[-1]
    colors = [to_rgb(line.get_color()) for line in class_axes.lines]
    assert 255 * np.array(colors) == pytest.approx(np.array(table.colors))
    assert [text.get_text() for text in class_axes.get_legend().get_texts()] == table.names


def test_legends_fit_in_the_figure_and_overlap_nothing():
    table = ClassTable(tuple(Class(f"{index} Hepatocystic Triangle Dissection") for index in range(30)))
    figure = create_figure(table, caveats=["The validation scores have a limitation."] * 12)
    FigureCanvasAgg(figure).draw()
    legends = [axes.get_legend() for axes in figure.axes]
    assert len(legends[-1].get_texts()) == MAX_CLASS_CURVES
    boxes = [artist.get_window_extent() for artist in [*legends, *figure.axes, *figure.texts]]
    for box in boxes:
        assert figure.bbox.contains(*box.min)
        assert figure.bbox.contains(*box.max)
    for first_box, second_box in combinations(boxes, 2):
        assert not first_box.overlaps(second_box)


def test_title_has_the_base_names_of_the_run_and_the_dataset(frames, tmp_path):
    setup = prepare_training(resolve_settings(None, TINY_SETTINGS | {"data": frames}), None)
    assert format_plot_title(Run(tmp_path / "first"), setup) == f"first: {TINY_SETTINGS['model']} on {frames.name}"
