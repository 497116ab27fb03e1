"""Gives a dataset the class ids of the model that a run starts from."""

from collections.abc import Sequence
from dataclasses import replace

from surgzoo.classes import ClassTable
from surgzoo.data import Dataset
from surgzoo.data.class_matching import match_classes
from surgzoo.errors import ConfigError, SurgzooError

type AlignedDataset = tuple[Dataset, list[int] | None]  # with the new id of each of its original classes


def align_to_saved_model(dataset: Dataset, table: ClassTable) -> AlignedDataset:
    """Apply the class order of a saved model. If its classes differ, the ids are None and it needs a new head."""
    class_ids = find_class_ids(table, dataset)
    return (_reorder_classes(dataset, class_ids) if class_ids else dataset), class_ids


def align_to_instance(dataset: Dataset, table: ClassTable) -> AlignedDataset:
    """Apply the class order and the class names of a `Model` instance, whose head is never replaced."""
    if class_ids := find_class_ids(table, dataset):
        return _reorder_classes(dataset, class_ids, table.names if table.has_custom_names else None), class_ids
    fix = f"Create it with class_names={dataset.table.names}, which gives a saved model a new head"
    if table.has_custom_names and not dataset.table.has_custom_names:
        fix += ", or name the dataset's classes under `classes` in dataset.yaml"
    raise ConfigError(
        f"The Model instance has the classes ({', '.join(table.names)}), but the dataset has "
        f"({', '.join(dataset.table.names)}). {fix}."
    )


def align_to_run(dataset: Dataset, table: ClassTable, saved_ids: list[int] | None) -> AlignedDataset:
    """Repeat the alignment of a resumed run. Without `saved_ids`, its classes have the dataset's names."""
    class_ids = saved_ids or [table.get_class_id(name) for name in dataset.table.names]
    return _reorder_classes(dataset, class_ids, table.names), class_ids


def find_class_ids(table: ClassTable, dataset: Dataset) -> list[int] | None:
    """Return the id in a model's `table` of each class of `dataset`, if both have the same classes in any order."""
    all_class_ids = list(range(len(table)))
    if not table.ids:  # the model knows only the number of its classes
        return all_class_ids if len(table) == len(dataset.table) else None
    try:
        class_ids = match_classes(dataset, table)
    except SurgzooError:
        return None
    return class_ids if sorted(class_ids) == all_class_ids else None


def _reorder_classes(dataset: Dataset, new_ids: list[int], names: Sequence[str] | None = None) -> Dataset:
    """Return `dataset` with class `i` renumbered to `new_ids[i]`, and with `names` in the new order, if given."""
    classes = [dataset.table.classes[new_ids.index(class_id)] for class_id in range(len(new_ids))]
    if names:
        classes = [replace(entry, name=name) for entry, name in zip(classes, names, strict=True)]
    return dataset.remap_classes(replace(dataset.table, classes=tuple(classes)), new_ids)
