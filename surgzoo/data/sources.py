"""The `data` argument, which is one dataset or a list of them."""

import os
from collections.abc import Sequence
from pathlib import Path

from surgzoo.data.location import is_local_dataset
from surgzoo.data.manifest import MANIFEST_NAMES
from surgzoo.errors import ConfigError
from surgzoo.utils.files import PathLike

DataSources = PathLike | Sequence[PathLike]


def list_sources(data: DataSources) -> list[PathLike]:
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        type_names = ", ".join(dict.fromkeys(type(source).__name__ for source in sources)) or "an empty list"
        raise ConfigError(f"data: expected str or Path, or a non-empty list of them, got {type_names}.")
    return sources  # type: ignore[return-value]


def simplify_sources(data: DataSources) -> PathLike | list[PathLike]:
    """Return the form that settings store, in which one dataset is not a list."""
    sources = list_sources(data)
    return sources[0] if len(sources) == 1 else sources


def format_sources(data: DataSources) -> str:
    return " + ".join(map(str, list_sources(data)))


def name_sources(data: DataSources) -> list[str]:
    """Return a unique name for each dataset: its base name, followed by a number if an earlier one has it too."""
    names: list[str] = []
    for source in list_sources(data):
        path = Path(source).expanduser().resolve() if is_local_dataset(source) else Path(source)
        base_name = (path.parent.name if path.name in MANIFEST_NAMES else path.name) or "dataset"
        name = base_name
        number = 1
        while name in names:
            number += 1
            name = f"{base_name}-{number}"
        names.append(name)
    return names
