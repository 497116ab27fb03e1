"""Sliding-window inference."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Annotated, NamedTuple

import numpy as np

from surgzoo.model.segmenter import Segmenter, segment_frames
from surgzoo.schema import Range

TileSide = Annotated[int, Range(32, 8192)]
TileSize = tuple[TileSide, TileSide]

_MIN_TILE_OVERLAP = 0.25


class _TileSpan(NamedTuple):
    """The extent of a tile along one axis."""

    source: slice  # in the frame
    valid: slice  # in the tile: from the middle of the overlap. The next tile overwrites the end.


def segment_tiled(
    segmenter: Segmenter, frame: np.ndarray, tile_size: Sequence[int], *, probabilities: bool = False
) -> np.ndarray:
    """Return the mask or the probabilities of `frame`. Each pixel's come from the tile with the nearest center."""
    height, width = frame.shape[:2]
    tile_height, tile_width = tile_size
    tiles = product(_compute_tile_spans(height, tile_height), _compute_tile_spans(width, tile_width))

    def crop_tile(tile: tuple[_TileSpan, _TileSpan]) -> tuple[np.ndarray, Sequence[int]]:
        rows, columns = tile
        pixels = frame[rows.source, columns.source]
        return pixels, pixels.shape[:2]

    output: np.ndarray
    if probabilities:
        output = np.empty((len(segmenter.class_table), height, width), np.float32)
    else:
        output = np.empty((height, width), np.uint8)
    for (rows, columns), tile_output in segment_frames(segmenter, tiles, crop_tile, probabilities=probabilities):
        destination = output[..., rows.source, columns.source]
        destination[..., rows.valid, columns.valid] = tile_output[..., rows.valid, columns.valid]
    return output


def _compute_tile_spans(frame_length: int, tile_length: int) -> list[_TileSpan]:
    last_start = max(0, frame_length - tile_length)
    max_stride = (1 - _MIN_TILE_OVERLAP) * tile_length
    tile_count = 1 + math.ceil(last_start / max_stride)
    starts = np.linspace(0, last_start, tile_count).astype(int).tolist()
    overlaps = [0, *(previous_start + tile_length - start for previous_start, start in pairwise(starts))]
    return [
        _TileSpan(source=slice(start, start + tile_length), valid=slice(overlap // 2, None))
        for start, overlap in zip(starts, overlaps, strict=True)
    ]
