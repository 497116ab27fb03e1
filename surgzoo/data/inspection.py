"""Decodes each frame and its mask once, and caches the properties that dataset resolution needs."""

import base64
import hashlib
from collections.abc import Buffer
from operator import attrgetter
from typing import NamedTuple

from surgzoo.data.cache import find_cache_path, map_cached
from surgzoo.data.dataset import Frame, Inspection, Listing
from surgzoo.data.duplicates import create_thumbnail
from surgzoo.data.masks import LOSSY_FORMATS, MaskStatistics
from surgzoo.errors import MultipleErrors, SurgzooError
from surgzoo.imaging.io import convert_to_rgb, find_bit_depth, get_16_bit_samples, open_image

_MIN_REDUCED_SIDE = 256  # pixels


class InspectedFrame(NamedTuple):
    frame: Frame
    inspection: Inspection
    mask_statistics: MaskStatistics


class InspectionRecord(NamedTuple):
    """The cached result for one frame: its `Inspection`, and its `MaskStatistics` without the path.

    It is stored as a JSON array, so changing its fields or those of `Inspection` requires a new `SCHEMA_VERSION`.
    """

    inspection: Inspection
    is_mask_lossy: bool
    values: list[int]
    colors: list[int] | None
    pixel_counts: list[int]
    interior_counts: list[int]


def inspect_frames(listing: Listing) -> tuple[list[InspectedFrame], list[str]]:
    """Return the valid frames, and an error message for each problem of the others."""
    cache_path = find_cache_path(listing.root, f"frames {listing.task}", ".json") if listing.root else None
    results = map_cached(inspect_frame, listing.frames, attrgetter("sources"), cache_path, "Checking frames")
    inspected_frames = []
    problems = []
    for frame, result in zip(listing.frames, results, strict=True):
        if isinstance(result, MultipleErrors):
            problems += result.problems
            continue
        # A cached `InspectionRecord` is a list. Unpacking it avoids constructing a record for each frame.
        inspection_fields, is_mask_lossy, values, colors, pixel_counts, interior_counts = result
        inspection = Inspection._make(inspection_fields)
        if inspection.size == inspection.mask_size or listing.any_mask_size:
            statistics = MaskStatistics(frame.mask, is_mask_lossy, values, colors, pixel_counts, interior_counts)
            inspected_frames.append(InspectedFrame(frame, inspection, statistics))
        else:
            problems.append(_describe_size_mismatch(frame, inspection))
    return inspected_frames, problems


def inspect_frame(frame: Frame) -> InspectionRecord:
    """Decode the image and the mask of `frame`. Raise `MultipleErrors` if either is unreadable."""
    problems = []
    try:
        with open_image(frame.image) as source_image:
            samples = get_16_bit_samples(source_image)
            is_lossy = source_image.format in LOSSY_FORMATS
            image = convert_to_rgb(source_image)
    except SurgzooError as error:
        problems.append(str(error))
    try:
        mask = frame.open_mask()
    except SurgzooError as error:
        problems.append(str(error))
    if problems:
        raise MultipleErrors(f"Cannot read {frame.key}:", problems)

    if frame.crop:
        image = image.crop(frame.crop)
    # The reduced image averages every pixel, and is much faster to hash.
    reduced_image = image.reduce(max(1, min(image.size) // _MIN_REDUCED_SIDE))
    inspection = Inspection(
        file_digest=_compute_digest(frame.image.read_bytes()),
        pixel_digest=_compute_digest(reduced_image.tobytes()),
        is_lossy=is_lossy,
        size=[image.height, image.width],
        bit_depth=None if samples is None else find_bit_depth(int(samples.max())),
        value_range=max(high - low for low, high in reduced_image.getextrema()),  # type: ignore[misc]
        thumbnail=base64.b64encode(create_thumbnail(reduced_image)).decode(),
        mask_digest=_compute_digest(mask.serialize_runs()),
        mask_size=list(mask.shape),
        is_prediction=mask.is_prediction,
    )
    statistics = mask.compute_statistics()
    return InspectionRecord(
        inspection=inspection,
        is_mask_lossy=statistics.is_lossy,
        values=statistics.values,
        colors=statistics.colors,
        pixel_counts=statistics.pixel_counts,
        interior_counts=statistics.interior_counts,
    )


def _describe_size_mismatch(frame: Frame, inspection: Inspection) -> str:
    height, width = inspection.size
    mask_height, mask_width = inspection.mask_size
    return (
        f"{frame.image} is {height}x{width} (height x width), but its mask {frame.mask} is "
        f"{mask_height}x{mask_width}. Export both with the same size and orientation."
    )


def _compute_digest(content: Buffer) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
