"""Roboflow's semantic segmentation masks: `NAME.jpg` beside `NAME_mask.png`, and their classes in _classes.csv."""

import csv
from collections.abc import Iterator
from pathlib import Path

from surgzoo.data import Listing, Tree, pair_files
from surgzoo.errors import DatasetError
from surgzoo_plugins.datasets.common import create_layout_error
from surgzoo_plugins.mask_layouts.class_names import MASK_VALUE, NamedValue, create_classes, read_name_lines
from surgzoo_plugins.mask_layouts.directories import assign_splits

_CLASS_FILE_NAME = "_classes.csv"
_VALUE_COLUMN = "pixel value"
_NAME_COLUMN = "class"
_DELIMITERS = ",;\t"


class RoboflowMasks:
    """Reads an export with one directory per split.

    Args:
        images: The only directory to read. None reads the entire export.
    """

    generic = True

    def __init__(self, images: Path | None = None) -> None:
        self.images = images

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return bool(_find_class_files(tree))

    def read(self, tree: Tree) -> Listing:
        class_files = _find_class_files(tree)
        if not class_files:
            raise create_layout_error(tree.root, "Roboflow's masks", f"{_CLASS_FILE_NAME} beside NAME_mask.png")
        directory = self.images or tree.root
        listing = pair_files(tree.root, directory, directory, tree=tree)
        # Images outside the split directories, such as a README's figure or a run's plots, are not frames.
        split_directories = {frame.image.parent for frame in listing.frames}
        listing.unlabelled = {
            image: cause for image, cause in listing.unlabelled.items() if image.parent in split_directories
        }
        assign_splits(listing)
        named_values = (named_value for file in class_files for named_value in _read_class_file(file))
        listing.classes = create_classes(named_values, class_files[0])
        listing.refines_directories = True
        return listing


def _find_class_files(tree: Tree) -> list[Path]:
    """Return the class files beside masks. Roboflow's classification exports have a file of the same name."""
    return [
        directory / _CLASS_FILE_NAME
        for directory, names in tree.files.items()
        if _CLASS_FILE_NAME in names and any(name.lower().endswith("_mask.png") for name in names)
    ]


def _read_class_file(file: Path) -> Iterator[NamedValue]:
    lines = enumerate(read_name_lines(file), 1)
    header = next((line for _, line in lines if _VALUE_COLUMN in line.lower()), "")
    delimiter = max(_DELIMITERS, key=header.count)
    columns = _parse_row(header.lower(), delimiter, file)
    if not {_VALUE_COLUMN, _NAME_COLUMN} <= set(columns):
        raise DatasetError(f"{file}: expected the header `Pixel Value, Class`, but found none. Add it.")
    for line_number, line in lines:
        fields = _parse_row(line, delimiter, file)
        if not any(fields):
            continue
        row = dict(zip(columns, fields, strict=False))
        value = row.get(_VALUE_COLUMN, "")
        name = row.get(_NAME_COLUMN, "")
        if not (MASK_VALUE.fullmatch(value) and name) or any(fields[len(columns) :]):
            raise DatasetError(
                f"{file}, line {line_number}: expected a mask value and a class name, got {line[:80]!r}. Correct that "
                f"line, and quote a name that contains {delimiter!r}."
            )
        yield int(value), name, file


def _parse_row(line: str, delimiter: str, file: Path) -> list[str]:
    try:
        (fields,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise DatasetError(f"{file} is not valid CSV ({error}). Export it again.") from None
    return [field.strip() for field in fields]
