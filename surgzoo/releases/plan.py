"""Validates a model's dataset, settings and architecture card before any run of a release starts."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from surgzoo import registry
from surgzoo.data import open_dataset
from surgzoo.data.discovery import discover_dataset
from surgzoo.data.splits import Split
from surgzoo.errors import ConfigError, DatasetError
from surgzoo.evaluation.metrics import format_score
from surgzoo.hub.client import Repo
from surgzoo.releases.card_editing import read_card_file, render_pinned_card
from surgzoo.releases.catalog import CatalogEntry, strip_tag
from surgzoo.releases.holdout import make_release_split
from surgzoo.studies.grid import Overrides, StudyConfig
from surgzoo.studies.plan import Trial, make_plan


@dataclass(frozen=True)
class ModelPlan:
    """A validated model of the catalog, with its run and its destinations."""

    name: str
    entry: CatalogEntry
    trial: Trial
    split: Split
    repo: Repo
    card_path: Path

    @property
    def split_path(self) -> Path:
        """The file from which the run reads `split`."""
        return Path(self.trial.settings["split"])

    def format_summary(self) -> list[str]:
        progress = "finished" if self.trial.scores_path.exists() else "to train"
        registered_address = read_card_file(self.card_path).weights.get(self.name)
        replacement = f", which now registers {registered_address}" if registered_address else ""
        task = f", task {self.entry.task}" if self.entry.task else ""
        frame_counts = ", ".join(f"{len(frames):,} {name}" for name, frames in self.split.frames_by_split.items())
        return [
            self.name,
            f"  Data     {self.trial.settings['data']}{task}",
            f"  Split    {frame_counts} frames, {self.split.method}",
            f"  Run      {self.trial.directory}, recipe {self.entry.recipe}; {progress}",
            f"  Minimum  {format_score('iou', self.entry.min_foreground_iou)} foreground IoU on the test set",
            f"  Hub      {self.repo.id}",
            f"  Card     {self.card_path}{replacement}",
        ]


@dataclass(frozen=True, kw_only=True)
class Planner:
    """The arguments of a release that all of its models share."""

    catalog_directory: Path
    output_directory: Path
    namespace: str
    settings: Overrides

    def plan_model(self, name: str, entry: CatalogEntry, data: str) -> ModelPlan:
        """Validate one model. Nothing is written."""
        settings = {"model": entry.model or strip_tag(name), "recipe": entry.recipe}
        if entry.task:
            settings["task"] = entry.task
        config = StudyConfig(data=data, variants={name: settings | entry.settings | self.settings})
        study_plan = make_plan(config, self.output_directory)
        (trial,) = study_plan.trials
        try:
            split = make_release_split(open_dataset(data, task=entry.task), study_plan.splits[0])
        except DatasetError as error:
            raise DatasetError(f"{name} cannot be tested on {data}. {error}") from error
        # The trial's hash covers the data and the default split, which determine this split.
        trial = replace(trial, settings=trial.settings | {"split": str(trial.get_sidecar_path(".split.json"))})

        repo = create_repo_address(self.namespace, name)
        card_path = (self.catalog_directory / (entry.card or _get_card_file_name(name))).resolve()
        _check_card_is_editable(card_path, name, repo)
        return ModelPlan(name, entry, trial, split, repo, card_path)


def create_repo_address(namespace: str, name: str) -> Repo:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    repo_id = f"{namespace}/{name}"
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise ConfigError(f"`namespace=` and the catalog give the invalid repository {repo_id!r}. {error}") from None
    return Repo.parse(repo_id)


def check_dataset_format(dataset_name: str, data: str) -> None:
    """Raise if `dataset_name` is a dataset plugin, and `data` is some other dataset."""
    if dataset_name not in registry.list_plugins("dataset"):
        return
    actual_format = discover_dataset(data).format
    if actual_format != dataset_name:
        raise DatasetError(
            f"{data} is given as the dataset {dataset_name}, but it has the format {actual_format!r}. "
            "Pass that dataset in its official layout, from which its split, license and credit are known."
        )


def _get_card_file_name(name: str) -> str:
    """Return the file name of the decoder's card, which several decoders may share."""
    decoder = name.partition("_")[0]
    return Path(registry.load("card", decoder)).name if decoder in registry.list_plugins("card") else f"{decoder}.md"


def _check_card_is_editable(path: Path, name: str, repo: Repo) -> None:
    if not path.is_file():
        raise ConfigError(f"The card of {name}, {path}, does not exist. Create it, or set `card` in the catalog.")
    if not os.access(path.parent, os.W_OK):
        raise ConfigError(f"The card of {name} is in {path.parent}, which is not writable. Release from a checkout.")
    render_pinned_card(path, name, repo)
