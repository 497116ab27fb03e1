"""The public function `release`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surgzoo import schema
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.evaluation.metrics import format_interval, format_score
from surgzoo.evaluation.tables import INTERVAL_LABEL
from surgzoo.releases.catalog import CatalogEntry, check_settings, read_catalog
from surgzoo.releases.plan import ModelPlan, Planner, check_dataset_format, create_repo_address
from surgzoo.releases.preflight import check_destinations
from surgzoo.releases.publishing import publish_model
from surgzoo.releases.results import ModelResult, ReleaseResult
from surgzoo.studies.execution import Executor, check_output_directory, create_executor
from surgzoo.utils.console import console, format_table
from surgzoo.utils.files import PathLike, encode_json, write_files

log = logging.getLogger(__name__)

RESULT_NAME = "surgzoo-release.json"


@schema.check_keywords
def release(
    catalog: PathLike,
    data: Mapping[str, PathLike],
    *,
    namespace: str,
    out: PathLike,
    public: bool = False,
    settings: Mapping[str, Any] | None = None,
    devices: int | str | Sequence[str] | None = None,
    slurm: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> ReleaseResult:
    """Train the models of a catalog, and publish those that reach their minimum test score on the Hugging Face Hub.

    Each upload is downloaded again and must reproduce its scores. Only then is its commit registered under `weights:`
    in its architecture card. Calling it again with the same `out` resumes the release, and repeats no finished run.

    Args:
        catalog: The YAML file that lists the models, such as `cards/catalog.yaml`. The cards beside it are edited.
        data: The path of each available dataset, by its name in the catalog. Models of other datasets are skipped.
        namespace: The account or organization on the Hub. Each model's repository is `NAMESPACE/NAME`.
        out: A new or empty directory, or that of the release to resume. It receives the runs and
            `surgzoo-release.json`.
        public: Create new repositories as public, and allow uploads to public ones. A private one stays private.
        settings: Training settings for every run, which override the catalog's.
        devices: The number of concurrent runs, or their devices, as in `study`. Defaults to one run per GPU.
        slurm: The options with which the runs are submitted as a Slurm job array, as in `study`.
        dry_run: Whether to validate and print the plan, without training, uploading or writing anything.

    Returns:
        `notes`, and for each of `models` its test `foreground_iou` and `interval`, its `address` and its `status`:
        `"released"`, `"refused"` (under its minimum), `"failed"`, `"skipped"`, or in a dry run `"planned"`. A model
        that is refused or fails raises no error, and has a `reason`.

    Raises:
        ConfigError: The catalog, a card, a setting or an option is invalid, or `out` contains other files.
        DatasetError: A dataset fails validation, is not the one that it is named as, or has no leak-free test set.
        HubError: The token cannot write to `namespace`, or a repository is public and `public` is False.
        SurgzooError: A file cannot be read or written, or the Slurm jobs cannot be submitted.
    """
    settings = dict(settings or {})
    _check_arguments(data, settings, public=public, dry_run=dry_run)
    catalog_path = Path(catalog).expanduser()
    content = read_catalog(catalog_path)
    content.check_dataset_names(data)
    output_path = Path(out).expanduser().absolute()
    check_output_directory(output_path, RESULT_NAME, "release")
    executor = create_executor(output_path, devices, slurm)

    entries = {name: entry for name, entry in content.models.items() if entry.dataset in data}
    repos = [create_repo_address(namespace, name) for name in entries]
    notes = check_destinations(namespace, repos, public=public, dry_run=dry_run)
    for dataset_name, path in data.items():
        check_dataset_format(dataset_name, str(path))
    planner = Planner(
        catalog_directory=catalog_path.parent, output_directory=output_path, namespace=namespace, settings=settings
    )
    plans = {name: planner.plan_model(name, entry, str(data[entry.dataset])) for name, entry in entries.items()}

    models = [_create_model_result(name, entry, plans.get(name)) for name, entry in content.models.items()]
    result = ReleaseResult(models=models, notes=notes)
    _print_plan(result, plans, public)
    if not dry_run:
        _run_release(result, plans, executor, output_path / RESULT_NAME, public)
    return result


def _check_arguments(data: object, settings: dict[str, Any], **flags: object) -> None:
    if not isinstance(data, Mapping):
        raise ConfigError(f'data: expected a dict of paths by name, as in {{"endoscapes": PATH}}, got {data!r:.100}.')
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise ConfigError(f"{name}: expected True or False, got {value!r}.")
    check_settings(settings)


def _create_model_result(name: str, entry: CatalogEntry, plan: ModelPlan | None) -> ModelResult:
    return ModelResult(
        name=name,
        status="planned" if plan else "skipped",
        reason=None if plan else f"The dataset {entry.dataset} was not given.",
        min_foreground_iou=entry.min_foreground_iou,
        foreground_iou=None,
        interval=None,
        run=str(plan.trial.directory) if plan else None,
        address=None,
        public=None,
    )


def _print_plan(result: ReleaseResult, plans: dict[str, ModelPlan], public: bool) -> None:
    for model in result["models"]:
        plan = plans.get(model["name"])
        lines = plan.format_summary() if plan else [model["name"], f"  Skipped  {model['reason']}"]
        console.print("\n".join(lines))
    console.print(f"New repositories are {'public' if public else 'private'}.")
    for note in result["notes"]:
        log.warning("%s", note)


def _run_release(
    result: ReleaseResult, plans: dict[str, ModelPlan], executor: Executor, result_path: Path, public: bool
) -> None:
    """Train and publish the models of `plans`, and record their outcomes in `result`."""
    write_files({result_path: encode_json(result)})  # first, since it marks the directory as a release
    write_files({plan.split_path: encode_json(plan.split.to_json()) for plan in plans.values()})
    training_errors = executor.run_trials([plan.trial for plan in plans.values()])

    notes = []
    for model in result["models"]:
        if not (plan := plans.get(model["name"])):
            continue
        error = training_errors.get(str(plan.trial))
        if not error:
            try:
                notes += publish_model(plan, model, public=public, device=executor.devices[0])
            except SurgzooError as publishing_error:  # one model's failure must not stop the others
                error = str(publishing_error)
        if error:
            model["status"] = "failed"
            model["reason"] = error
        console.print(f"{plan.name}: {model['status']}")

    notes += _describe_private_weights(result)
    result["notes"] += notes
    write_files({result_path: encode_json(result)})
    console.print("\n".join(["", *_format_results(result)]))
    for note in notes:
        log.warning("%s", note)


def _describe_private_weights(result: ReleaseResult) -> list[str]:
    names = [model["name"] for model in result["models"] if model["status"] == "released" and not model["public"]]
    if not names:
        return []
    return [
        f"The cards register private weights, which others cannot load: {', '.join(names)}. "
        "Make the repositories public in their settings on the Hub before you distribute the cards."
    ]


def _format_results(result: ReleaseResult) -> list[str]:
    table = [["", "status", "test foreground IoU", INTERVAL_LABEL, "minimum", "address"]]
    for model in result["models"]:
        score = format_score("iou", model["foreground_iou"])
        interval = format_interval("iou", model["interval"])
        minimum = format_score("iou", model["min_foreground_iou"])
        table.append([model["name"], model["status"], score, interval, minimum, model["address"] or "-"])
    return format_table(table)
