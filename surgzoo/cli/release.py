"""`release`."""

from typing import Any

import click

import surgzoo
from surgzoo.cli.commands import Command
from surgzoo.cli.options import parse_assignments, set_option
from surgzoo.errors import MultipleErrors
from surgzoo.utils.text import format_count


def _parse_datasets(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    path_by_name = {}
    for value in values:
        name, _, path = value.partition("=")
        if not (name and path):
            raise click.BadParameter(f"expected NAME=PATH, as in endoscapes=data/endoscapes, got {value!r}.")
        if name in path_by_name:
            raise click.BadParameter(f"{name} is given twice. Keep one.")
        path_by_name[name] = path
    return path_by_name


@click.command(cls=Command, short_help="Train, test and publish the models of a catalog.")
@click.argument("catalog")
@click.option(
    "--data",
    metavar="NAME=PATH",
    multiple=True,
    callback=_parse_datasets,
    help="A dataset that the catalog names. Models of other datasets are skipped.",
)
@click.option("--namespace", metavar="ORG", required=True, help="The account or organization on the Hugging Face Hub.")
@click.option("--out", metavar="DIR", required=True, help="A new directory, or that of the release to resume.")
@click.option("--public", is_flag=True, help="Let anyone download the models. Required for a repo that is public.")
@set_option
@click.option("--devices", metavar="N|A,B", help="The number of parallel runs, or their devices. Default: every GPU.")
@click.option("--slurm", metavar="KEY=VALUE", multiple=True, help="Submit to Slurm, as in --slurm partition=gpu.")
@click.option("--dry-run", is_flag=True, help="Validate and show the plan; train, upload and write nothing.")
def release(assignments: tuple[str, ...], slurm: tuple[str, ...], **options: Any) -> None:
    """Train the models of CATALOG, and push those that reach their minimum test score, private by default.

    Each upload is checked by a fresh download, and then registered in its architecture card beside CATALOG.
    """
    settings = parse_assignments(assignments, "--set")
    slurm_options = parse_assignments(slurm, "--slurm")
    result = surgzoo.release(settings=settings, slurm=slurm_options or None, **options)
    lines = [
        f"{model['name']}: {model['status']}. {model['reason']}"
        for model in result["models"]
        if model["status"] in ("refused", "failed")
    ]
    if lines:
        raise MultipleErrors(f"Did not release {format_count(len(lines), 'model')}:", lines)
