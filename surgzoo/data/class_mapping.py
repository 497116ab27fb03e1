"""Remaps a class table with the `keep`, `merge` and `ignore` options."""

from collections import defaultdict
from dataclasses import dataclass, replace

from surgzoo.classes import IGNORE_INDEX, Class, ClassTable, normalize_class_name
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.schema import to_list

ClassNames = str | list[str]

# A mapping target is the name of the new class, None for an ignored class, or this.
_KEEP_NAME = ""


@dataclass(frozen=True, kw_only=True)
class ClassMapping:
    """Classes to keep, merge and ignore. A group name selects all of its classes."""

    keep: ClassNames | None = None  # if set, every class that no option names becomes background
    merge: dict[str, ClassNames] | None = None  # each new class, and the classes that it replaces
    ignore: ClassNames | None = None

    @property
    def is_active(self) -> bool:
        return bool(self.keep or self.merge or self.ignore)

    def apply(self, table: ClassTable) -> tuple[ClassTable, list[int]]:
        """Return the new table, and the new id of each class in `table`."""
        explicit_targets = self._resolve_targets(table)
        if table.background is None:
            background_name = "background"
        else:
            background_name = explicit_targets.get(table.background) or table.names[table.background]

        targets = []
        members = defaultdict[str | None, list[Class]](list)
        for class_id, entry in enumerate(table.classes):
            target = explicit_targets.get(class_id, background_name if self.keep else entry.name)
            targets.append(target)
            members[target].append(entry)
        ignored_classes = members[None]
        new_names = [name for name in members if name is not None]
        new_names.sort(key=lambda name: name != background_name)
        if len(new_names) < 2:
            raise ConfigError(
                f"`keep`, `merge` and `ignore` leave fewer than two classes: {new_names}. Keep at least two, "
                "including the background."
            )

        new_table = replace(
            table,
            classes=tuple(_merge_classes(name, members[name], name == background_name) for name in new_names),
            ignore=(*table.ignore, *(label for entry in ignored_classes for label in entry.labels)),
            ignored_classes=(*table.ignored_classes, *(name for entry in ignored_classes for name in entry.sources)),
        )
        new_ids = [IGNORE_INDEX if target is None else new_names.index(target) for target in targets]
        return new_table, new_ids

    def _resolve_targets(self, table: ClassTable) -> dict[int, str | None]:
        """Return the target of each class id that an option selects. A class name takes precedence over its group."""
        merge = self.merge or {}
        rules: list[tuple[str, str | None]] = []
        for new_name, old_names in merge.items():
            rules += [(name, new_name) for name in to_list(old_names)]
        rules += [(name, None) for name in to_list(self.ignore)]
        rules += [(name, _KEEP_NAME) for name in to_list(self.keep) if name not in merge]

        class_targets: dict[int, str | None] = {}
        group_targets: dict[int, str | None] = {}
        for name, rule_target in rules:
            class_ids, is_group = _select_classes(table, name)
            targets = group_targets if is_group else class_targets
            for class_id in class_ids:
                class_name = table.names[class_id]
                target = class_name if rule_target == _KEEP_NAME else rule_target
                if targets.setdefault(class_id, target) != target:
                    raise ConfigError(
                        f"The class {class_name!r} is named twice in `keep`, `merge` and `ignore`. "
                        "Name it once; to keep a merged class, use its new name."
                    )
        return group_targets | class_targets


def _select_classes(table: ClassTable, name: str) -> tuple[list[int], bool]:
    """Return the class ids that `name` selects, and whether it is a group name."""
    if name in table.names:
        return [table.names.index(name)], False
    if class_ids := _find_matching_indices(table.names, name):
        return class_ids, False
    group_names = [entry.group or "" for entry in table.classes]
    if class_ids := _find_matching_indices(group_names, name):
        return class_ids, True
    raise create_unknown_name_error("class or group", name, {*table.names, *filter(None, group_names)})


def _find_matching_indices(candidates: list[str], name: str) -> list[int]:
    normalized_name = normalize_class_name(name)
    return [
        index
        for index, candidate in enumerate(candidates)
        if candidate and normalize_class_name(candidate) == normalized_name
    ]


def _merge_classes(name: str, members: list[Class], is_background: bool) -> Class:
    groups = {entry.group for entry in members}
    return Class(
        name,
        labels=tuple(label for entry in members for label in entry.labels),
        color=None if is_background else members[0].color,
        group=groups.pop() if len(groups) == 1 else None,
        members=tuple(source for entry in members for source in entry.sources),
        is_partial=not is_background and any(entry.is_partial for entry in members),
    )
