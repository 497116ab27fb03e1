"""Image decoding, which training, evaluation and prediction all use."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image, ImageOps, ImageSequence, TiffImagePlugin

from surgzoo.errors import SurgzooError
from surgzoo.imaging.unsupported_formats import describe_unsupported_file
from surgzoo.utils.files import PathLike
from surgzoo.utils.parallel import map_threaded
from surgzoo.utils.text import get_first_line

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

MAX_PIXELS = 8192 * 8192

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")

_TIFF_SUBFILE_TYPE = 254
_TIFF_BITS_PER_SAMPLE = 258

# CVC-ClinicDB's RGB frames are tagged as grayscale (PhotometricInterpretation 1), for which Pillow has no mode.
for _byte_order in (TiffImagePlugin.II, TiffImagePlugin.MM):
    TiffImagePlugin.OPEN_INFO.setdefault((_byte_order, 1, (1,), 1, (8, 8, 8), ()), ("RGB", "RGB"))

BitDepth = Literal[8, 10, 12, 14, 16]  # the significant bits of a 16-bit file; cameras often leave the high bits zero

ImageSource = PathLike | Image.Image | np.ndarray


@contextmanager
def _open_header(path: PathLike) -> Iterator[Any]:
    """Open the file without decoding it, and translate the errors raised inside the context to `SurgzooError`."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except SurgzooError:
        raise
    except Image.DecompressionBombError:
        raise _create_size_error(path) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise SurgzooError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        message = f"{path} is corrupt or not an image ({get_first_line(error)}). Replace or remove it."
        raise SurgzooError(describe_unsupported_file(Path(path)) or message) from None


def _create_size_error(path: PathLike) -> SurgzooError:
    return SurgzooError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Downscale it.")


@contextmanager
def open_image(path: PathLike) -> Iterator[Image.Image]:
    """Decode a single-page file and apply its EXIF orientation."""
    with _open_header(path) as image:
        page_count = _count_pages(image)
        if page_count > 1:
            raise SurgzooError(f"{path} has {page_count:,} pages, expected 1. Save each page as a separate file.")
        _load_page(image, path)
        ImageOps.exif_transpose(image, in_place=True)
        yield image


def _iterate_pages(path: PathLike) -> Iterator[Image.Image]:
    """Yield each decoded page. The file stays open, since reopening an animation would decode all earlier pages."""
    with _open_header(path) as image:
        for page_index in range(_count_pages(image)):
            image.seek(page_index)
            _load_page(image, path)
            yield image


def _load_page(image: Image.Image, path: PathLike) -> None:
    """Decode the current page. Pillow truncates 16-bit color to 8 bits, so `info["rgb16"]` gets the full samples."""
    if image.width * image.height > MAX_PIXELS:
        raise _create_size_error(path)
    has_16_bit_color = _has_16_bit_color(image)
    image.load()
    image.info["rgb16"] = _decode_16_bit_color(path, image.tell()) if has_16_bit_color else None


def count_pages(path: PathLike) -> int:
    """Return the number of pages in a TIFF stack, or of frames in an animation."""
    with _open_header(path) as image:
        return _count_pages(image)


def _count_pages(image: Any) -> int:
    if image.format == "MPO" or not getattr(image, "is_animated", False):  # a JPEG's further images are previews
        return 1
    if image.format != "TIFF":
        return image.n_frames
    is_thumbnail = [image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1 for _ in ImageSequence.Iterator(image)]
    image.seek(0)
    return 1 if all(is_thumbnail[1:]) else len(is_thumbnail)


def _has_16_bit_color(image: Any) -> bool:
    """Inspect the header. Call this before `image.load()`, which discards the decoder's arguments."""
    if image.mode not in ("RGB", "RGBA") or not getattr(image, "tile", None):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(_TIFF_BITS_PER_SAMPLE, ())
    decoder_arguments = image.tile[0].args
    return decoder_arguments == ("RGB", 65535) if image.format == "PPM" else ";16B" in str(decoder_arguments)


def _decode_16_bit_color(path: PathLike, page_index: int) -> np.ndarray:
    import cv2

    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB
    content = np.memmap(path, np.uint8, "r")
    is_decoded, pages = cv2.imdecodemulti(content, flags, range=(page_index, page_index + 1))
    if not is_decoded:
        raise ValueError("its 16-bit samples cannot be decoded")
    return pages[0]


def read_image_size(path: PathLike) -> tuple[int, int]:
    """Return the height and width after the EXIF orientation."""
    with open_image(path) as image:
        return image.height, image.width


def get_16_bit_samples(image: Image.Image) -> np.ndarray | None:
    """Return the HxW or HxWx3 uint16 samples, or None for an 8-bit image."""
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    return image.info.get("rgb16")


def find_bit_depth(max_sample: int) -> BitDepth:
    """Return the smallest bit depth that can represent `max_sample`."""
    return next(depth for depth in get_args(BitDepth) if max_sample < 1 << depth)


def infer_bit_depth(paths: Iterable[PathLike]) -> BitDepth | None:
    """Return one bit depth for all readable 16-bit files among `paths`, or None if there are none."""

    def find_max_sample(path: PathLike) -> int:
        max_sample = -1
        with suppress(SurgzooError), _open_header(path) as header:
            if header.mode.startswith("I") or _has_16_bit_color(header):
                for page in _iterate_pages(path):
                    if (samples := get_16_bit_samples(page)) is not None:
                        max_sample = max(max_sample, int(samples.max()))
        return max_sample

    max_sample = max(map_threaded(find_max_sample, paths), default=-1)
    return None if max_sample < 0 else find_bit_depth(max_sample)


def convert_to_rgb(image: Image.Image, bit_depth: BitDepth | None = None) -> Image.Image:
    """Convert to 8-bit RGB. Without `bit_depth`, a 16-bit image uses the smallest depth that fits its samples."""
    name = getattr(image, "filename", "") or "The frame"
    if image.mode == "F":
        raise SurgzooError(f"{name} has floating-point pixels. Save it as 8-bit.")
    if (samples := get_16_bit_samples(image)) is not None:
        max_sample = int(samples.max())
        bit_depth = bit_depth or find_bit_depth(max_sample)
        if max_sample >> bit_depth:
            raise SurgzooError(
                f"{name} has samples up to {max_sample:,}, which exceeds bit_depth={bit_depth}. Save it as 8-bit."
            )
        image = Image.fromarray((samples >> (bit_depth - 8)).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def open_frame(path: PathLike, bit_depth: BitDepth | None = None) -> Image.Image:
    """Decode a file to an upright 8-bit RGB image."""
    with open_image(path) as image:
        return convert_to_rgb(image, bit_depth)


def read_pages(path: PathLike, bit_depth: BitDepth | None = None) -> Iterator[np.ndarray]:
    """Yield each page of a TIFF stack or an animation, in the format of `read_frame`."""
    for index, page in enumerate(_iterate_pages(path)):
        try:
            frame = read_frame(page, bit_depth)
        except SurgzooError as error:
            raise SurgzooError(f"{path}, page {index}: {error}") from error
        yield frame


def read_frame(source: ImageSource, bit_depth: BitDepth | None = None) -> np.ndarray:
    """Convert a path, PIL image or array to an upright HxWx3 uint8 RGB array. `bit_depth` applies to 16-bit sources."""
    if isinstance(source, Image.Image):
        path = getattr(source, "filename", None)
        if path and _has_16_bit_color(source):
            _load_page(source, path)
        return np.array(convert_to_rgb(ImageOps.exif_transpose(source), bit_depth))
    if isinstance(source, str | os.PathLike):
        return np.array(open_frame(source, bit_depth))
    if not isinstance(source, np.ndarray):
        raise SurgzooError(f"A frame must be a path, a PIL image or a NumPy array, got {type(source).__name__}.")
    if source.dtype != np.uint8 or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)) or not source.size:
        raise SurgzooError(f"A frame must be an HxWx3 uint8 RGB array, got {source.dtype} of shape {source.shape}.")
    return source if source.shape[2:] == (3,) else np.array(convert_to_rgb(Image.fromarray(source)))


def encode_array(array: np.ndarray) -> bytes:
    """Return the content of a .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def encode_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and length of each run of equal pixels. Counting runs is several times faster than pixels."""
    pixels = mask.ravel()
    is_run_start = np.concatenate([[True], pixels[1:] != pixels[:-1]])
    run_starts = np.flatnonzero(is_run_start)
    return pixels[run_starts], np.diff(run_starts, append=pixels.size)
