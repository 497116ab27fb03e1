"""Utilities shared by the readers of public datasets."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Mask, Tree
from surgzoo.errors import DatasetError


def parse_last_number(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])


def get_split(video_number: int, val_videos: Collection[int], test_videos: Collection[int]) -> str:
    if video_number in val_videos:
        return "val"
    return "test" if video_number in test_videos else "train"


def get_fold(video_number: int, folds: Sequence[Collection[int]]) -> int | None:
    """Return the index of the fold that validates on the video, or None if no fold contains it."""
    return next((index for index, videos in enumerate(folds) if video_number in videos), None)


def find_child_directories(tree: Tree, parent_pattern: str, name: str) -> list[Path]:
    """Return the subdirectory `name` (lowercase) of each directory that matches `parent_pattern` and has one."""
    children = (tree.find_child(parent, name) for parent in tree.find(parent_pattern))
    return [child for child in children if child]


def create_layout_error(root: Path, dataset_name: str, expected_layout: str) -> DatasetError:
    """Return the error for a `format` in dataset.yaml that does not match the files."""
    return DatasetError(
        f"{root} does not have the layout of {dataset_name}: expected {expected_layout}. Correct the path, or `format` "
        "in dataset.yaml."
    )


@dataclass(frozen=True)
class LayerPainter:
    """Combines one mask file per object. Pixels where two classes overlap are ignored."""

    value_by_path: Mapping[Path, int | None]  # the mask value of each file's nonzero pixels; None keeps their values

    @property
    def first_path(self) -> Path:
        return next(iter(self.value_by_path))

    @property
    def sources(self) -> list[Path | str]:
        return [*self.value_by_path, str(list(self.value_by_path.values()))]

    def paint(self) -> np.ndarray:
        layers = {path: Mask.open(path).to_grayscale() for path in self.value_by_path}
        mask = np.zeros_like(layers[self.first_path])
        for path, layer in layers.items():
            if layer.shape != mask.shape:
                raise DatasetError(
                    f"{path}: expected the size of {self.first_path}, {mask.shape}, got {layer.shape}. Download both "
                    "files again."
                )
            value = self.value_by_path[path]
            is_foreground = layer > 0
            old_values = mask[is_foreground]
            new_values = layer[is_foreground] if value is None else value
            is_consistent = (old_values == 0) | (old_values == new_values)
            mask[is_foreground] = np.where(is_consistent, new_values, IGNORE_INDEX)
        return mask
