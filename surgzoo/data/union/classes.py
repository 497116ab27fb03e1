"""Builds one class table for several datasets: by class name, or by mask value for those without names."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from surgzoo.classes import Class, ClassTable, decode_label, encode_label, normalize_class_name
from surgzoo.data.class_inference import WHITE_CODE, format_class_name
from surgzoo.data.class_matching import match_by_name, match_classes
from surgzoo.data.dataset import Dataset
from surgzoo.errors import DatasetError

_BACKGROUND_NAME = "background"
_BINARY_CODES = {encode_label(0), encode_label(1), WHITE_CODE}

_ClassNames = dict[str, list[str]]  # by dataset name, the combined name of each of its classes


class CombinedClasses(NamedTuple):
    table: ClassTable
    class_ids: dict[str, list[int]]  # by dataset name, the id in `table` of each of its classes
    unknown_ids: dict[str, list[int]]  # by dataset name, the ids of the classes that it does not label


def combine_classes(datasets: Mapping[str, Dataset]) -> CombinedClasses:
    """Match the classes of `datasets`. One without class names has no class list, so it labels every class."""
    named = {name: dataset for name, dataset in datasets.items() if has_class_list(dataset)}
    if named:
        class_names = _match_named(named)
        named_table = _build_table(named, class_names)
        for name, dataset in datasets.items():
            if name not in named:
                class_names[name] = _match_unnamed(name, dataset, named, named_table)
    else:
        class_names = _match_values(datasets)

    table = _build_table(datasets, class_names)
    class_ids = {name: list(map(table.get_class_id, class_names[name])) for name in datasets}
    unknown_ids: dict[str, list[int]] = {name: [] for name in datasets}
    for name, dataset in named.items():
        entries = zip(dataset.table.classes, class_ids[name], strict=True)
        labeled_ids = {class_id for entry, class_id in entries if entry.labels}
        unknown_ids[name] = sorted(set(range(len(table))) - labeled_ids - {table.background})
    partial_ids = set().union(*unknown_ids.values())
    classes = (replace(entry, is_partial=index in partial_ids) for index, entry in enumerate(table.classes))
    return CombinedClasses(replace(table, classes=tuple(classes)), class_ids, unknown_ids)


def has_class_list(dataset: Dataset) -> bool:
    table = dataset.table
    is_inferred = all(entry.labels and not entry.members for entry in table.classes)
    return table.has_custom_names or dataset.listing.drawn or not is_inferred


def _match_named(datasets: Mapping[str, Dataset]) -> _ClassNames:
    """Give each class the first spelling of its name. The backgrounds are one class, whatever their names are."""
    tables = [dataset.table for dataset in datasets.values()]
    spellings: dict[str, str] = {}
    for table in tables:
        for class_id, name in enumerate(table.names):
            if class_id != table.background:
                spellings.setdefault(normalize_class_name(name), name)
    first_names = set(map(normalize_class_name, tables[0].names))
    if all(set(map(normalize_class_name, table.names)) == first_names for table in tables):
        spellings = {normalize_class_name(name): name for name in tables[0].names}
    return {
        dataset_name: [spellings.get(normalize_class_name(name), _BACKGROUND_NAME) for name in dataset.table.names]
        for dataset_name, dataset in datasets.items()
    }


def _match_unnamed(name: str, dataset: Dataset, named: Mapping[str, Dataset], named_table: ClassTable) -> list[str]:
    """Match a dataset without class names to `named_table`, if only one match is possible."""
    table = dataset.table
    has_one_class_list = all(len(other.table) == len(named_table) for other in named.values())
    is_binary = len(table) == 2
    class_ids = match_by_name(table, named_table) if has_one_class_list else None  # generated names, as in class_3
    if not class_ids and has_one_class_list and is_binary == (len(named_table) == 2):
        has_mask_values = not all(other.listing.drawn for other in named.values())
        try:
            class_ids = match_classes(dataset, named_table) if is_binary or has_mask_values else None
        except DatasetError:
            class_ids = None
    if not class_ids or max(class_ids) >= len(named_table):
        raise DatasetError(
            f"{name} has no class names, and its mask values ({_format_values(table)}) do not identify classes of the "
            f"other datasets ({', '.join(named_table.names)}). Name them under `classes` in its dataset.yaml."
        )
    return [named_table.names[class_id] for class_id in class_ids]


def _match_values(datasets: Mapping[str, Dataset]) -> _ClassNames:
    """Match datasets that all lack class names."""
    tables = {name: dataset.table for name, dataset in datasets.items()}
    codes = {name: [encode_label(entry.labels[0]) for entry in table.classes] for name, table in tables.items()}
    first_table = next(iter(tables.values()))
    if all(len(table) == 2 for table in tables.values()):
        all_codes = set().union(*codes.values())
        if len(all_codes) == 2 or (all_codes == _BINARY_CODES and all(0 in pair for pair in codes.values())):
            return dict.fromkeys(tables, first_table.names)

    background_code = min(dataset_codes[0] for dataset_codes in codes.values())
    class_names = {}
    for name, table in tables.items():
        class_names[name] = [
            _BACKGROUND_NAME if code == background_code and entry.name == _BACKGROUND_NAME else format_class_name(code)
            for code, entry in zip(codes[name], table.classes, strict=True)
        ]
    # 255 may be a class, the ignore value, or the foreground of a binary mask.
    white_names = [name for name in tables if WHITE_CODE in codes[name]]
    for name, dataset in datasets.items():
        if white_names and name not in white_names:
            is_white_binary = all(len(tables[white_name]) == 2 for white_name in white_names)
            if is_white_binary or WHITE_CODE in dataset.decoding.id_by_code:
                raise DatasetError(
                    f"The classes of {white_names[0]} ({_format_values(tables[white_names[0]])}) and {name} "
                    f"({_format_values(tables[name])}) cannot be matched by mask value. "
                    "Name them under `classes` in the dataset.yaml of each."
                )
    return class_names


def _build_table(datasets: Mapping[str, Dataset], class_names: _ClassNames) -> ClassTable:
    """Return the classes in order of appearance, with the mask values on whose meaning all datasets agree."""
    entries: dict[str, Class] = {}
    names_by_code = defaultdict[int, set[str | None]](set)  # None is the name of ignored values
    has_mask_values = not all(dataset.listing.drawn for dataset in datasets.values())
    for dataset_name, dataset in datasets.items():
        for entry, name in zip(dataset.table.classes, class_names[dataset_name], strict=True):
            first_entry = entries.setdefault(name, entry)
            entries[name] = replace(first_entry, group=first_entry.group or entry.group)
        if not (has_mask_values and dataset.listing.drawn):
            names_by_id = dict(enumerate(class_names[dataset_name]))
            for code, class_id in dataset.table.ids.items():
                names_by_code[code].add(names_by_id.get(class_id))

    labels = defaultdict(list)
    for code, names in names_by_code.items():
        if len(names) > 1:
            names.discard(None)  # 255 is ignored by default, even where no mask contains it
        if len(names) == 1:
            labels[names.pop()].append(decode_label(code))
    classes = []
    used_colors = set()
    for name, entry in sorted(entries.items(), key=lambda item: item[0] != _BACKGROUND_NAME):
        color = None if entry.color in used_colors else entry.color
        used_colors.add(color)
        classes.append(Class(name, tuple(labels[name]), color, entry.group))
    used_names = set(map(normalize_class_name, entries))
    ignored_names = [name for dataset in datasets.values() for name in dataset.table.ignored_classes]
    ignored_names = [name for name in dict.fromkeys(ignored_names) if normalize_class_name(name) not in used_names]
    return ClassTable(tuple(classes), tuple(labels[None]), tuple(ignored_names))


def _format_values(table: ClassTable) -> str:
    return ", ".join(str(label) for entry in table.classes for label in entry.labels)
