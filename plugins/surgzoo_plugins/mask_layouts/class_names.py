"""Builds the classes of a layout from its class name file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from surgzoo.classes import MAX_CLASSES, Class, normalize_class_name
from surgzoo.errors import DatasetError
from surgzoo.utils import normalize_unicode, read_bytes

BACKGROUND = "background"
MASK_VALUE = re.compile("[0-9]{1,5}")
MAX_NAME_FILE_BYTES = 1 << 20

_MAX_MASK_VALUE = 65535

type NamedValue = tuple[int, str, Path]  # a mask value, its class name, and the file that declares it


def normalize_background(name: str) -> str:
    """Return "background" for any spelling of it, such as LabelMe's `_background_`, or else `name`."""
    return BACKGROUND if normalize_class_name(name) == BACKGROUND else name


def read_name_lines(file: Path) -> list[str]:
    """Return the stripped lines, without trailing blank ones. Unlike in `read_lines`, `#` may start a class name."""
    try:
        text = read_bytes(file, MAX_NAME_FILE_BYTES).decode("utf-8-sig")
    except UnicodeError:
        raise DatasetError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return [normalize_unicode(line.strip()) for line in text.rstrip().splitlines()]


def read_indexed_names(file: Path) -> list[str]:
    """Read a file in which each line names the class whose mask value is that line's index."""
    names = read_name_lines(file)
    if "" in names:
        raise DatasetError(
            f"{file}, line {names.index('') + 1}: expected a class name, got a blank line, which makes the mask values "
            "of the following names ambiguous. Remove the line, or name its class."
        )
    return [normalize_background(name) for name in names]


def create_classes(named_values: Iterable[NamedValue], source: Path) -> tuple[Class, ...]:
    """Return the classes in order of mask value. Values with the same name form one class. Errors name `source`."""
    declarations: dict[int, tuple[str, Path]] = {}
    for value, name, file in named_values:
        if not (name and value <= _MAX_MASK_VALUE):
            raise DatasetError(
                f"{file}: expected a class name and a mask value from 0 to {_MAX_MASK_VALUE}, got {name[:80]!r} and "
                f"{value}. Correct the file."
            )
        first_name, first_file = declarations.setdefault(value, (name, file))
        if first_name != name:
            raise DatasetError(
                f"The mask value {value} is {first_name!r} in {first_file}, but {name!r} in {file}. Correct the names, "
                "or set `format: folders` in dataset.yaml to read the masks without them."
            )
    values_by_name = defaultdict[str, list[int]](list)
    for value, (name, _) in sorted(declarations.items()):
        values_by_name[name].append(value)
    _check_class_count(len(values_by_name), source)
    return tuple(Class(name, tuple(values)) for name, values in values_by_name.items())


def create_sorted_classes(names: Iterable[str], source: Path) -> tuple[Class, ...]:
    """Return the background and then the other `names` in sorted order, each with its id as its mask value."""
    sorted_names = [BACKGROUND, *sorted(set(names) - {BACKGROUND})]
    _check_class_count(len(sorted_names), source)
    return tuple(Class(name, (value,)) for value, name in enumerate(sorted_names))


def _check_class_count(class_count: int, source: Path) -> None:
    if not 2 <= class_count <= MAX_CLASSES:
        raise DatasetError(
            f"{source}: expected 2 to {MAX_CLASSES} classes, background included, got {class_count:,}. "
            "Correct the class names."
        )
