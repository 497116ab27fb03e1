"""Selects the columns of a Parquet file that hold the image, the mask and the ids."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

from surgzoo.errors import DatasetError, create_unknown_name_error
from surgzoo_plugins.parquet.messages import format_manifest_lines

type ColumnKind = Literal["image", "id", "other"]

_IMAGE_NAMES = ("image", "img", "pixel_values", "frame", "rgb", "original_image", "input_image")
_MASK_WORD = re.compile(r"(?<![a-z])(?:mask|label|annotation|segmentation|seg|segmap|gt|truth)s?(?![a-z])")

# In order of preference. A case contains its videos, and the coarser group prevents data leakage.
_ID_NAMES = {
    "video": [
        f"{noun}{suffix}"
        for noun in ("case", "surgery", "operation", "procedure", "video", "vid", "recording")
        for suffix in ("", "id", "name")
    ],
    "patient": ["patient", "patientid", "subject", "subjectid"],
    "name": ["filename", "imagename", "imagepath", "name"],
}


def select_columns(path: Path, kinds: Mapping[str, ColumnKind], configured: Mapping[str, str]) -> dict[str, str]:
    """Return the column for "image" and "mask", and for "video", "patient" and "name" if there is one."""
    image_columns = [name for name, kind in kinds.items() if kind == "image"]
    id_columns = [name for name, kind in kinds.items() if kind == "id"]
    for role, name in configured.items():
        candidates = image_columns if role in ("image", "mask") else id_columns
        if name not in candidates:
            raise create_unknown_name_error(f"{role} column of {path}, in `columns` in dataset.yaml:", name, candidates)

    columns = _select_image_and_mask(path, image_columns, kinds, configured)
    column_by_normalized_name = {re.sub("[ _-]", "", name.lower()): name for name in id_columns}
    for role, names in _ID_NAMES.items():
        if name_match := next((name for name in names if name in column_by_normalized_name), None):
            columns[role] = column_by_normalized_name[name_match]
    return columns | dict(configured)


def _select_image_and_mask(
    path: Path, candidates: list[str], all_columns: Collection[str], configured: Mapping[str, str]
) -> dict[str, str]:
    images = [configured["image"]] if "image" in configured else candidates
    masks = [configured["mask"]] if "mask" in configured else candidates
    masks = [name for name in masks if [name] != images]
    named_masks = [name for name in masks if _MASK_WORD.search(name.lower())]
    masks = named_masks or masks
    images = [name for name in images if name not in named_masks and [name] != masks] or images
    if named_masks or len(masks) == 1:
        images = [name for name in images if name.lower() in _IMAGE_NAMES] or images

    pairs = ({"image": image, "mask": mask} for image in images for mask in masks if image != mask)
    if len(candidates) < 2 or not masks:
        raise DatasetError(
            f"{path}: expected different columns of encoded images for the frames and for the masks, got "
            f"{candidates!r:.200} among the columns {list(all_columns)!r:.400}. "
            "Cast both to `datasets.Image()`, and write the file again."
        )
    if len(images) == len(masks) == 1:
        return next(pairs)
    lines = format_manifest_lines("columns", (pair | dict(configured) for pair in pairs))
    raise DatasetError(f"Several columns of {path} could be the image and the mask. {lines}")
