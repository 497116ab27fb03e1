"""The study file: its schema, its validation and its expansion into settings."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from surgzoo import schema
from surgzoo.data.discovery import is_local_dataset
from surgzoo.data.sources import DataSources, list_sources, simplify_sources
from surgzoo.data.splits import Seed
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.schema import Range
from surgzoo.utils.files import PathLike, get_resource_directory, read_yaml

MAX_RUNS = 10_000

# The training settings that a study controls, and the key or parameter that replaces each.
_RESERVED_KEYS = {"seed": "`seeds`", "fold": "`folds`", "folds": "`folds`", "data": "`data`", "device": "`devices=`"}

Overrides = dict[str, Any]  # settings of `train`; keys may be dotted


@dataclass(frozen=True)
class StudyConfig:
    """The content of a study file."""

    title: str = "Study"
    data: str | list[str] | None = None
    settings: Overrides = field(default_factory=dict)  # shared by all runs
    variants: dict[str, Overrides | None] = field(default_factory=dict)  # each is crossed with every point of `grid`
    grid: dict[str, list[Any]] = field(default_factory=dict)
    exclude: list[Overrides] = field(default_factory=list)
    best_of: dict[str, list[Any]] = field(default_factory=dict)  # tuned on the validation set, for each setting
    baseline: str | None = None
    seeds: Annotated[int, Range(1, MAX_RUNS)] | list[Seed] = 1
    folds: Annotated[int, Range(2, 1000)] | None = None

    def __post_init__(self) -> None:
        self._validate_axes()  # first, since it bounds the cost of the expansion
        for rule in self.exclude:
            if not any(_matches_rule(overrides, rule) for _, overrides in self._iterate_combinations()):
                raise ConfigError(f"The `exclude` rule {rule} matches no setting. Correct or remove it.")
        labels = self.expand_settings().keys()
        if not labels:
            raise ConfigError("`exclude` matches every setting. Remove or narrow a rule.")
        if self.baseline and self.baseline not in labels:
            raise create_unknown_name_error("baseline", self.baseline, labels)

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.seeds)) if isinstance(self.seeds, int) else self.seeds

    @property
    def variant_keys(self) -> set[str]:
        return {key for variant in self.variants.values() for key in variant or ()}

    @property
    def varied_keys(self) -> set[str]:
        return self.variant_keys | self.grid.keys() | self.best_of.keys()

    def expand_settings(self) -> dict[str, Overrides]:
        """Return the settings to compare, by label."""
        return {
            label: self.settings | overrides
            for label, overrides in self._iterate_combinations()
            if not any(_matches_rule(overrides, rule) for rule in self.exclude)
        }

    def expand_choices(self) -> dict[str, Overrides]:
        """Return the combinations of `best_of`, by label. Without `best_of` there is one, which is empty."""
        return {_format_point(choice): choice for choice in _expand_grid(self.best_of)}

    def _validate_axes(self) -> None:
        for key in (self.varied_keys | self.settings.keys()) & _RESERVED_KEYS.keys():
            raise ConfigError(f"The study controls the setting `{key}`. Use {_RESERVED_KEYS[key]} instead.")
        axes = self.grid | self.best_of | {"seeds": self.seed_list}
        for key, values in axes.items():
            if not values or len(set(map(repr, values))) < len(values):
                raise ConfigError(f"`{key}`: expected at least one value and no duplicates, got {values!r:.200}.")
        for key in (self.grid.keys() & self.best_of.keys()) | (self.variant_keys & axes.keys()):
            raise ConfigError(f"`{key}` is varied twice. Keep it in one of `variants`, `grid` and `best_of`.")
        run_count = (len(self.variants) or 1) * math.prod(map(len, axes.values())) * (self.folds or 1)
        if run_count > MAX_RUNS:
            raise ConfigError(f"The study exceeds the limit of {MAX_RUNS:,} runs. Split it into several studies.")

    def _iterate_combinations(self) -> Iterator[tuple[str, Overrides]]:
        variants = self.variants or {"": {}}
        for (name, variant), point in itertools.product(variants.items(), _expand_grid(self.grid)):
            # The label is part of a run's directory name, so the fallback must not change.
            label = ", ".join(filter(None, (name, _format_point(point)))) or "as set"
            yield label, (variant or {}) | point


def read_study_config(
    file: PathLike,
    settings: Overrides,
    *,
    data: DataSources | None = None,
    seeds: int | None = None,
    folds: int | None = None,
) -> StudyConfig:
    """Read a study file, or a bundled study by name. `settings` and the arguments that are not None override it."""
    path = _locate_study_file(file)
    config = schema.parse(StudyConfig, read_yaml(path), str(path))
    if data is None and config.data:
        data = [
            str(path.parent / Path(source).expanduser()) if is_local_dataset(source) else source
            for source in list_sources(config.data)
        ]
    if data is not None:
        data = simplify_sources(data)
    for key in settings.keys() & config.varied_keys:
        raise ConfigError(
            f"The study varies `{key}`, so the override `{key}={settings[key]}` is not allowed. Edit a copy of {path}."
        )
    arguments = {"data": data, "seeds": seeds, "folds": folds, "settings": config.settings | settings}
    overrides = {key: value for key, value in arguments.items() if value is not None}
    return schema.parse(StudyConfig, vars(config) | overrides, "The study")


def _locate_study_file(file: PathLike) -> Path:
    path = Path(file).expanduser()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    bundled_paths = {path.stem: path for path in get_resource_directory("studies").glob("*.yaml")}
    if str(file) not in bundled_paths:
        raise create_unknown_name_error("study", file, bundled_paths)
    return bundled_paths[str(file)]


def _matches_rule(overrides: Overrides, rule: Overrides) -> bool:
    return rule.items() <= overrides.items()


def _expand_grid(axes: dict[str, list[Any]]) -> list[Overrides]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _format_point(point: Overrides) -> str:
    terms = []
    for key, value in point.items():
        text = value if isinstance(value, str) else json.dumps(value)
        terms.append(text if key == "model" else f"{key}={text}")
    return ", ".join(terms)
