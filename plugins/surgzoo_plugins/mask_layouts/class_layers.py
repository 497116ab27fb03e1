"""Combines the binary masks of a frame, one per class, into one mask."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgzoo.classes import IGNORE_INDEX, decode_label
from surgzoo.data import Mask
from surgzoo.errors import DatasetError

_JPEG_NOISE = 16  # gray levels; an empty JPEG mask is not exactly black
_MIN_INTERIOR_FRACTION = 0.25  # a value with fewer interior pixels is anti-aliasing along a boundary


class LayerSummary(NamedTuple):
    """What the reader needs to know about a frame's masks. The dataset cache stores it as a list."""

    empty_values: list[int]  # the classes whose mask has no foreground
    foreground_count: int  # pixels
    overlap_count: int  # pixels that are ignored


@dataclass(frozen=True)
class ClassLayerPainter:
    """Paints the classes of `top_values` last, in that order. Pixels where other classes overlap are ignored."""

    path_by_value: Mapping[int, Path]
    top_values: tuple[int, ...]

    @property
    def sources(self) -> list[Path | str]:
        return [*self.path_by_value.values(), str((list(self.path_by_value), self.top_values))]

    def paint(self) -> np.ndarray:
        mask, _ = self._combine_layers()
        return mask

    def summarize_layers(self) -> LayerSummary:
        mask, empty_values = self._combine_layers()
        return LayerSummary(empty_values, int(np.count_nonzero(mask)), int(np.count_nonzero(mask == IGNORE_INDEX)))

    def _combine_layers(self) -> tuple[np.ndarray, list[int]]:
        """Return the mask, and the values of the empty layers."""
        values = [value for value in self.path_by_value if value not in self.top_values]
        values += [value for value in self.top_values if value in self.path_by_value]
        mask: np.ndarray = np.zeros(0, np.uint8)
        empty_values = []
        for value in values:
            path = self.path_by_value[value]
            is_foreground = _read_layer(path)
            if not mask.size:
                mask = np.zeros(is_foreground.shape, np.uint8)
            if is_foreground.shape != mask.shape:
                raise DatasetError(
                    f"{path}: expected the size of {self.path_by_value[values[0]]}, {mask.shape}, got "
                    f"{is_foreground.shape}. Export both with the same size."
                )
            if not is_foreground.any():
                empty_values.append(value)
            elif value in self.top_values:
                mask[is_foreground] = value
            else:
                mask[is_foreground] = np.where(mask[is_foreground] == 0, value, IGNORE_INDEX)
        return mask, empty_values


def _read_layer(path: Path) -> np.ndarray:
    """Return an HxW bool array of the foreground. Anti-aliased and JPEG masks are thresholded at half their range."""
    mask = Mask.open(path)
    layer = mask.to_grayscale()
    max_value = layer.max()
    if mask.is_lossy:
        return layer > max(max_value // 2, _JPEG_NOISE)
    if ((layer > 0) & (layer < max_value)).any():
        _check_is_antialiased(mask)
    return layer > max_value // 2


def _check_is_antialiased(mask: Mask) -> None:
    """Raise if more than one nonzero value of `mask` fills a region, rather than lining a boundary."""
    statistics = mask.compute_statistics()
    counts = zip(statistics.values, statistics.pixel_counts, statistics.interior_counts, strict=True)
    region_labels = [
        decode_label(code)
        for code, pixel_count, interior_count in counts
        if code and interior_count >= _MIN_INTERIOR_FRACTION * pixel_count
    ]
    if len(region_labels) > 1:
        raise DatasetError(
            f"{mask.path}: expected a binary mask of one class, got regions of {region_labels[0]} and "
            f"{region_labels[1]}. Save it with only two values, or select a directory of multiclass masks with "
            "`masks:` in dataset.yaml."
        )
