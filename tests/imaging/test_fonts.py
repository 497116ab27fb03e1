"""Names that the default font cannot draw."""

import shutil

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import get_data_path

import surgzoo
from support.builders import TINY_SETTINGS, write_dataset
from surgzoo.classes import Class, ClassTable
from surgzoo.imaging.fonts import _find_font_file, _list_system_fonts, _make_labels, make_labels
from surgzoo.imaging.legend import _render_rows, _wrap_entries, render_legend

NAMES = ["background", "肝脏", "器械"]


@pytest.fixture
def font_directory(tmp_path, monkeypatch):
    """The only system fonts: a corrupt file, a placeholder font, and those that a test adds."""
    directory = tmp_path / "fonts"
    directory.mkdir()
    (directory / "corrupt.ttf").write_text("not a font")
    shutil.copy(f"{get_data_path()}/fonts/ttf/LastResortHE-Regular.ttf", directory)
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: list(map(str, directory.iterdir())))
    cached_functions = _list_system_fonts, _find_font_file, _make_labels, _render_rows, _wrap_entries
    for function in cached_functions:
        function.cache_clear()
    yield directory
    for function in cached_functions:
        function.cache_clear()


def write_font(path, characters):
    """Write a font that draws each of the characters as a filled square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 800), (1000, 800), (1000, 0)):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000, isTTF=True)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "square"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def draw_legend(names):
    return render_legend(ClassTable(tuple(map(Class, names))), (200, 960))


def test_legend_shows_class_ids_and_prints_one_key_without_a_font(font_directory, capsys):
    for _ in range(2):
        assert np.array_equal(draw_legend(NAMES), draw_legend(["background", "class 1", "class 2"]))
    assert capsys.readouterr().err.count("class 1 = 肝脏; class 2 = 器械") == 1


def test_legend_uses_an_installed_font(font_directory):
    write_font(font_directory / "squares.ttf", "肝脏")
    assert make_labels([*NAMES, "печень"], "class") == ("background", "肝脏", "class 2", "печень")
    first_label = draw_legend(NAMES)[8:15, 21:43]  # inside the two squares that follow the first swatch
    assert (first_label == 255).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Glyph .* missing")
@pytest.mark.parametrize("has_font", [False, True])
def test_plots_have_no_missing_glyphs(font_directory, tmp_path, capsys, has_font):
    if has_font:
        write_font(font_directory / "squares.ttf", "肝脏器械研究基线")
    dataset_directory = write_dataset(tmp_path / "data", videos=3)
    (dataset_directory / "dataset.yaml").write_text(f"classes: {NAMES}", encoding="utf-8")
    settings = {key: value for key, value in TINY_SETTINGS.items() if key != "device"}
    study_file = tmp_path / "study.yaml"
    study_file.write_text("title: 研究\nvariants: {基线: {}}", encoding="utf-8")
    surgzoo.register("recipe", "unused", {})  # a registered plugin keeps the runs in this process
    ranking = surgzoo.study(study_file, dataset_directory, out=tmp_path / "out", settings=settings, devices="cpu")
    assert ranking["failures"] == []
    assert len([*tmp_path.glob("out/*.png"), *tmp_path.glob("out/runs/*/*/curves.png")]) == 3
    assert ("setting 1 = 基线" in capsys.readouterr().err) != has_font
