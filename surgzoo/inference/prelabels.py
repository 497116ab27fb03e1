"""The output directory of `predict(format=...)`: the frames, and their predictions in an annotation format."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from surgzoo.classes import ClassTable
from surgzoo.data.directory_reader import MASK_DIRECTORY_NAMES
from surgzoo.errors import MultipleErrors, SurgzooError
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.inference.inputs import ImageInput
from surgzoo.inference.writer_protocol import IMAGE_DIRECTORY_NAME, PredictedFrame, create_annotation_writer
from surgzoo.utils.overwrite import OutputDirectory, compute_input_id
from surgzoo.utils.parallel import map_threaded

_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}

# XML cannot represent these. A surrogate stands for a byte of a file name that is not UTF-8.
_INVALID_CHARACTER = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class PrelabelWriter:
    """Writes `images` and their annotations below `path`, under the overwrite rule.

    The files form one dataset, so they share one input id: that of `format_name` and `sources`, the arguments that
    `images` were found in.
    """

    def __init__(
        self,
        path: Path,
        format_name: str,
        class_table: ClassTable,
        sources: Sequence[object],
        images: Sequence[ImageInput],
    ) -> None:
        _check_names([*class_table.names, *(image.name for image in images)])
        self._directory = OutputDirectory(path, "`out=`")
        self._input_id = compute_input_id(f"predict {format_name}", sources)
        self._annotation_writer = create_annotation_writer(format_name, class_table, path)
        self._images = images
        is_portable = map_threaded(_is_portable, images)
        self._copied_images = {image for image, is_copied in zip(images, is_portable, strict=True) if is_copied}
        self._record_by_name: dict[str, Any] = {}

    def check_overwrite(self) -> None:
        root = self._directory.path
        _check_has_no_masks(root)
        names = [self._get_frame_name(image, index) for image in self._images for index in range(image.page_count)]
        paths = [root / IMAGE_DIRECTORY_NAME / name for name in names]
        paths += [root / name for name in self._annotation_writer.list_files(names)]
        self._directory.check_overwrite(dict.fromkeys(paths, self._input_id), [image.path for image in self._images])

    def write_page(
        self, image: ImageInput, page_index: int, frame: np.ndarray, mask: np.ndarray, probabilities: np.ndarray | None
    ) -> Path:
        """Write the frame, encode its mask for `write_annotations`, and return the frame's path."""
        name = self._get_frame_name(image, page_index)
        path = self._directory.path / IMAGE_DIRECTORY_NAME / name
        content = image.path.read_bytes() if image in self._copied_images else _encode_png(frame)
        self._directory.write_files({path: content}, self._input_id, durable=False)
        self._record_by_name[name] = self._annotation_writer.encode_frame(PredictedFrame(name, mask))
        return path

    def write_annotations(self) -> None:
        if not self._record_by_name:  # every input failed
            return
        records = [self._record_by_name[name] for name in sorted(self._record_by_name)]
        files = self._annotation_writer.build_files(records)
        contents = {self._directory.path / name: content for name, content in files.items()}
        self._directory.write_files(contents, self._input_id, durable=False)

    def _get_frame_name(self, image: ImageInput, page_index: int) -> str:
        suffix = image.path.suffix if image in self._copied_images else ".png"
        return image.get_page_name(page_index) + suffix


def _check_names(names: Iterable[str]) -> None:
    invalid_names = [ascii(name) for name in names if _INVALID_CHARACTER.search(name)]
    if invalid_names:
        headline = "`format=` expects class and file names in UTF-8, without control characters. Rename these:"
        raise MultipleErrors(headline, invalid_names)


def _check_has_no_masks(root: Path) -> None:
    for directory in root.glob("*/"):
        is_mask_directory = directory.name.lower() in MASK_DIRECTORY_NAMES
        if is_mask_directory and any(path.suffix.lower() in IMAGE_SUFFIXES for path in directory.rglob("*")):
            raise SurgzooError(
                f"{directory} contains masks, which the dataset reader would prefer to the corrected annotations. "
                "Choose another `out=`."
            )


def _is_portable(image: ImageInput) -> bool:
    """Return whether every tool shows the file as the model sees it: an upright, opaque, 8-bit PNG or JPEG."""
    try:
        with Image.open(image.path, formats=["PNG", "JPEG"]) as header:
            exif = Image.Image.getexif(header)  # the override for PNG decodes the pixels
            return (
                image.page_count == 1
                and header.format == _FORMAT_BY_SUFFIX.get(image.path.suffix.lower())
                and header.mode in ("RGB", "L")
                and not header.has_transparency_data
                and not any(";16" in str(tile.args) for tile in header.tile)
                and exif.get(ExifTags.Base.Orientation, 1) == 1
            )
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):  # decoding reports the cause
        return False


def _encode_png(frame: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
