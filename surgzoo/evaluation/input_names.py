"""Names of models and datasets for reports, which may be shared and so must contain no absolute path."""

import os
from collections.abc import Iterable
from pathlib import Path

from surgzoo.data.sources import DataSources, list_sources
from surgzoo.utils.files import PathLike

# These base names identify nothing without their parent directory.
_GENERIC_NAMES = ("model", "last", "dataset.yaml")


def format_input_name(source: PathLike) -> str:
    """Return the base name of a local path, such as "first" or "first/last". A Hub address or name is unchanged."""
    path = Path(source).expanduser()
    if not (path.exists() or path.is_absolute()):
        return os.fspath(source)
    # Unlike `resolve`, this keeps the name of a symbolic link.
    path = Path(os.path.normpath(path.absolute()))
    return f"{path.parent.name}/{path.name}" if path.name in _GENERIC_NAMES else path.name


def format_data_name(data: DataSources) -> str:
    return " + ".join(map(format_input_name, list_sources(data)))


def shorten_paths(text: str, directories: Iterable[PathLike]) -> str:
    """Replace the absolute path of each of `directories` in `text` with its base name."""
    paths = set()
    for directory in directories:
        path = Path(directory).expanduser()
        paths |= {path.absolute(), path.resolve()}
    for path in sorted(paths, reverse=True):  # a directory comes before its ancestors
        if path.name:
            text = text.replace(str(path), path.name)
    return text
