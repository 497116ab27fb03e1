"""Reads the class names of a Parquet dataset's masks."""

from collections.abc import Mapping
from pathlib import Path

from surgzoo.classes import IGNORE_INDEX, Class
from surgzoo.errors import DatasetError
from surgzoo.utils import read_json

ID2LABEL_NAME = "id2label.json"
MAX_MASK_VALUE = 65535

_VOID_NAMES = ("ignore", "ignored", "void", "unlabeled", "unlabelled")
_BACKGROUND_NAMES = ("background", "bg", *_VOID_NAMES)


def find_classes(
    root: Path, shard: Path, class_labels: Mapping[str, list[str]], notes: list[str]
) -> tuple[Class, ...] | None:
    """Return the classes in the id2label.json nearest to `shard`, or else in a `ClassLabel` feature, or None."""
    for directory in shard.relative_to(root).parents:
        if (root / directory / ID2LABEL_NAME).is_file():
            return _read_id2label(root / directory / ID2LABEL_NAME)

    # A `ClassLabel` usually labels the whole frame, such as its phase. Only one with a background describes pixels.
    candidates = {tuple(names) for names in class_labels.values() if names[0].strip("_").lower() in _BACKGROUND_NAMES}
    if len(candidates) == 1:
        return tuple(Class(name, (value,)) for value, name in enumerate(candidates.pop()))
    if class_labels:
        notes.append(
            f"Not used: the class names of the columns {list(class_labels)!r:.200}, which may not describe the masks. "
            "Set `classes` in dataset.yaml to name the mask values."
        )
    return None


def _read_id2label(path: Path) -> tuple[Class, ...]:
    content = read_json(path)
    if not (isinstance(content, dict) and content and all(map(_is_valid_entry, content, content.values()))):
        raise DatasetError(
            f'{path}: expected class names by mask value, such as {{"0": "background", "1": "tool"}}, '
            f"got {content!r:.80}. Correct the file."
        )
    entries = sorted((int(key), name) for key, name in content.items())
    return tuple(
        Class(name, (value,)) for value, name in entries if not (value == IGNORE_INDEX and name.lower() in _VOID_NAMES)
    )


def _is_valid_entry(key: str, name: object) -> bool:
    return key.isdecimal() and len(key) <= 5 and int(key) <= MAX_MASK_VALUE and isinstance(name, str) and bool(name)
