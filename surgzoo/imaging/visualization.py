"""Masks as palette images, overlays and side-by-side comparisons."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from PIL import Image

from surgzoo.classes import IGNORE_INDEX, ClassTable
from surgzoo.imaging.io import encode_runs
from surgzoo.imaging.legend import render_legend

OPACITY = 0.4
IGNORED_COLOR = (128, 128, 128)

_OUTLINE_KERNEL = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], np.uint8)


def create_palette_image(mask: np.ndarray, class_table: ClassTable) -> Image.Image:
    """Return an image whose values are the class ids and whose palette has the class colors."""
    image = Image.fromarray(mask)
    image.putpalette(_create_palette(class_table).tobytes())
    return image


def draw_overlay(
    frame: np.ndarray, mask: np.ndarray, class_table: ClassTable, legend: np.ndarray | None = None
) -> np.ndarray:
    """Return a copy of `frame` with each class but the background tinted and outlined, and `legend` appended below."""
    overlay = frame.copy() if legend is None else np.concatenate([frame, legend])
    foreground = (mask != class_table.background).view(np.uint8)
    left, top, width, height = cv2.boundingRect(foreground)
    if width:
        # Blending only the bounding box is faster. The outlines need one more pixel on each side.
        bottom = min(top + height + 1, len(frame))
        box = np.s_[max(0, top - 1) : bottom, max(0, left - 1) : left + width + 1]
        colors = cv2.applyColorMap(mask[box], _create_palette(class_table)[:, None])
        tinted = cv2.addWeighted(frame[box], 1 - OPACITY, colors, OPACITY, 0)
        outlines = cv2.morphologyEx(mask[box], cv2.MORPH_GRADIENT, _OUTLINE_KERNEL)
        cv2.copyTo(colors, outlines, tinted)
        cv2.copyTo(tinted, foreground[box], overlay[box])
    return overlay


def draw_comparison(
    frame: np.ndarray, masks: Sequence[np.ndarray], class_table: ClassTable, tile_size: tuple[int, int]
) -> Image.Image:
    """Return a row of tiles of `tile_size` (width, height) above one legend: the frame, then each mask's overlay."""
    thumbnail = np.array(Image.fromarray(frame).resize(tile_size))
    overlays = [draw_overlay(thumbnail, resize_mask(mask, tile_size), class_table) for mask in masks]
    row = np.hstack([thumbnail, *overlays])
    legend = render_legend(class_table, row.shape[:2], find_class_ids(masks, class_table))
    return Image.fromarray(np.concatenate([row, legend]))


def compute_tile_size(shape: Sequence[int], width: int) -> tuple[int, int]:
    """Return a thumbnail's (width, height) for a frame of `shape` (height, width), at most twice as tall as wide."""
    height = round(width * shape[0] / shape[1])
    return width, min(2 * width, max(1, height))


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize class ids to `size` (width, height)."""
    return np.array(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


def count_class_pixels(mask: np.ndarray, class_table: ClassTable) -> list[int]:
    values, run_lengths = encode_runs(mask)
    return np.bincount(values, run_lengths, minlength=256)[: len(class_table)].astype(int).tolist()


def find_class_ids(masks: Iterable[np.ndarray], class_table: ClassTable) -> list[int]:
    """Return the sorted ids of the classes that occur in any of `masks`."""
    pixel_counts = np.sum([count_class_pixels(mask, class_table) for mask in masks], axis=0)
    return np.flatnonzero(pixel_counts).tolist()


def _create_palette(class_table: ClassTable) -> np.ndarray:
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(class_table)] = class_table.colors
    palette[IGNORE_INDEX] = IGNORED_COLOR
    return palette
