import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support.annotation_files import create_mask
from support.label_studio_files import SOFT_EDGE_RLE
from surgzoo_plugins.annotations.label_studio_brush import create_brush_mask


def decode_mask(rle, size):
    region = create_brush_mask(bytes(rle), size)
    mask = np.zeros(size, bool)
    mask[region.box] = region.rasterize()
    return mask


def test_brush_mask_equals_the_input_of_the_sdk_encoder():
    """The vectors are from `mask2rle` and `encode_rle` of label-studio-sdk 2.1.6."""
    assert np.array_equal(decode_mask(SOFT_EDGE_RLE, (48, 64)), create_mask((1, 20, 10, 30, 13), (1, 30, 10, 31, 11)))
    long_runs = decode_mask(bytes.fromhex("0003a980391bffffff00ffffe01efc7c03f52f8080"), (200, 300))
    assert np.array_equal(np.flatnonzero(long_runs), np.arange(150 * 300, 200 * 300))
    colored = bytes.fromhex("00000018391bfc80007f800003246000048010003c800000800400180c80")
    assert decode_mask(colored, (2, 3)).tolist() == [[False, True, False], [False, False, True]]


@given(arrays(bool, (3, 5)), st.integers(1, 16))
def test_brush_mask_decodes_literal_packets_of_any_length(mask, packet_length):
    """Only the browser's encoder writes packets of several different samples."""
    samples = np.dstack([np.full((3, 5, 3), 200), mask * 255]).ravel()
    bits = f"{len(samples):032b}00111" + "0010001101111111"
    for start in range(0, len(samples), packet_length):
        packet = samples[start : start + packet_length]
        bits += f"001{len(packet) - 1:04b}" + "".join(f"{sample:08b}" for sample in packet)
    assert np.array_equal(decode_mask(np.packbits(list(map(int, bits))), (3, 5)), mask)


def test_brush_mask_rejects_truncated_stream_and_wrong_size():
    with pytest.raises(ValueError, match="truncated"):
        create_brush_mask(bytes(SOFT_EDGE_RLE[:-5]), (48, 64))
    with pytest.raises(ValueError, match=r"48x64x4 samples.*got 4,294,967,295"):
        create_brush_mask(b"\xff" * 4 + bytes(SOFT_EDGE_RLE[4:]), (48, 64))
