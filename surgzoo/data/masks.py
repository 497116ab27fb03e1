"""Decodes mask files of every encoding into label codes (see `surgzoo.classes`), and codes into class ids."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from surgzoo.classes import UINT16_CODE_OFFSET, encode_label
from surgzoo.errors import DatasetError
from surgzoo.imaging.io import encode_runs, get_16_bit_samples, open_image

LOSSY_FORMATS = ("JPEG", "MPO")
PREDICTION_MARKER = "surgzoo prediction"  # stored in the comment of a predicted mask

MAX_LABEL_COUNT = 100_000
MAX_TRACKED_LABEL_COUNT = 300  # exceeds MAX_CLASSES; a JPEG mask has thousands, too many to store for every frame
MAX_BOUNDARY_LENGTH = 10_000_000  # pairs of unequal neighbors; memory grows with it, here and in evaluation

_DISTANCE_BATCH_SIZE = 4096  # rows of the distance matrix

# JPEG adds noise inside a region, and wide ringing around it.
_LOSSY_NEIGHBOR_OFFSET = 4  # pixels
_LOSSY_TOLERANCE = 16  # gray levels

Codes = Sequence[int] | np.ndarray


def compute_color_distances(codes: Codes, other_codes: Codes) -> np.ndarray:
    """Return the NxM root mean square differences over the three channels."""
    # SciPy's `cdist` gives the same values, but importing it adds 0.4 s to a check of color masks.
    first = _split_channels(codes).astype(float)
    second = _split_channels(other_codes).astype(float)
    squared_distances = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.sqrt(squared_distances / 3)


def find_nearest_colors(codes: Codes, candidate_codes: Codes) -> np.ndarray:
    """Return the index of the nearest candidate for each of `codes`."""
    batches = (codes[start : start + _DISTANCE_BATCH_SIZE] for start in range(0, len(codes), _DISTANCE_BATCH_SIZE))
    return np.concatenate([compute_color_distances(batch, candidate_codes).argmin(axis=1) for batch in batches])


def _split_channels(codes: Codes) -> np.ndarray:
    """Return Nx3 RGB values. A gray value is repeated three times."""
    column = np.asarray(codes, np.int64)[:, None]
    rgb = (column >> np.array([16, 8, 0])) & 255
    return np.where(column >= UINT16_CODE_OFFSET, column - UINT16_CODE_OFFSET, rgb)


def sign_prediction(class_ids: bytes) -> str:
    """Return the comment for a predicted mask. Its checksum turns an edited prediction into ground truth."""
    return f"{PREDICTION_MARKER} {zlib.crc32(class_ids):08x}"


@dataclass(frozen=True)
class MaskDecoding:
    """How a dataset converts label codes to class ids."""

    id_by_code: Mapping[int, int]  # the class id of every code in the dataset's `MaskStatistics`
    palette_by_color: bool = False  # otherwise the palette index is the label
    unknown_ids: tuple[int, ...] = ()  # the classes that the dataset does not label
    background_codes: tuple[int, ...] = ()  # the codes whose pixels may have one of `unknown_ids`


@dataclass(frozen=True, slots=True)
class MaskStatistics:
    """The labels of one mask. Each list has an item for each distinct label."""

    path: Path
    is_lossy: bool
    values: list[int]  # codes; in a palette mask, those of the indices
    colors: list[int] | None  # codes of the palette colors; None without a palette
    pixel_counts: list[int]  # pixel counts
    interior_counts: list[int]  # counts of the pixels that are not on a boundary

    def get_codes(self, palette_by_color: bool) -> list[int]:
        return self.colors if palette_by_color and self.colors is not None else self.values


class Mask:
    """A decoded label mask.

    It is run-length encoded, since a mask has about a hundred times fewer runs than pixels to sort and look up.

    Args:
        path: File that error messages name.
        raw: HxW integer array of gray values, palette indices or packed colors.
        is_packed: Whether `raw` contains colors as 0xRRGGBB.
        palette: The 256 palette colors as 0xRRGGBB, if `raw` contains palette indices.
        is_lossy: Whether the file has lossy compression.

    Attributes:
        shape: Height and width.
        is_prediction: Whether the file is an unedited output of `predict`.

    Raises:
        DatasetError: `raw` has more than 100,000 distinct labels or 10,000,000 boundary pixels.
    """

    def __init__(
        self,
        path: Path,
        raw: np.ndarray,
        is_packed: bool = False,
        palette: np.ndarray | None = None,
        is_lossy: bool = False,
    ) -> None:
        self.path = path
        self.shape = raw.shape
        self.is_lossy = is_lossy
        self.is_prediction = False
        self._raw = raw
        self._is_packed = is_packed
        self._palette = palette
        if 2 * raw.size > MAX_BOUNDARY_LENGTH and _measure_boundary(raw) > MAX_BOUNDARY_LENGTH:
            raise DatasetError(
                f"{path} is over the limit of {MAX_BOUNDARY_LENGTH:,} boundary pixels. Check that it is a label mask."
            )

        run_values, self._run_lengths = encode_runs(raw)
        self._labels, self._label_index_by_run = np.unique(run_values, return_inverse=True)
        label_count = len(self._labels)
        if label_count > MAX_LABEL_COUNT:
            raise DatasetError(f"{path} has {label_count:,} colors, like a photograph. Check that it is a label mask.")

        # The statistics track only the most frequent labels. Any other label counts as the nearest tracked one.
        self._tracked_label_indices = np.arange(label_count)
        self._tracked_index_by_label = self._tracked_label_indices
        if label_count > MAX_TRACKED_LABEL_COUNT:
            pixel_counts = np.bincount(self._label_index_by_run, self._run_lengths)
            most_frequent = np.argsort(-pixel_counts, kind="stable")[:MAX_TRACKED_LABEL_COUNT]
            self._tracked_label_indices = np.sort(most_frequent)
            codes = self._get_codes()
            self._tracked_index_by_label = find_nearest_colors(codes, codes[self._tracked_label_indices])

    @classmethod
    def open(cls, path: Path, crop: tuple[int, int, int, int] | None = None) -> Self:
        """Read a grayscale, 16-bit, palette, RGB or RGBA mask file.

        Args:
            path: Image file.
            crop: Region to keep, as left, top, right and bottom.

        Returns:
            The decoded mask.

        Raises:
            SurgzooError: The file is unreadable, or is not a label mask.
        """
        with open_image(path) as image:
            palette = _pack_colors(_read_palette(image)) if image.mode == "P" else None
            raw, is_packed = _read_raw_labels(image, path)
            if crop:
                left, top, right, bottom = crop
                raw = np.ascontiguousarray(raw[top:bottom, left:right])
            mask = cls(path, raw, is_packed, palette, is_lossy=image.format in LOSSY_FORMATS)
            comment = str(image.info.get("comment"))
            if comment.startswith(PREDICTION_MARKER):
                mask.is_prediction = comment == sign_prediction(image.tobytes())
            return mask

    def serialize_runs(self) -> bytes:
        """Serialize which pixels have the same label, independently of the label values and the file encoding."""
        tracked_index_by_run = self._tracked_index_by_label[self._label_index_by_run]
        return np.concatenate([self.shape, tracked_index_by_run, self._run_lengths]).astype("<u4").tobytes()

    def compute_statistics(self) -> MaskStatistics:
        """Count the pixels of each label."""
        tracked_count = len(self._tracked_label_indices)
        tracked_index_by_run = self._tracked_index_by_label[self._label_index_by_run]
        pixel_counts = np.bincount(tracked_index_by_run, self._run_lengths, tracked_count).astype(np.int64)

        is_boundary = _find_boundary(self._raw, self.is_lossy)
        boundary_labels, boundary_lengths = encode_runs(self._raw[is_boundary])
        boundary_indices = self._tracked_index_by_label[np.searchsorted(self._labels, boundary_labels)]
        boundary_counts = np.bincount(boundary_indices, boundary_lengths, tracked_count).astype(np.int64)
        return MaskStatistics(
            path=self.path,
            is_lossy=self.is_lossy,
            values=self._get_codes()[self._tracked_label_indices].tolist(),
            colors=None if self._palette is None else self._get_codes(palette_by_color=True).tolist(),
            pixel_counts=pixel_counts.tolist(),
            interior_counts=(pixel_counts - boundary_counts).tolist(),
        )

    def to_class_ids(self, decoding: MaskDecoding) -> np.ndarray:
        """Convert the labels to class ids.

        Args:
            decoding: The class id of each label code, from the dataset.

        Returns:
            An HxW uint8 array of class ids, with 255 for ignored pixels.

        Raises:
            DatasetError: The mask has a label that `decoding` lacks.
        """
        codes = self._get_codes(decoding.palette_by_color)[self._tracked_label_indices]
        try:
            tracked_ids = [decoding.id_by_code[code] for code in codes.tolist()]
        except KeyError:
            raise DatasetError(f"{self.path} changed after the dataset was validated. Run the command again.") from None
        return self._decode_runs(np.array(tracked_ids)[self._tracked_index_by_label])

    def to_grayscale(self) -> np.ndarray:
        """Return an HxW uint8 array of each pixel's gray value, palette index or brightest color channel."""
        values = _split_channels(self._get_codes()).max(axis=1).clip(max=255)
        return self._decode_runs(values)

    def _decode_runs(self, value_by_label: np.ndarray) -> np.ndarray:
        run_values = value_by_label.astype(np.uint8)[self._label_index_by_run]
        return np.repeat(run_values, self._run_lengths).reshape(self.shape)

    def _get_codes(self, palette_by_color: bool = False) -> np.ndarray:
        """Return the code of each distinct label."""
        if palette_by_color and self._palette is not None:
            return self._palette[self._labels]
        if self._is_packed:
            return self._labels
        return np.array([encode_label(value) for value in self._labels.tolist()])


def _measure_boundary(raw: np.ndarray) -> int:
    """Count the pairs of unequal vertical and horizontal neighbors."""
    return int(np.count_nonzero(raw[1:] != raw[:-1]) + np.count_nonzero(raw[:, 1:] != raw[:, :-1]))


def _find_boundary(raw: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Return an HxW bool array of the pixels that differ from a neighbor to their right or below, or have none."""
    offset = _LOSSY_NEIGHBOR_OFFSET if is_lossy else 1
    values = raw.view(np.uint8).reshape(*raw.shape, -1).astype(np.int16) if is_lossy else raw  # lossy: by channel
    center = values[:-offset, :-offset]
    neighbors = [values[offset:, :-offset], values[:-offset, offset:], values[offset:, offset:]]
    if is_lossy:
        differences = [np.abs(center - neighbor).max(axis=2) > _LOSSY_TOLERANCE for neighbor in neighbors]
    else:
        differences = [center != neighbor for neighbor in neighbors]
    is_boundary = np.ones(raw.shape, bool)
    is_boundary[:-offset, :-offset] = np.any(differences, axis=0)
    return is_boundary


def _read_raw_labels(image: Image.Image, path: Path) -> tuple[np.ndarray, bool]:
    """Return an HxW integer array, and whether it contains packed colors."""
    if image.mode in ("L", "P") or image.mode.startswith("I;16"):
        return np.asarray(image), False
    if image.mode in ("I", "F"):
        values = np.asarray(image)
        is_valid = (values >= 0) & (values <= 65535) & (values == values.round())
        if not is_valid.all():
            raise DatasetError(
                f"{path} has values that are not integers from 0 to 65535. Save the class ids as an 8-bit PNG."
            )
        return values.astype(np.uint16), False

    is_opaque = image.mode == "RGB" or (image.mode == "RGBA" and len(image.getchannel("A").getcolors() or ()) == 1)
    samples = get_16_bit_samples(image) if is_opaque else None
    if samples is not None:
        if (samples == samples[..., :1]).all():
            return np.ascontiguousarray(samples[..., 0]), False
        if samples.max() <= 255:  # Pillow would keep only the high byte
            return _pack_colors(samples), True
    if not image.has_transparency_data:
        return _pack_colors(np.asarray(image.convert("RGB"))), True

    rgba = np.asarray(image.convert("RGBA"))
    colors = _pack_colors(rgba)
    alpha = rgba[..., 3]
    if alpha.min() == alpha.max():
        return colors, True
    if not colors[alpha > 0].any():  # black on a transparent layer: the label is in the alpha channel
        return alpha, False
    return np.where(alpha > 0, colors, 0), True


def _read_palette(image: Image.Image) -> np.ndarray:
    """Return the palette as a 256x3 array, padded with black."""
    palette = np.zeros(256 * 3, np.int64)
    channel_values = (image.getpalette() or [])[: len(palette)]
    palette[: len(channel_values)] = channel_values
    return palette.reshape(256, 3)


def _pack_colors(rgb: np.ndarray) -> np.ndarray:
    """Pack the first three channels into 0xRRGGBB."""
    packed = rgb[..., 0].astype(np.int32)
    for channel in (1, 2):  # in place, since a mask may have 64 million pixels
        packed <<= 8
        packed |= rgb[..., channel]
    return packed
