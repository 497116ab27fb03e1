"""Expands a study into runs, and validates all of them before the first one starts."""

import hashlib
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from surgzoo.checkpoint.directory import CONFIG_NAME, WEIGHTS_NAME, locate_model_directory
from surgzoo.classes import ClassTable
from surgzoo.data import Dataset, Frame
from surgzoo.data.fingerprint import compute_fingerprint, compute_v1_fingerprints
from surgzoo.data.resolution import raise_if_invalid
from surgzoo.data.sources import DataSources, format_sources
from surgzoo.data.splits import SETTINGS_NAME, Split, find_unused_options
from surgzoo.data.validation import DataOptions, validate_dataset
from surgzoo.errors import ConfigError, DatasetError, SurgzooError, format_unused_setting
from surgzoo.model.encoder_checkpoint import fetch_encoder_checkpoint
from surgzoo.model.names import is_saved_model
from surgzoo.studies.grid import Overrides, StudyConfig
from surgzoo.training.distillation import prepare_distillation
from surgzoo.training.fine_tuning_split import get_explicit_method
from surgzoo.training.initial_model import resolve_head_args, validate_model_settings
from surgzoo.training.settings import Settings, resolve_settings
from surgzoo.training.unused_settings import find_unused_settings
from surgzoo.utils.files import compute_sha256, write_files
from surgzoo.utils.text import format_count

_CONTENT_SUFFIX = ".content"
_MAX_DIRECTORY_NAME_LENGTH = 80

# Studies were stored before these settings existed, so they are part of a run's hash only when they are set.
_HASHED_IF_SET = (
    "balance_videos",
    "ema",
    "encoder_weights",
    "epoch_repeats",
    "feature_crop",
    "feature_views",
    "layer_decay",
    "min_epoch_size",
    "repeat_threshold",
    "teacher",
    "teacher_temperature",
    "unlabelled",
    "unlabelled_count",
    "unlabelled_fraction",
)


@dataclass(frozen=True)
class Trial:
    """One training run of a study."""

    setting_label: str  # the label of the setting
    choice: str  # the label of the `best_of` values
    seed: int
    fold: int | None
    settings: Overrides
    directory: Path
    content_id: str  # a hash of the settings, the data, the split and the initial weights

    def __str__(self) -> str:
        terms = [self.setting_label, self.choice, f"seed {self.seed}"]
        if self.fold is not None:
            terms.append(f"fold {self.fold}")
        return ", ".join(filter(None, terms))

    @property
    def scores_path(self) -> Path:
        """The path of the scores, which exists once the run has finished."""
        return self.directory / "scores.json"

    @property
    def has_v1_directory(self) -> bool:
        """Whether the run's directory was named by format version 1, which hashed less of the content."""
        return not self.directory.name.endswith(self.content_id)

    def get_sidecar_path(self, suffix: str) -> Path:
        """Return the path of a file next to the run's directory, such as its log."""
        return self.directory.with_suffix(suffix)


@dataclass(frozen=True)
class StudyPlan:
    """The validated runs of a study, in execution order."""

    config: StudyConfig
    trials: list[Trial]
    table: ClassTable
    splits: list[Split]
    frames_by_key: dict[str, Frame]

    def migrate_runs(self) -> None:
        """Record the current content id of each run of format version 1, so that a later change is detected."""
        v1_trials = [trial for trial in self.trials if trial.has_v1_directory]
        write_files({trial.get_sidecar_path(_CONTENT_SUFFIX): trial.content_id.encode() for trial in v1_trials})

    def format_summary(self) -> list[str]:
        config = self.config
        labels = config.expand_settings().keys()
        choices = config.expand_choices().keys()
        shared_settings = ", ".join(f"{key}={value}" for key, value in config.settings.items())
        lines = [config.title, f"Data     {format_sources(config.data or ())}"]
        lines += [f"Split    {_format_split(split)}" for split in self.splits]
        lines.append(f"Shared   {shared_settings or 'the default settings'}")
        lines += [f"Setting  {label}" for label in labels]
        if config.best_of:
            lines.append(f"Best of  {'; '.join(choices)}")

        counts = {"choice": len(choices), "seed": len(config.seed_list), "fold": config.folds or 1}
        factors = [format_count(len(labels), "setting")]
        factors += [format_count(count, noun) for noun, count in counts.items() if count > 1]
        finished_count = sum(trial.scores_path.exists() for trial in self.trials)
        lines.append(f"Runs     {len(self.trials):,} = {' x '.join(factors)}; {finished_count:,} finished")
        return lines


def make_plan(config: StudyConfig, output_directory: Path) -> StudyPlan:
    """Validate every setting and split of `config`, and return its runs. Nothing is written."""
    if not config.data:
        raise ConfigError("The study has no dataset. Pass `data=`, or add `data:` to the study file.")
    planner = _Planner(config, output_directory)
    choices = config.expand_choices()
    first_choice = next(iter(choices))
    folds: list[int | None] = list(range(config.folds)) if config.folds else [None]
    trials = []
    for (label, setting), choice, fold in itertools.product(config.expand_settings().items(), choices, folds):
        # Building the model is slow, so it is validated once per setting.
        validates_model = choice == first_choice and fold == folds[0]
        trials += planner.create_trials(label, choice, fold, setting | choices[choice], validates_model)

    if not any(trial.has_v1_directory for trial in trials):  # format version 1 allowed settings without effect
        planner.raise_for_unused_settings()
    datasets = list(planner.datasets.values())
    if len({tuple(data.dataset.table.names) for data in datasets}) > 1:
        raise ConfigError("The settings have different classes, so they cannot be ranked. Use one study per task.")

    # Each seed and fold finishes for all settings before the next, so an interrupted study still has comparisons.
    trials.sort(key=lambda trial: (config.seed_list.index(trial.seed), trial.fold or 0))
    splits = [dataset.split for dataset in datasets]
    frames_by_key = {
        frame.key: frame for split in splits for frames in split.frames_by_split.values() for frame in frames
    }
    return StudyPlan(config, trials, datasets[0].dataset.table, splits, frames_by_key)


class _ValidatedData(NamedTuple):
    dataset: Dataset
    split: Split
    fingerprint: str  # of the content and the split
    v1_fingerprints: list[str]
    pixel_counts: np.ndarray  # of the training frames


class _Planner:
    """Creates trials, and caches the dataset validation and the model hashes that they share."""

    def __init__(self, config: StudyConfig, output_directory: Path) -> None:
        self.datasets: dict[str, _ValidatedData] = {}  # by the repr of their options
        self._config = config
        self._output_directory = output_directory
        self._hash_model = cache(_hash_saved_model)
        self._hash_encoder_weights = cache(_hash_encoder_weights)
        self._distillation_hashes: dict[str, str] = {}
        # For each key and value: the error of each run on which it has no effect, and None for any other run.
        self._unused_errors = defaultdict[tuple[str, str], set[str | None]](set)

    def create_trials(
        self, label: str, choice: str, fold: int | None, overrides: Overrides, validates_model: bool
    ) -> list[Trial]:
        """Validate one combination of setting, choice and fold, and return a trial for each seed."""
        if fold is not None:
            overrides = overrides | {"fold": fold, "folds": self._config.folds}
        overrides = overrides | {"data": self._config.data}
        try:
            settings = resolve_settings(None, overrides)
            options = DataOptions(**{field.name: getattr(settings, field.name) for field in fields(DataOptions)})
            data = self._get_validated_data(settings, options)
            if not settings.model:
                raise ConfigError("It has no `model`. Add one under `settings`, `variants` or `grid`.")
            unused_causes = find_unused_settings(settings, data.pixel_counts) | find_unused_options(options, data.split)
            encoder_weights_hash = self._hash_encoder_weights(settings.get_used_encoder_weights())
            distillation_hash = self._hash_distillation(settings, data) if settings.unlabelled else None
            if validates_model:
                with torch.device("meta"):
                    validate_model_settings(
                        settings.model, resolve_head_args(settings.model, settings, data.dataset.table)
                    )
        except SurgzooError as error:
            error_type = DatasetError if isinstance(error, DatasetError) else ConfigError
            raise error_type(f"The setting {label!r} cannot run. {error}") from error

        # The directory name includes a hash of all inputs of the run, so a stale result is never reused.
        hashed_settings = replace(settings, data=None, workers=None, encoder_weights=encoder_weights_hash)
        if settings.unlabelled:
            hashed_settings = replace(hashed_settings, unlabelled=distillation_hash, teacher=None)
        settings_text = hashed_settings.to_yaml(omit_if_default=_HASHED_IF_SET).decode()
        content_id = _hash_text(settings_text + data.fingerprint + self._hash_model(settings.model))
        v1_ids = [_hash_text(settings_text + fingerprint) for fingerprint in data.v1_fingerprints]
        setting_directory = self._output_directory / "runs" / _make_directory_name(label, choice)
        used_overrides = self._drop_unused_settings(overrides, unused_causes)
        if encoder_weights_hash:  # as an absolute path, like `data` and `model`
            used_overrides["encoder_weights"] = settings.encoder_weights
        if settings.unlabelled:
            used_overrides |= {"unlabelled": settings.unlabelled, "teacher": settings.teacher}
        # All runs must share the split, but the default one adapts to the training videos of a fine-tuned model.
        explicit_method = get_explicit_method(options, data.split) if settings.has_saved_model() else None
        trials = []
        for seed in self._config.seed_list:
            name = f"seed{seed}" if fold is None else f"seed{seed}-fold{fold}"
            directory = _find_run_directory(setting_directory / name, content_id, v1_ids)
            arguments = used_overrides | {"data": settings.data, "model": settings.model, "seed": seed}
            if explicit_method and not (directory / SETTINGS_NAME).exists():  # a started run has its split
                arguments["split"] = explicit_method
            trials.append(Trial(label, choice, seed, fold, arguments, directory, content_id))
        return trials

    def raise_for_unused_settings(self) -> None:
        """Raise for a value that has no effect on any of the runs that have it."""
        for errors in self._unused_errors.values():
            if None not in errors:
                raise ConfigError(f"In every run of the study, {errors.pop()}")

    def _hash_distillation(self, settings: Settings, data: _ValidatedData) -> str:
        cache_key = settings.teacher, settings.unlabelled, settings.unlabelled_count, data.fingerprint
        if repr(cache_key) not in self._distillation_hashes:
            distillation = prepare_distillation(replace(settings, device="cpu"), data.dataset, data.split)
            self._distillation_hashes[repr(cache_key)] = distillation.fingerprint
        return self._distillation_hashes[repr(cache_key)]

    def _get_validated_data(self, settings: Settings, options: DataOptions) -> _ValidatedData:
        cache_key = repr(options)
        if cache_key not in self.datasets:
            self.datasets[cache_key] = _validate_data(settings.data or (), options)
        return self.datasets[cache_key]

    def _drop_unused_settings(self, overrides: Overrides, unused_causes: dict[str, str]) -> Overrides:
        """Return `overrides` without the keys that have no effect on this run, which `train` would reject."""
        used_overrides = {}
        for key, value in overrides.items():
            cause = unused_causes.get(key.replace("-", "_"))
            error = format_unused_setting(key, value, cause) if cause else None
            self._unused_errors[key, repr(value)].add(error)
            if not cause:
                used_overrides[key] = value
        return used_overrides


def _validate_data(data: DataSources, options: DataOptions) -> _ValidatedData:
    validation = validate_dataset(data, options, allows_unused=True)
    dataset = raise_if_invalid(data, validation.dataset, validation.problems)
    if not validation.split:
        raise DatasetError(validation.split_error)
    if not validation.split.val:
        raise ConfigError(
            f"A study needs a validation set, and the split {options.split} has none. "
            "Choose another, and then use `surgzoo train --split all` for the final fit."
        )
    split_text = ascii(validation.split.to_json())
    v1_fingerprints = [fingerprint + split_text for fingerprint in compute_v1_fingerprints(dataset)]
    fingerprint = compute_fingerprint(dataset) + split_text
    pixel_counts = dataset.count_pixels(validation.split.train)
    return _ValidatedData(dataset, validation.split, fingerprint, v1_fingerprints, pixel_counts)


def _format_split(split: Split) -> str:
    counts = ", ".join(f"{len(frames):,} {name}" for name, frames in split.frames_by_split.items())
    return f"{split.method}: {counts} frames"


def _make_directory_name(label: str, choice: str) -> str:
    slug = re.sub(r"\W+", "-", f"{label} {choice}".lower(), flags=re.ASCII).strip("-")
    return slug[:_MAX_DIRECTORY_NAME_LENGTH] or "run"


def _find_run_directory(prefix: Path, content_id: str, v1_ids: list[str]) -> Path:
    """Return an existing directory of format version 1 whose content is unchanged, or else the current name."""
    for v1_id in v1_ids:
        directory = Path(f"{prefix}-{v1_id}")
        content_id_path = directory.with_suffix(_CONTENT_SUFFIX)
        if directory.is_dir() and (not content_id_path.exists() or content_id_path.read_text() == content_id):
            return directory
    return Path(f"{prefix}-{content_id}")


def _hash_saved_model(model: str) -> str:
    """Return the digests of a saved model's config and weights, or "" for an architecture name."""
    if not is_saved_model(model):
        return ""
    directory = locate_model_directory(model)
    return "".join(compute_sha256(directory / name) for name in (CONFIG_NAME, WEIGHTS_NAME))


def _hash_encoder_weights(location: str | None) -> str | None:
    return None if location is None else fetch_encoder_checkpoint(location).sha256


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
