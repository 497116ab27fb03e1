"""`evaluate` and `compare`."""

import os
from collections.abc import Mapping
from typing import Any

import click

import surgzoo
from surgzoo.cli.commands import Command
from surgzoo.cli.messages import translate_parameters
from surgzoo.cli.options import (
    DATASETS_HELP,
    combine_options,
    device_option,
    devices_option,
    drop_none_values,
    flip_option,
)

_evaluation_options = combine_options(
    click.option("--data", metavar="DATA", required=True, multiple=True, help=f"The ground truth. {DATASETS_HELP}"),
    click.option(
        "--split", type=click.Choice(["val", "test", "train", "all"]), help="Default: test, else val, else all."
    ),
    click.option("--task", metavar="NAME", help="The task of a public dataset. Default: the model's."),
    click.option("--size", metavar="HxW", help="The input size that a model without a size was trained at."),
    click.option("--json", metavar="FILE", help="Also write every metric to this file."),
    click.option(
        "--tolerance",
        type=float,
        metavar="PIXELS",
        help="The boundary tolerance of the normalized surface distance (NSD). Default: 2.",
    ),
    click.option(
        "--mask-values",
        type=click.Choice(["ids", "labels"]),
        help="Whether predicted masks contain class ids or the dataset's labels, if that is ambiguous.",
    ),
    flip_option,
    device_option,
)


@click.command(cls=Command, short_help="Compute mIoU, Dice, NSD and HD95, with confidence intervals.")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@_evaluation_options
@click.option("--report", metavar="FILE.html", help="Also write an HTML report, with the worst frames.")
@devices_option
def evaluate(models: tuple[str, ...], **options: Any) -> None:
    """Compute mIoU, Dice, NSD, HD95, precision and recall against the ground truth, with confidence intervals.

    MODEL is a run, a model directory, hf-hub:ORG/NAME, a name from `surgzoo list weights`, or a directory of masks
    that any tool predicted. Several models are evaluated as one ensemble.
    """
    from surgzoo.evaluation.metrics import METRICS, PRECISION_AND_RECALL
    from surgzoo.evaluation.tables import build_score_table, format_conditions, format_headline

    result = surgzoo.evaluate(list(models), **drop_none_values(options))
    is_secondary_rank = int(os.environ.get("WORLD_SIZE", 1)) > 1 and int(os.environ.get("RANK", 0)) > 0
    if is_secondary_rank:
        return
    conditions = format_conditions(result)
    missed_count = sum(entry["missed"] for entry in result["classes"])
    spurious_count = sum(entry["spurious"] for entry in result["classes"])
    if missed_count or spurious_count:
        penalized = f"Classes missed in a frame ({missed_count:,}) or spurious ({spurious_count:,})"
        conditions.insert(2, f"{penalized} have the image diagonal as HD95.")
    headline = format_headline(result, list(models), options["data"])
    _print_result(headline, build_score_table(result, METRICS, ("iou", *PRECISION_AND_RECALL)), conditions, result)


@click.command(cls=Command, short_help="Test whether two models differ significantly.")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@_evaluation_options
def compare(first: str, second: str, **options: Any) -> None:
    """Test whether A and B differ significantly, by a paired confidence interval on the same frames.

    Each is a model or a directory of predicted masks.
    """
    from surgzoo.evaluation.input_names import format_data_name
    from surgzoo.evaluation.tables import build_difference_table, format_conditions

    result = surgzoo.compare(first, second, **drop_none_values(options))
    first_name, second_name = result["models"]
    headline = (
        f"A: {first_name} ({first})\nB: {second_name} ({second})\n"
        f"{result['frames']:,} frames (dataset: {format_data_name(options['data'])}, split: {result['split']})"
    )
    _print_result(headline, build_difference_table(result), format_conditions(result), result)


def _print_result(headline: str, rows: list[list[str]], conditions: list[str], result: Mapping[str, Any]) -> None:
    from surgzoo.utils.console import format_table

    header, first_row, *other_rows = format_table(rows)
    click.echo("\n".join([headline, "", header, click.style(first_row, bold=True), *other_rows, "", *conditions]))
    for note in result["notes"]:
        click.echo(f"Note: {translate_parameters(note)}")
    for caveat in result["caveats"]:
        click.secho(translate_parameters(caveat), fg="yellow")
