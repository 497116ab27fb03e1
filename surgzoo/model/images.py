"""Converts one image of `predict` or `predict_proba` to a frame, and validates arrays and tensors."""

import os

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from surgzoo.errors import SurgzooError
from surgzoo.imaging.io import BitDepth, ImageSource, read_frame

ImageLike = ImageSource | Tensor

_CHANNEL_COUNTS = (1, 3, 4)  # gray, RGB and RGBA
_RANGE_TOLERANCE = 0.5 / 255  # interpolation can overshoot [0, 1] by a rounding error


def convert_to_frame(image: object, parameter: str, bit_depth: BitDepth | None) -> np.ndarray:
    """Return `image` as an HxWx3 uint8 RGB array. Error messages call it `parameter`."""
    if isinstance(image, np.ndarray | Tensor):
        pixels = _arrange_channels_last(image, parameter)
        return read_frame(_convert_to_uint8(pixels, parameter))
    if isinstance(image, str | os.PathLike | Image.Image):
        return read_frame(image, bit_depth)
    raise SurgzooError(
        f"{parameter}: expected a path, a PIL image, an array or a tensor, got {type(image).__name__}. "
        "Pass several images as one list or iterator."
    )


def _arrange_channels_last(image: np.ndarray | Tensor, parameter: str) -> np.ndarray | Tensor:
    """Return an HxW, HxWx3 or HxWx4 view of `image`."""
    shape = tuple(image.shape)
    if 0 not in shape and len(shape) == 2:
        return image
    if 0 not in shape and len(shape) == 3:
        if shape[2] in _CHANNEL_COUNTS:
            return image[..., 0] if shape[2] == 1 else image
        # Only tensors are channels-first by convention. Such an array is as likely a stack of gray frames.
        if isinstance(image, Tensor) and shape[0] in _CHANNEL_COUNTS:
            return image.permute(1, 2, 0).squeeze(2)
    layouts = "HxWx3 or 3xHxW" if isinstance(image, Tensor) else "HxWx3"
    raise SurgzooError(f"{parameter}: expected an RGB image of shape {layouts}, got shape {shape}.")


def _convert_to_uint8(pixels: np.ndarray | Tensor, parameter: str) -> np.ndarray:
    if isinstance(pixels, Tensor):
        pixels = pixels.float() if pixels.dtype == torch.bfloat16 else pixels  # NumPy has no bfloat16
        pixels = pixels.numpy(force=True)
    if pixels.dtype == np.uint8:
        return pixels
    expected = f"{parameter}: expected uint8 values, or floats from 0 to 1"
    if pixels.dtype.kind != "f":
        raise SurgzooError(f"{expected}, got {pixels.dtype}.")
    minimum, maximum = pixels.min(), pixels.max()
    if not (minimum > -_RANGE_TOLERANCE and maximum < 1 + _RANGE_TOLERANCE):  # also catches NaN
        hint = " Pass the image without normalization, or call `model(x)` on a normalized batch." if minimum < 0 else ""
        raise SurgzooError(f"{expected}, got {pixels.dtype} from {minimum:.3g} to {maximum:.3g}.{hint}")
    scaled = np.multiply(pixels, 255, dtype=np.float32)
    return scaled.round(out=scaled).astype(np.uint8)
