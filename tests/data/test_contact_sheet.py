"""The contact sheet of `check_data`."""

import numpy as np
import pytest
from PIL import Image

from support.builders import CLASS_COLORS, save_image, write_dataset
from surgzoo import check_data


def draw_sheet(data, directory):
    """Return the report and the sheet's pixels."""
    report = check_data(data, sheet=directory / "sheet.png")
    return report, np.asarray(Image.open(report["sheet"]))


def test_overlay_area_matches_the_ground_truth(frames, tmp_path):
    report, sheet = draw_sheet(frames, tmp_path)
    classes = report["classes"]
    overlay_color = 0.6 * CLASS_COLORS[1] + 0.4 * np.array(classes[1]["color"])
    overlay_fraction = (np.abs(sheet - overlay_color).max(axis=2) < 15).mean()
    expected = classes[1]["pixels"] / sum(entry["pixels"] for entry in classes)
    assert overlay_fraction == pytest.approx(expected, abs=0.04)


def test_legend_shows_every_class_and_occludes_no_frame(tmp_path):
    root = write_dataset(tmp_path / "data")
    for path in (root / "images").iterdir():
        save_image(np.full((48, 64, 3), 100, np.uint8), path)
    report, sheet = draw_sheet(root, tmp_path)
    tiles = sheet[-360:]  # one row of four 360x480 tiles
    header = sheet[:-360]
    assert tiles.max(axis=2).min() >= 100  # the legend's background is black
    for entry in report["classes"][1:]:
        assert (header == entry["color"]).all(axis=2).sum() >= 200
