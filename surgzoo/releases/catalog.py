"""The catalog file, which lists the models to release."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path

from surgzoo import schema
from surgzoo.data.splits import SplitOptions
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.schema import Fraction
from surgzoo.studies.grid import Overrides
from surgzoo.utils.files import read_yaml

_NAME_PATTERN = re.compile(r"[a-z0-9]+_[a-z0-9_]+(\.[a-z0-9_]+)?")

# The training settings that a release controls, and what determines each.
_RESERVED_SETTINGS = {
    **{option.name: "a release makes its own split" for option in fields(SplitOptions)},
    **{key: f"it is a key of the catalog entry, `{key}`" for key in ("model", "task", "recipe")},
    "data": "`data=` gives the datasets",
    "device": "`devices=` gives the devices",
    "seed": "a choice among seeds would bias the test score",
}


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    """How one model is trained, and the test score that it must reach."""

    dataset: str  # a key of `data=`
    task: str | None = None
    recipe: str = "default"
    min_foreground_iou: Fraction
    model: str | None = None  # the entry's name with the tag of the encoder weights, instead of the entry's own tag
    settings: Overrides = field(default_factory=dict)
    card: str | None = None  # relative to the catalog; defaults to the file name of the decoder's card

    def __post_init__(self) -> None:
        check_settings(self.settings)


@dataclass(frozen=True)
class Catalog:
    """The content of a catalog file."""

    models: dict[str, CatalogEntry]  # by the name that the weights are registered as

    def __post_init__(self) -> None:
        if not self.models:
            raise ConfigError("`models`: expected at least one entry.")
        for name, entry in self.models.items():
            if not _NAME_PATTERN.fullmatch(name):
                raise ConfigError(f"`models`: expected lowercase <decoder>_<encoder>[.<tag>] keys, got {name!r:.100}.")
            if entry.model and strip_tag(entry.model) != strip_tag(name):
                raise ConfigError(f"{name}: expected a `model` of the form {strip_tag(name)}.TAG, got {entry.model!r}.")

    def check_dataset_names(self, names: Collection[str]) -> None:
        """Raise unless there are `names`, and a model uses each of them."""
        catalog_names = sorted({entry.dataset for entry in self.models.values()})
        if not names:
            raise ConfigError(
                f"`data=` names no dataset. Give the path of at least one of: {', '.join(catalog_names)}."
            )
        for name in names:
            if name not in catalog_names:
                error = create_unknown_name_error("dataset", name, catalog_names)
                raise ConfigError(f"No model of the catalog uses a dataset in `data=`. {error}")


def read_catalog(path: Path) -> Catalog:
    return schema.parse(Catalog, read_yaml(path), str(path))


def check_settings(settings: Overrides) -> None:
    """Raise for a training setting that the release controls."""
    for key in settings:
        if cause := _RESERVED_SETTINGS.get(key.replace("-", "_")):
            raise ConfigError(f"The setting `{key}` is not allowed, since {cause}. Remove it.")


def strip_tag(name: str) -> str:
    return name.partition(".")[0]
