"""`train` and `study`."""

from typing import Any

import click

import surgzoo
from surgzoo.cli.commands import Command
from surgzoo.cli.options import (
    DATASETS_HELP,
    data_options,
    device_option,
    devices_option,
    parse_assignments,
    set_option,
)
from surgzoo.errors import MultipleErrors
from surgzoo.utils.text import format_count


@click.command(cls=Command, short_help="Train or fine-tune a model.")
@click.argument("model", required=False)
@click.option("--data", metavar="DATA", multiple=True, help=DATASETS_HELP)
@click.option(
    "--unlabelled",
    metavar="PATH",
    multiple=True,
    help="Images, videos or a directory of them, on which the model learns from --teacher.",
)
@click.option("--teacher", metavar="MODEL", multiple=True, help="A trained model to distill. Several are averaged.")
@click.option("--out", metavar="RUN", required=True, help="A new directory for the checkpoints, metrics and plots.")
@click.option("--epochs", type=int, help="The number of passes over the training set.")
@click.option(
    "--size", metavar="HxW", help="Input resolution. Default: the frames' aspect ratio, within about 512x512."
)
@click.option("--batch-size", type=int, help="The number of frames per batch.")
@click.option("--lr", type=float, help="The decoder's peak learning rate.")
@click.option("--loss", metavar="NAME", help="The loss, or a sum such as ce+0.5*dice. Default: the decoder's own.")
@click.option(
    "--head", metavar="NAME", help="The segmentation head; wrappers stack with +. Default: the decoder's own."
)
@click.option("--recipe", metavar="NAME", help="A named set of hyperparameters to start from.")
@click.option("--config", metavar="FILE", help="A YAML file of settings, such as an earlier run's settings.yaml.")
@set_option
@data_options
@click.option("--seed", type=int, help="The random seed of the weights, the order and the augmentation, not the split.")
@device_option
@devices_option
@click.option("--workers", type=int, help="The number of data loader processes.")
@click.option("--pretrained/--no-pretrained", default=None, help="Download pretrained encoder weights (the default).")
@click.option(
    "--encoder-weights", metavar="FILE", help="Load the encoder from this file or from hf-hub:ORG/NAME[/FILE] instead."
)
@click.option("--resume", is_flag=True, help="Resume the run in --out from its last checkpoint.")
def train(assignments: tuple[str, ...], **flags: Any) -> None:
    """Train MODEL, a name such as linknet_resnet18, or fine-tune a run, a model directory or hf-hub:ORG/NAME.

    Flags override --config, which overrides the recipe.
    """
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    settings = parse_assignments(assignments, "--set")
    for key in options.keys() & settings.keys() - {"resume"}:
        raise click.UsageError(f"{key} is given both directly and with --set. Keep one.")
    surgzoo.train(**options | settings)


@click.command(cls=Command, short_help="Run a grid search, ablation or cross-validation.")
@click.argument("file")
@click.option("--data", metavar="DATA", multiple=True, help=f"{DATASETS_HELP} Default: the file's.")
@click.option("--out", metavar="DIR", required=True, help="A new directory, or that of the study to resume.")
@set_option
@click.option("--seeds", type=int, help="The number of random seeds per setting and fold. Default: the file's.")
@click.option("--folds", type=int, help="The number of cross-validation folds. Default: the file's.")
@click.option("--devices", metavar="N|A,B", help="The number of parallel runs, or their devices. Default: every GPU.")
@click.option("--slurm", metavar="KEY=VALUE", multiple=True, help="Submit to Slurm, as in --slurm partition=gpu.")
@click.option("--dry-run", is_flag=True, help="Validate and show the plan, and train nothing.")
def study(assignments: tuple[str, ...], slurm: tuple[str, ...], data: tuple[str, ...], **options: Any) -> None:
    """Run a grid search or an ablation study, and rank the results.

    FILE is a study's YAML file, or the name of a bundled one (`surgzoo list studies`).
    """
    settings = parse_assignments(assignments, "--set")
    slurm_options = parse_assignments(slurm, "--slurm")
    result = surgzoo.study(data=data or None, settings=settings, slurm=slurm_options or None, **options)
    if failures := result.get("failures"):
        lines = [f"{failure['run']}: {failure['error']}" for failure in failures]
        raise MultipleErrors(f"{format_count(len(lines), 'run')} failed. Repeat the command to retry:", lines)
