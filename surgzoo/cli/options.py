"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from surgzoo.utils.files import parse_yaml

DATA_HELP = "A dataset directory or archive, its YAML file, hf://datasets/ORG/NAME, or `phantom` (synthetic data)."
DATASETS_HELP = f"{DATA_HELP} Repeat it to combine several datasets."

device_option = click.option("--device", metavar="NAME", help="auto (the default), cpu, cuda, cuda:1 or mps.")
devices_option = click.option("--devices", type=int, metavar="N", help="Multi-GPU: run N processes, one per GPU.")
flip_option = click.option("--flip", is_flag=True, help="Test-time augmentation (TTA): average with a horizontal flip.")
set_option = click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Any hyperparameter, as in --set patience=5 for early stopping, or --set precision=bf16 for mixed precision.",
)


def combine_options(*options: Callable) -> Callable:
    """Return one decorator that adds `options`, in the order of `--help`."""

    def add_options(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def drop_none_values(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def parse_assignments(assignments: tuple[str, ...], flag: str) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        key, separator, value = map(str.strip, assignment.partition("="))
        if not (key and separator):
            raise click.BadParameter(f"expected KEY=VALUE, as in patience=5, got {assignment!r}.", param_hint=flag)
        if key in values:
            raise click.BadParameter(f"{key} is given twice. Keep one.", param_hint=flag)
        values[key] = parse_yaml(value, f"{flag} {key}")
    return values


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [name for value in values for name in _split_names(value)] or None


def _parse_merges(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]] | None:
    members_by_name: dict[str, list[str]] = {}
    for value in values:
        name, _, member_list = value.partition("=")
        members = _split_names(member_list)
        if not (name.strip() and members):
            raise click.BadParameter(f"expected NEW=A,B, as in instrument=grasper,hook, got {value!r}.")
        members_by_name.setdefault(name.strip(), []).extend(members)
    return members_by_name or None


data_options = combine_options(
    click.option("--task", metavar="NAME", help="The task, for a public dataset that has several."),
    click.option(
        "--keep",
        metavar="A,B",
        multiple=True,
        callback=_parse_names,
        help="Classes or groups to keep; the others become background.",
    ),
    click.option("--merge", metavar="NEW=A,B", multiple=True, callback=_parse_merges, help="Classes to merge."),
    click.option(
        "--ignore",
        metavar="A,B",
        multiple=True,
        callback=_parse_names,
        help="Classes or groups to exclude from losses and metrics.",
    ),
    click.option(
        "--split",
        metavar="METHOD|RUN",
        help="The train/validation split: auto (the dataset's own, else by patient or video, to prevent data "
        "leakage), patient, video, random, mini-data, all (no validation), or that of a run, whose held-out "
        "frames are kept if the dataset has grown.",
    ),
    click.option("--fold", type=int, help="The cross-validation fold to validate on, counted from 0."),
    click.option("--folds", type=int, help="The number of cross-validation folds. Default: the dataset's, else 5."),
)
