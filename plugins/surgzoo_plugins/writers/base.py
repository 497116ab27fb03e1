"""The base class of the bundled writers. It divides a mask into objects."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from surgzoo.classes import ClassTable
from surgzoo_plugins.annotations.signatures import compute_signature

MAX_OBJECTS_PER_CLASS = 16  # in one frame; a noisy prediction has thousands of components


class Patch(NamedTuple):
    """The pixels of one object, cropped to its bounding box."""

    label: str
    left: int
    top: int
    pixels: np.ndarray  # bool


class MaskWriter:
    """Holds the labels: every class except the background, which is the pixels that no object covers."""

    def __init__(self, class_table: ClassTable) -> None:
        self.id_by_label = {
            name: class_id for class_id, name in enumerate(class_table.names) if class_id != class_table.background
        }
        self.color_by_label = {
            label: f"#{bytes(class_table.colors[class_id]).hex()}" for label, class_id in self.id_by_label.items()
        }

    def sign_mask(self, mask: np.ndarray) -> str:
        return compute_signature(mask, self.id_by_label)

    def iterate_classes(self, mask: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the label and the binary mask of each class that occurs."""
        for label, class_id in self.id_by_label.items():
            pixels = mask == class_id
            if pixels.any():
                yield label, pixels

    def iterate_objects(self, mask: np.ndarray) -> Iterator[Patch]:
        """Yield the connected components of each class, largest first. Those over the limit form its last object."""
        for label, pixels in self.iterate_classes(mask):
            whole = _crop_patch(Patch(label, 0, 0, pixels))
            _, components, statistics, _ = cv2.connectedComponentsWithStats(whole.pixels.astype(np.uint8))
            component_ids = np.argsort(-statistics[1:, cv2.CC_STAT_AREA], kind="stable") + 1
            remainder = whole.pixels.copy()
            for component_id in component_ids[: MAX_OBJECTS_PER_CLASS - 1]:
                left, top, width, height, _ = statistics[component_id].tolist()
                box = np.s_[top : top + height, left : left + width]
                component = components[box] == component_id
                remainder[box] &= ~component
                yield Patch(label, whole.left + left, whole.top + top, component)
            if remainder.any():
                yield _crop_patch(whole._replace(pixels=remainder))


def encode_binary_runs(pixels: np.ndarray) -> np.ndarray:
    """Return the row-major run lengths of a binary mask. They alternate, background first."""
    starts = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    return np.diff(starts, prepend=0, append=pixels.size)


def _crop_patch(patch: Patch) -> Patch:
    rows = np.flatnonzero(patch.pixels.any(1)).tolist()
    columns = np.flatnonzero(patch.pixels.any(0)).tolist()
    pixels = patch.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Patch(patch.label, patch.left + columns[0], patch.top + rows[0], pixels)
