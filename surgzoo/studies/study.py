"""The public function `study`."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, overload

from surgzoo import schema
from surgzoo.data.sources import DataSources
from surgzoo.studies.execution import check_output_directory, create_executor
from surgzoo.studies.grid import read_study_config
from surgzoo.studies.plan import StudyPlan, make_plan
from surgzoo.studies.plots import draw_classes, draw_ranking
from surgzoo.studies.ranking import rank_settings
from surgzoo.studies.report import build_ranking_table, format_notes, render_csv, render_latex, render_markdown
from surgzoo.studies.results import DryRunResult, RunFailure, StudyResult
from surgzoo.utils.console import console, format_table
from surgzoo.utils.files import PathLike, encode_json, write_files
from surgzoo.utils.overwrite import Conflict, OutputDirectory, compute_input_id

STUDY_CONFIG_NAME = "surgzoo-study.json"

_RESULT_NAMES = ("results.md", "results.csv", "results.tex", "results.json", "ranking.png", "classes.png")
_INPUT_ID = compute_input_id("study")  # constant, since the results depend only on the runs in the same directory


@overload
def study(
    file: PathLike,
    data: DataSources | None = None,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    devices: int | str | Sequence[str] | None = None,
    slurm: Mapping[str, Any] | None = None,
    dry_run: Literal[False] = False,
) -> StudyResult: ...


@overload
def study(
    file: PathLike,
    data: DataSources | None = None,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    devices: int | str | Sequence[str] | None = None,
    slurm: Mapping[str, Any] | None = None,
    dry_run: bool,
) -> StudyResult | DryRunResult: ...


@schema.check_keywords
def study(
    file: PathLike,
    data: DataSources | None = None,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    devices: int | str | Sequence[str] | None = None,
    slurm: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> StudyResult | DryRunResult:
    """Run a grid search, an ablation or a cross-validation, and rank the settings by foreground IoU.

    Every setting is validated before the first run starts. Calling it again with the same `out` skips finished runs,
    resumes interrupted ones and retries failed ones.

    Args:
        file: A study's YAML file, or the name of a bundled study, such as `"leaderboard"`.
        data: The dataset, or a list of datasets to train on together. Defaults to the file's `data`.
        out: A new or empty directory, or that of the study to resume. It receives the runs, `results.md`,
            `results.csv`, `results.tex`, `results.json`, `ranking.png` and `classes.png`.
        settings: Training settings for every run, which override the file's `settings`.
        seeds: The number of random seeds per setting and fold, at least 1. Defaults to the file's.
        folds: The number of cross-validation folds, at least 2. Defaults to the file's.
        devices: The number of concurrent runs, or their devices, as a list or as `"cuda:0,cuda:2"`. Defaults to one
            run per GPU.
        slurm: Parameters of submitit's `SlurmExecutor`, such as `{"partition": "gpu"}`. If it is not `None`, the runs
            are submitted as a Slurm job array.
        dry_run: Whether to validate and print the plan, without training or writing anything.

    Returns:
        The ranking. Each row of `settings` has a setting's scores, the 95% confidence `interval` of its foreground IoU,
        its paired `difference` from the `baseline`, a `verdict` and `caveats`. A run that fails raises no error and is
        listed in `failures`. With `dry_run=True`, the only key is `plan`, which lists each run and its settings.

    Raises:
        ConfigError: The study file, a setting or an option is invalid, or `out` contains other files.
        DatasetError: The dataset fails validation or cannot be split.
        SurgzooError: A result file in `out` was edited, or the Slurm jobs cannot be submitted.
    """
    output_path = Path(out).expanduser().absolute()
    output_directory = _open_output_directory(output_path)
    executor = create_executor(output_path, devices, slurm)
    config = read_study_config(file, dict(settings or {}), data=data, seeds=seeds, folds=folds)
    plan = make_plan(config, output_path)
    console.print("\n".join(plan.format_summary()))
    if dry_run:
        return DryRunResult(plan=[{"run": str(trial), "settings": trial.settings} for trial in plan.trials])

    write_files({output_path / STUDY_CONFIG_NAME: encode_json(asdict(config))})
    plan.migrate_runs()
    errors = executor.run_trials(plan.trials)
    failures = [RunFailure(run=run, error=error) for run, error in errors.items()]

    result = rank_settings(plan, failures)
    contents = _render_results(result, plan, output_path)
    _write_results(output_directory, contents)
    table_lines = format_table(build_ranking_table(result, brief=True))
    console.print("\n".join(["", *table_lines, "", *format_notes(result)]))
    console.print(f"Wrote {', '.join(contents)} in {output_path}")
    return result


def _open_output_directory(path: Path) -> OutputDirectory:
    """Raise unless `path` is new, empty, or a study whose results may be overwritten."""
    check_output_directory(path, STUDY_CONFIG_NAME, "study")
    directory = OutputDirectory(path, "`out=`")
    recorded_paths = [path / name for name in _RESULT_NAMES if directory.is_recorded(path / name)]
    directory.check_overwrite(dict.fromkeys(recorded_paths, _INPUT_ID))
    return directory


def _render_results(result: StudyResult, plan: StudyPlan, output_path: Path) -> dict[str, bytes]:
    # The dataset's name is a file name, which may not be valid UTF-8.
    contents = {
        "results.md": render_markdown(result, output_path, plan.config.data or ()).encode(errors="replace"),
        "results.csv": render_csv(result).encode(),
        "results.tex": render_latex(result).encode(errors="replace"),
        "results.json": encode_json(result),
    }
    if result["settings"]:
        contents["ranking.png"] = draw_ranking(result)
        contents["classes.png"] = draw_classes(result, plan.table.colors)
    return contents


def _write_results(directory: OutputDirectory, contents: dict[str, bytes]) -> None:
    for name in _RESULT_NAMES:
        # A study without a manifest must still resume, but its files may have been edited, so they are backed up.
        if directory.find_conflict(directory.path / name, _INPUT_ID) is Conflict.UNRECORDED:
            _move_to_backup(directory.path / name)
    directory.write_files({directory.path / name: content for name, content in contents.items()}, _INPUT_ID)
    directory.delete_files([directory.path / name for name in _RESULT_NAMES if name not in contents], _INPUT_ID)


def _move_to_backup(path: Path) -> None:
    candidates = (path.with_stem(f"{path.stem}.backup{number}") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    path.rename(backup_path)
    console.print(f"{path.name} {Conflict.UNRECORDED}, so it was renamed to {backup_path.name}.")
