"""The output of LabelMe's export_json: one directory per frame, with img.png, label.png and label_names.txt."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Frame, Listing, Mask, Tree, get_relative_name
from surgzoo.errors import DatasetError, SurgzooError, get_problems
from surgzoo.utils import normalize_unicode
from surgzoo_plugins.annotations.base import IGNORE_LABEL
from surgzoo_plugins.annotations.labelme import LabelMe
from surgzoo_plugins.datasets.common import create_layout_error
from surgzoo_plugins.mask_layouts.class_names import BACKGROUND, create_sorted_classes, read_indexed_names
from surgzoo_plugins.mask_layouts.directories import assign_splits

_IMAGE_NAME = "img.png"
_MASK_NAME = "label.png"
_CLASS_FILE_NAME = "label_names.txt"


@dataclass(frozen=True)
class RenumberingPainter:
    """Converts the values of one mask, which are line indices in its own label_names.txt, to the dataset's."""

    mask: Path
    new_values: tuple[int, ...]

    @property
    def sources(self) -> list[Path | str]:
        return [self.mask, str(self.new_values)]

    def paint(self) -> np.ndarray:
        indices = Mask.open(self.mask).to_grayscale()
        if indices.max() >= len(self.new_values):
            raise DatasetError(
                f"{self.mask}: expected values below {len(self.new_values)}, the line count of its {_CLASS_FILE_NAME}, "
                f"got {indices.max()}. Export the frame again."
            )
        return np.array(self.new_values, np.uint8)[indices]


class LabelMeMasks:
    """Reads the frame directories. Each numbers only the classes of its frame, so they are matched by name."""

    generic = True

    @staticmethod
    def recognises(tree: Tree) -> bool:
        """Reject a tree that also has the JSON files, since they may have been edited after the export."""
        return bool(_find_frame_directories(tree)) and not LabelMe.recognises(tree)

    def read(self, tree: Tree) -> Listing:
        directories = _find_frame_directories(tree)
        if not directories:
            raise create_layout_error(tree.root, "LabelMe's masks", f"{_MASK_NAME} beside {_CLASS_FILE_NAME}")
        listing = Listing(drawn=True, ignore=(IGNORE_INDEX,))
        names_by_directory = {}
        for directory in directories:
            try:
                names_by_directory[directory] = _read_label_names(directory / _CLASS_FILE_NAME)
            except SurgzooError as error:
                listing.problems += get_problems(error)
        if not names_by_directory:
            return listing
        class_names = {name for names in names_by_directory.values() for name in names} - {IGNORE_LABEL}
        listing.classes = create_sorted_classes(class_names, tree.root)
        value_by_name = {entry.name: value for value, entry in enumerate(listing.classes)}
        value_by_name[IGNORE_LABEL] = IGNORE_INDEX
        for directory, names in names_by_directory.items():
            painter = RenumberingPainter(directory / _MASK_NAME, tuple(value_by_name[name] for name in names))
            listing.frames.append(_create_frame(tree, directory, painter))
        assign_splits(listing)
        return listing


def _find_frame_directories(tree: Tree) -> list[Path]:
    """Require any two of the three files, so that a missing one is reported."""
    expected_names = {_IMAGE_NAME, _MASK_NAME, _CLASS_FILE_NAME}
    directories = [directory for directory, names in tree.files.items() if len(expected_names.intersection(names)) > 1]
    return directories if any(_CLASS_FILE_NAME in tree.files[directory] for directory in directories) else []


def _read_label_names(file: Path) -> list[str]:
    names = read_indexed_names(file)
    if BACKGROUND not in names[:1]:
        raise DatasetError(f"{file}: expected `_background_` as the first line. Export the frame again.")
    return names


def _create_frame(tree: Tree, directory: Path, painter: RenumberingPainter) -> Frame:
    """Return a frame whose video is inferred from the directory's name, which is that of the annotated image."""
    image = directory / _IMAGE_NAME
    key = get_relative_name(image, tree.root)
    stem = key.rpartition("/")[0] or normalize_unicode(tree.get_name(directory))
    return Frame(key, image, painter.mask, local_path=f"{stem.removesuffix('_json')}.png", painter=painter)
