import numpy as np
import pytest

from surgzoo.classes import ClassTable
from surgzoo.imaging.legend import MIN_FONT_SIZE, render_legend

CLASS_TABLE = ClassTable.create_numbered(13)


def count_color_pixels(image, color):
    return (image == color).all(axis=2).sum()


@pytest.mark.parametrize(("frame_size", "font_size"), [((160, 288), MIN_FONT_SIZE), ((1080, 1920), 32)])
def test_legend_has_a_complete_swatch_for_every_class(frame_size, font_size):
    legend = render_legend(CLASS_TABLE, frame_size)
    assert legend.shape[1] == frame_size[1]
    assert [count_color_pixels(legend, color) for color in CLASS_TABLE.colors[1:]] == [font_size**2] * 12


def test_legend_height_does_not_depend_on_the_listed_classes_or_the_remark_text():
    full_legend = render_legend(CLASS_TABLE, (160, 288), remark="a")
    legend = render_legend(CLASS_TABLE, (160, 288), [0, 2], remark="a long remark " * 10)
    assert legend.shape == full_legend.shape
    assert count_color_pixels(legend, CLASS_TABLE.colors[1]) == 0
    assert count_color_pixels(legend, CLASS_TABLE.colors[2]) > 0


def test_legend_of_many_classes_is_limited_to_the_frame_height():
    class_table = ClassTable.create_numbered(255)
    assert len(render_legend(class_table, (160, 288))) <= 160
    assert count_color_pixels(render_legend(class_table, (160, 288), [254]), class_table.colors[254]) > 0


def test_legend_is_rendered_once():
    assert np.shares_memory(render_legend(CLASS_TABLE, (160, 288)), render_legend(CLASS_TABLE, (160, 288)))
