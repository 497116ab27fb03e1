import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.imaging.legend import render_legend
from surgzoo.imaging.visualization import draw_comparison, draw_overlay

CLASS_TABLE = ClassTable.create_numbered(2)
CLASS_COLOR = [0, 200, 255]
FRAME_LEVEL = 100


def test_draw_overlay_tints_and_outlines_classes_but_not_the_background():
    frame = np.full((9, 9, 3), FRAME_LEVEL, np.uint8)
    mask = np.pad(np.ones((5, 5), np.uint8), 2)
    overlay = draw_overlay(frame, mask, CLASS_TABLE)
    assert (overlay[mask == 0] == FRAME_LEVEL).all()
    assert overlay[2, 2].tolist() == CLASS_COLOR
    assert overlay[4, 4].tolist() == [60, 140, 162]


def test_draw_overlay_appends_the_legend_below_the_frame():
    frame = np.full((160, 288, 3), FRAME_LEVEL, np.uint8)
    mask = np.ones((160, 288), np.uint8)
    legend = render_legend(CLASS_TABLE, mask.shape)
    overlay = draw_overlay(frame, mask, CLASS_TABLE, legend)
    assert np.array_equal(overlay[:160], draw_overlay(frame, mask, CLASS_TABLE))
    assert np.array_equal(overlay[160:], legend)


def test_draw_comparison_puts_one_legend_below_the_tiles():
    frame = np.full((360, 640, 3), FRAME_LEVEL, np.uint8)
    mask = np.zeros((360, 640), np.uint8)
    mask[200:300, 200:300] = 1
    comparison = np.array(draw_comparison(frame, [mask], CLASS_TABLE, (320, 180)))
    assert (comparison[:180, :320] == FRAME_LEVEL).all()
    assert (comparison[:90, 320:] == FRAME_LEVEL).all()
    assert np.array_equal(comparison[180:], render_legend(CLASS_TABLE, (180, 640)))
