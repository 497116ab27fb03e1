"""Matches a dataset's classes to a trained model's: by name, or by mask value if either side has no names."""

from dataclasses import replace

from surgzoo.classes import IGNORE_INDEX, ClassTable, encode_label, normalize_class_name
from surgzoo.data.class_inference import WHITE_CODE
from surgzoo.data.dataset import Dataset
from surgzoo.data.manifest import format_alternatives
from surgzoo.errors import DatasetError

_NO_MATCH = -1


def convert_to_model_classes(dataset: Dataset, model_table: ClassTable) -> Dataset:
    """Remap an unmapped `dataset` to the model's class ids. The model's class mapping overrides dataset.yaml's."""
    if _has_class_mapping(model_table) and dataset.listing.classes:
        model_ids = match_by_name(dataset.table, model_table)
        if model_ids:
            return dataset.remap_classes(model_table, model_ids, _find_unknown_ids(dataset, model_table))
    dataset = dataset.apply_class_mapping(dataset.listing.choice)
    if not model_table.ids and len(dataset.table) == len(model_table):  # the model has only numbered classes
        return dataset
    model_ids = match_classes(dataset, model_table)
    unscored_ids = _find_ignored_ids(dataset, model_table, model_ids)
    unknown_ids = _find_unknown_ids(dataset, model_table)
    return replace(dataset.remap_classes(model_table, model_ids, unknown_ids), unscored_ids=unscored_ids)


def match_classes(dataset: Dataset, model_table: ClassTable) -> list[int]:
    """Return the model's class id, or `IGNORE_INDEX`, for each class of the dataset."""
    table = dataset.table
    has_names = bool(dataset.listing.classes) or table.has_custom_names
    ids_by_name = match_by_name(table, model_table) if has_names else None
    if ids_by_name:
        return ids_by_name
    if not (table.has_custom_names and model_table.has_custom_names):
        ids_by_value = None if dataset.listing.drawn else _match_by_value(table, model_table)
        model_ids = _match_binary(table, model_table, ids_by_value) or ids_by_value
        if model_ids:
            return model_ids

    if has_names:
        hint = "In dataset.yaml, use `classes`, `merge` or `keep` to obtain the model's class names."
    else:
        values = ", ".join(str(label) for entry in table.classes for label in entry.labels)
        hint = (
            f"Its masks contain {values}. In dataset.yaml, list the model's class names in `classes`, "
            "or the extra values in `ignore`."
        )
    raise DatasetError(
        f"The model's classes ({', '.join(model_table.names)}) do not match the dataset's "
        f"({', '.join(table.names)}). {hint}"
    )


def _has_class_mapping(table: ClassTable) -> bool:
    """Whether `table` is the result of `keep`, `merge` or `ignore`."""
    return any(entry.members for entry in table.classes)


def _find_unknown_ids(dataset: Dataset, model_table: ClassTable) -> list[int]:
    """Return the ids of the model's classes that a training dataset did not label, and that `dataset` lacks too."""
    if not (dataset.table.has_custom_names or dataset.listing.drawn):
        return []
    names = {normalize_class_name(name) for entry in dataset.table.classes for name in (entry.name, *entry.sources)}
    return [
        class_id
        for class_id, entry in enumerate(model_table.classes)
        if entry.is_partial and not names.issuperset(map(normalize_class_name, entry.sources))
    ]


def _find_ignored_ids(dataset: Dataset, model_table: ClassTable, model_ids: list[int]) -> tuple[int, ...]:
    """Return the model's class ids that have no ground truth, because the dataset ignores their name or value."""
    table = dataset.table
    # A class of a union also lacks labels if its datasets disagree on their meaning.
    labeled_ids = {
        class_id for entry, class_id in zip(table.classes, model_ids, strict=True) if entry.labels or dataset.parts
    }
    ignored_names = {normalize_class_name(name) for name in table.ignored_classes}
    ignored_names |= {normalize_class_name(entry.name) for entry in table.classes if not entry.labels}
    ignored_ids = []
    for class_id, entry in enumerate(model_table.classes):
        is_name_ignored = normalize_class_name(entry.name) in ignored_names
        is_value_ignored = {table.ids.get(encode_label(label)) for label in entry.labels} == {IGNORE_INDEX}
        if class_id not in labeled_ids and (is_name_ignored or is_value_ignored):
            ignored_ids.append(class_id)
    return tuple(ignored_ids)


def match_by_name(table: ClassTable, model_table: ClassTable) -> list[int] | None:
    id_by_name = {name: class_id for class_id, name in enumerate(model_table.names)}
    if not _has_class_mapping(table):
        for class_id, entry in enumerate(model_table.classes):
            id_by_name |= dict.fromkeys(entry.members, class_id)
    id_by_name |= dict.fromkeys(model_table.ignored_classes, IGNORE_INDEX)
    id_by_normalized_name = {normalize_class_name(name): class_id for name, class_id in id_by_name.items()}
    model_ids = [
        id_by_name.get(name, id_by_normalized_name.get(normalize_class_name(name), _NO_MATCH)) for name in table.names
    ]
    return None if _NO_MATCH in model_ids else model_ids


def _match_by_value(table: ClassTable, model_table: ClassTable) -> list[int] | None:
    id_by_code = dict(model_table.ids)
    if id_by_code.get(WHITE_CODE) == IGNORE_INDEX and not model_table.ignored_classes:  # ignored only by default
        del id_by_code[WHITE_CODE]
    model_ids = []
    for entry in table.classes:
        matches = {id_by_code.get(encode_label(label), _NO_MATCH) for label in entry.labels} or {IGNORE_INDEX}
        model_ids.append(matches.pop() if len(matches) == 1 else _NO_MATCH)
    return None if _NO_MATCH in model_ids else model_ids


def _match_binary(table: ClassTable, model_table: ClassTable, ids_by_value: list[int] | None) -> list[int] | None:
    """Match background to background, unless the dataset has no names and its mask values match one to one."""
    if len(table) != 2 or len(model_table) != 2:
        return None
    if ids_by_value and not table.has_custom_names:
        if sorted(ids_by_value) == [0, 1]:
            return None
        if all(entry.labels for entry in table.classes):
            # The model merged or ignored classes, and the second value could be one of them.
            background, foreground = (entry.labels[0] for entry in table.classes)
            alternatives = {
                f"classes: [{', '.join(model_table.names)}]": f"{foreground} is the model's foreground",
                f"classes: [{{name: NAME, value: {background}}}, ...]": "the training classes, with their values",
            }
            raise DatasetError(
                f"The masks contain only {background} and {foreground}, which could be binary masks or two of the "
                f"training classes. Add one line to dataset.yaml:{format_alternatives(alternatives)}"
            )
    return [0, 1] if table.background == model_table.background else [1, 0]
