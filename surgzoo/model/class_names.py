"""Converts the `class_names` of `create` to a class table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from surgzoo import schema
from surgzoo.classes import MAX_CLASSES, Class, ClassTable, normalize_class_name
from surgzoo.errors import ConfigError


def parse_class_names(class_names: Sequence[str]) -> ClassTable:
    """Validate `class_names`, and return their table."""
    names = schema.parse(list[str], class_names, "class_names")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise ConfigError(f"class_names: expected 2 to {MAX_CLASSES} names, background included, got {len(names)}.")
    normalized_names = [normalize_class_name(name) for name in names]  # as they are matched to those of a dataset
    name_counts = Counter(normalized_names)
    for name, normalized_name in zip(names, normalized_names, strict=True):
        if not normalized_name:
            raise ConfigError(f"class_names: expected non-blank names, got {name!r}.")
        if name_counts[normalized_name] > 1:
            raise ConfigError(
                f"class_names: expected unique names, got {name!r} {name_counts[normalized_name]} times "
                "(ignoring case, and the difference between spaces, hyphens and underscores)."
            )
    table = ClassTable(tuple(map(Class, names)))
    if not table.has_custom_names:
        return table
    # A table without mask values would be matched to a dataset by class count alone, whatever the order of the names.
    return ClassTable(tuple(Class(name, labels=(class_id,)) for class_id, name in enumerate(names)))


def count_outputs(table: ClassTable) -> int:
    """Return the default `num_classes` for `table`. Two classes share one sigmoid output."""
    return 1 if len(table) == 2 else len(table)


def check_num_classes(num_classes: int, table: ClassTable) -> None:
    if max(2, schema.parse(int, num_classes, "num_classes")) != len(table):
        expected = "1 or 2" if len(table) == 2 else len(table)
        raise ConfigError(
            f"num_classes: expected {expected} for the {len(table)} class_names, got {num_classes}. "
            "class_names includes the background, and num_classes can be omitted."
        )


def rename_classes(saved_table: ClassTable, table: ClassTable) -> ClassTable | None:
    """Return `saved_table` with the names of `table`, or None if the two describe different classes."""
    if len(saved_table) != len(table):
        return None
    name_pairs = zip(saved_table.names, table.names, strict=True)
    has_same_names = all(normalize_class_name(old) == normalize_class_name(new) for old, new in name_pairs)
    if saved_table.has_custom_names and not has_same_names:
        return None
    if not saved_table.ids:
        return table
    classes = (replace(entry, name=name) for entry, name in zip(saved_table.classes, table.names, strict=True))
    return replace(saved_table, classes=tuple(classes))
