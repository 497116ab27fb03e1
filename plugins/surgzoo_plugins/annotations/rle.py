"""Run-length encoding (RLE) of binary masks. Runs alternate between background and foreground, background first."""

from typing import Any

import numpy as np

Size = tuple[int, int]  # height, width
Box = tuple[slice, slice]  # rows, columns

# COCO's compressed string encodes each count as 6-bit digits, least significant first: a continuation bit and 5 bits
# of data. The highest data bit of the last digit is the sign.
_DIGIT_OFFSET = ord("0")
_DIGIT_BITS = 6
_DATA_BITS = 5
_CONTINUATION_BIT = 1 << _DATA_BITS
_DATA_MASK = _CONTINUATION_BIT - 1
_MAX_DIGITS_PER_COUNT = 7


def parse_runs(counts: Any) -> np.ndarray:
    """Return the run lengths in `counts`, which is a sequence of numbers or COCO's compressed string."""
    return _decompress_runs(counts) if isinstance(counts, str) else np.asarray(counts, np.int64)


def check_runs(lengths: np.ndarray, size: Size) -> None:
    """Raise `ValueError` unless the runs cover a mask of `size` exactly."""
    height, width = size
    if not lengths.size or lengths.min() < 0 or lengths.sum(dtype=float) != height * width:
        raise ValueError(f"expected non-negative RLE counts that sum to the mask size, {height}x{width}")


def find_foreground_box(lengths: np.ndarray, width: int) -> Box:
    """Return the bounding box of the foreground of a row-major mask."""
    ends = lengths.cumsum()
    is_foreground = (np.arange(len(lengths)) % 2 == 1) & (lengths > 0)
    if not is_foreground.any():
        return slice(0, 0), slice(0, 0)
    first_rows, first_columns = np.divmod((ends - lengths)[is_foreground], width)
    last_rows, last_columns = np.divmod(ends[is_foreground] - 1, width)
    rows = slice(int(first_rows[0]), int(last_rows[-1]) + 1)
    if (first_rows != last_rows).any():  # a run wraps around the right edge
        return rows, slice(0, width)
    return rows, slice(int(first_columns.min()), int(last_columns.max()) + 1)


def decode_runs(lengths: np.ndarray, width: int, box: Box) -> np.ndarray:
    """Decode only `box` of a row-major mask that is `width` pixels wide."""
    rows, columns = box
    box_height = rows.stop - rows.start
    box_width = columns.stop - columns.start
    end_rows, end_columns = np.divmod(lengths.cumsum(), width)
    # The number of pixels of `box` that precede the end of each run.
    box_ends = (end_rows - rows.start) * box_width + (end_columns - columns.start).clip(0, box_width)
    box_lengths = np.diff(box_ends.clip(0, box_height * box_width), prepend=0)
    is_foreground = np.arange(len(lengths)) % 2 == 1
    return np.repeat(is_foreground, box_lengths).reshape(box_height, box_width)


def _decompress_runs(text: str) -> np.ndarray:
    """Decode COCO's compressed string. pycocotools is not used, because it overreads its buffers on a corrupt one."""
    digits = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - _DIGIT_OFFSET
    last_indices = np.flatnonzero((digits & _CONTINUATION_BIT) == 0)
    digit_counts = np.diff(last_indices, prepend=-1)
    is_truncated = digit_counts.sum() != len(digits)
    if (digits >> _DIGIT_BITS).any() or is_truncated or digit_counts.max() > _MAX_DIGITS_PER_COUNT:
        raise ValueError("a compressed RLE string is corrupt")
    first_indices = last_indices + 1 - digit_counts
    shifts = _DATA_BITS * (np.arange(len(digits)) - np.repeat(first_indices, digit_counts))
    lengths = np.add.reduceat((digits & _DATA_MASK) << shifts, first_indices)
    sign_bits = (digits[last_indices] >> (_DATA_BITS - 1)) & 1
    lengths -= sign_bits << (_DATA_BITS * digit_counts)
    for start in (1, 2):  # from index 3 on, each count is the difference from the count two before it
        lengths[start::2] = lengths[start::2].cumsum()
    return lengths
