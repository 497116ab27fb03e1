"""Converts a decoded frame to the RGB image that a player displays."""

import struct
from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import Colorspace, VideoReformatter

MIN_HD_HEIGHT = 720

_UNSPECIFIED_COLORSPACE = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED


@dataclass(frozen=True)
class Orientation:
    """One of the eight axis-aligned display matrices: an optional transpose, then a step of ±1 along each axis."""

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        """Read the display matrix. A rotation is rounded to the nearest multiple of 90 degrees."""
        # `frame.side_data` would create a reference cycle, which keeps each frame until the next garbage collection.
        matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
        if matrix is None:
            return cls()
        # The matrix maps (x, y) to (a * x + c * y, b * x + d * y); see libavutil/display.h.
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        transposed = abs(b) + abs(c) > abs(a) + abs(d)
        row_scale, column_scale = (b, c) if transposed else (d, a)
        return cls(transposed, row_step=-1 if row_scale < 0 else 1, column_step=-1 if column_scale < 0 else 1)

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        if self.transposed:
            image = image.swapaxes(0, 1)
        return np.ascontiguousarray(image[:: self.row_step, :: self.column_step])


def convert_to_rgb(frame: av.VideoFrame, orientation: Orientation, reformatter: VideoReformatter) -> np.ndarray:
    """Return HxWx3 uint8 RGB. Without a color matrix tag, HD is BT.709 and smaller frames are BT.601."""
    is_untagged_hd = frame.colorspace == _UNSPECIFIED_COLORSPACE and frame.height >= MIN_HD_HEIGHT
    rgb = reformatter.reformat(frame, format="rgb24", src_colorspace=Colorspace.ITU709 if is_untagged_hd else None)
    return orientation.transform_image(rgb.to_ndarray())
