"""Label Studio's brush masks: RGBA pixels in the bit stream of thi.ng's rle-pack, or their alpha channel as a PNG.

The decoder of label-studio-sdk is not used: that package requires pandas and 20 others, and expands the stream to a
string of bits and the runs to all four channels.
"""

from pathlib import Path

import numpy as np

from surgzoo.imaging import open_image
from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.rle import Size

_CHANNEL_COUNT = 4  # the last is alpha
_SAMPLE_BITS = 8

# The header has the sample count, the bits per sample, and four alternatives for the bits of a packet's length.
# A packet has a repeat flag, the index of an alternative, its length, and either one sample to repeat or all of them.
# All lengths and numbers of bits are stored minus one.
_SAMPLE_COUNT_BITS = 32
_SAMPLE_WIDTH_BITS = 5
_LENGTH_WIDTH_BITS = 4
_LENGTH_INDEX_BITS = 2


class _BitReader:
    """Reads big-endian integers of any width."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def read_integer(self, bit_count: int) -> int:
        start = self._position >> 3
        self._position += bit_count
        stop = (self._position + 7) >> 3
        if stop > len(self._data):
            raise ValueError("the `rle` of a brush mask is truncated")
        return (int.from_bytes(self._data[start:stop]) >> (-self._position & 7)) & ((1 << bit_count) - 1)


def create_brush_mask(rle: bytes, size: Size) -> rasterization.Region:
    """Decode the `rle` of a result, in time and memory that are linear in its length."""
    if not isinstance(rle, bytes):
        raise TypeError(f"expected a list of integers from 0 to 255 in `rle`, got {rle!r:.80}")
    alphas, lengths = _decode_alpha_runs(rle, size)
    return _create_opaque_region(alphas, lengths, size)


def create_exported_mask(file: Path, size: Size) -> rasterization.Region:
    """Read a file of the export "Brush labels to PNG"."""
    with open_image(file) as image:
        alphas = np.asarray(image.convert("L"))
    if alphas.shape != size:
        raise ValueError(f"expected {file} to have the image size {list(size)}, got {list(alphas.shape)}")
    alphas = alphas.ravel()
    starts = np.flatnonzero(np.append(True, alphas[1:] != alphas[:-1]))
    return _create_opaque_region(alphas[starts], np.diff(starts, append=alphas.size), size)


def _decode_alpha_runs(rle: bytes, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length in pixels of each run of the alpha channel."""
    height, width = size
    read_integer = _BitReader(rle).read_integer
    sample_count = read_integer(_SAMPLE_COUNT_BITS)
    sample_bits = read_integer(_SAMPLE_WIDTH_BITS) + 1
    if (sample_count, sample_bits) != (height * width * _CHANNEL_COUNT, _SAMPLE_BITS):
        raise ValueError(
            f"expected a brush mask of {height}x{width}x{_CHANNEL_COUNT} samples of {_SAMPLE_BITS} bits, got "
            f"{sample_count:,} samples of {sample_bits} bits"
        )
    length_bits = [read_integer(_LENGTH_WIDTH_BITS) + 1 for _ in range(1 << _LENGTH_INDEX_BITS)]
    samples = bytearray()
    ends: list[int] = []
    end = 0
    while end < sample_count:
        is_repeated = read_integer(1)
        length = read_integer(length_bits[read_integer(_LENGTH_INDEX_BITS)]) + 1
        end += length
        if is_repeated:
            samples.append(read_integer(_SAMPLE_BITS))
            ends.append(end)
        else:
            samples += read_integer(_SAMPLE_BITS * length).to_bytes(length)
            ends += range(end - length + 1, end + 1)
    lengths = np.diff(np.minimum(ends, sample_count) // _CHANNEL_COUNT, prepend=0)
    has_alpha = lengths > 0
    return np.frombuffer(samples, np.uint8)[has_alpha], lengths[has_alpha]


def _create_opaque_region(alphas: np.ndarray, lengths: np.ndarray, size: Size) -> rasterization.Region:
    """Keep the pixels that a stroke covers by more than half. Imported masks have a maximum alpha below 255."""
    is_foreground = alphas > alphas.max() // 2
    starts = lengths.cumsum() - lengths
    boundaries = starts[np.diff(is_foreground, prepend=False)]
    return rasterization.create_row_major_mask(np.diff(boundaries, prepend=0, append=lengths.sum()), size)
