"""The names by which datasets mark a directory or a file as an image or a mask."""

import re
from typing import Literal

# The standard names. They take precedence, so that a further name never changes how a dataset with these is read.
IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "frames", "jpegimages")
MASK_DIRECTORY_NAMES = (
    "masks", "mask", "labels", "label", "annotations", "annot", "ann", "gt", "groundtruth", "ground_truth",
    "segmentationclass", "semseg",
)  # fmt: skip

IMAGE_KEYWORDS = "(?:image|img|frame|rgb|original|orig|raw|input|photo)s?"
_MASK_NOUNS = "(?:mask|label|gt|groundtruth|truth|annotation|annot|anno|ann|semseg|segmap)s?"
_MASK_QUALIFIERS = "(?:segmentation|seg|manual|target)s?"  # `seg_images` contains images, but `label_images` masks
MASK_KEYWORDS = f"{_MASK_NOUNS}|{_MASK_QUALIFIERS}"

_DERIVED_KEYWORDS = r"pred\w*|pseudo|(?:output|result|overlay|preview|instance|object|roi)s?|vi[sz]\w*|fov|bbox"

_WORD = re.compile("[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # also splits CamelCase

type Role = Literal["images", "masks"]  # the keys of dataset.yaml

_KEYWORDS_BY_PRIORITY: tuple[tuple[str, Role], ...] = (
    (_MASK_NOUNS, "masks"),
    (IMAGE_KEYWORDS, "images"),
    (_MASK_QUALIFIERS, "masks"),
)


def is_below_mask_directory(relative_name: str) -> bool:
    return any(classify_directory(name) == "masks" for name in relative_name.split("/")[:-1])


def classify_directory(name: str) -> Role | None:
    """Infer a directory's content from the words of its name.

    Args:
        name: The directory's name, such as `rgb`, `Ground Truth` or `train_masks`.

    Returns:
        "images", "masks", or None if the name implies neither.
    """
    if name.lower() in IMAGE_DIRECTORY_NAMES:
        return "images"
    if name.lower() in MASK_DIRECTORY_NAMES:
        return "masks"
    if is_derived_directory(name):
        return None
    return next((role for keywords, role in _KEYWORDS_BY_PRIORITY if _has_keyword(name, keywords)), None)


def is_derived_directory(name: str) -> bool:
    """Return whether `name` implies neither frames nor semantic ground truth, although the file names may match."""
    return _has_keyword(name, _DERIVED_KEYWORDS)


def _has_keyword(name: str, keywords: str) -> bool:
    return any(re.fullmatch(keywords, word.lower()) for word in _WORD.findall(name))
