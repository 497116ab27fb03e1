"""`data check`, `data extract` and `data clear-cache`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import surgzoo
from surgzoo.cli.commands import Group
from surgzoo.cli.messages import translate_parameters
from surgzoo.cli.options import DATA_HELP, data_options, drop_none_values
from surgzoo.errors import MultipleErrors
from surgzoo.utils.text import format_count


@contextmanager
def _suspend_full_collections() -> Iterator[None]:
    """Skip full garbage collections, which take a tenth of a cached check of 100,000 frames and free nothing.

    The thresholds are process-wide, so only the command line changes them.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 10**9)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@click.group(cls=Group)
def data() -> None:
    """Validate a dataset, extract frames from videos, or clear the cache."""


@data.command(epilog=f"DATA: {DATA_HELP}")
@click.argument("data", metavar="DATA...", nargs=-1, required=True)
@click.option("--json", metavar="FILE", help="Also write the report, with every problem, to this file.")
@click.option("--sheet", metavar="FILE", help="The contact sheet of ground truth overlays. Default: in the cache.")
@click.option(
    "--write-yaml",
    metavar="[FILE]",
    is_flag=False,
    flag_value="",
    help="Write a dataset.yaml to edit, into DATA unless FILE is given.",
)
@data_options
@_suspend_full_collections()
def check(data: tuple[str, ...], sheet: str | None, write_yaml: str | None, **options: Any) -> None:
    """Validate DATA: show its classes, videos and split, and report unreadable files and data leakage.

    Several datasets are checked as one, as `train` combines them.
    """
    from surgzoo.data.report_text import format_report
    from surgzoo.data.sources import format_sources

    report = surgzoo.check_data(
        data,
        sheet=sheet or True,
        write_yaml=write_yaml or write_yaml is not None,  # the bare flag gives an empty string
        **drop_none_values(options),
    )
    for line in format_report(report, format_sources(data)):
        click.echo(translate_parameters(line))
    if "sheet" in report:
        click.echo(f"Overlays {report['sheet']}")
    if "yaml" in report:
        click.echo(f"Wrote    {report['yaml']}")
    if problems := report["problems"]:
        raise MultipleErrors(f"{format_sources(data)} has {format_count(len(problems), 'problem')}:", problems)
    click.echo("No problems.")


@data.command(short_help="Extract frames to label from videos.")
@click.argument("videos", metavar="VIDEO...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", required=True, help="The output directory.")
@click.option("--count", type=int, default=50, show_default=True, help="The number of frames.")
@click.option("--exclude", metavar="DATA", multiple=True, help="A dataset or a directory of frames not to repeat.")
@click.option("--format", type=click.Choice(["png", "jpg"]), default="png", show_default=True, help="The image format.")
def extract(exclude: tuple[str, ...], **options: Any) -> None:
    """Extract frames from each VIDEO, a file or a directory, spread evenly over videos and time.

    Blank frames and near-duplicates are skipped.
    """
    result = surgzoo.extract_frames(exclude=exclude or None, **options)
    frame_count = len(result["paths"])
    click.echo(
        f"{options['out']} has {format_count(frame_count, 'frame')} of {format_count(result['videos'], 'video')}."
    )
    if result["skipped"]:
        click.echo(f"Skipped: {', '.join(f'{count:,} {cause}' for cause, count in result['skipped'].items())}.")
    if frame_count < options["count"]:
        click.echo(f"That is fewer than {options['count']:,}: no more distinct frames were found.", err=True)


@data.command()
def clear_cache() -> None:
    """Delete the cached validation results, contact sheets, extracted archives and resized frames."""
    from surgzoo.data.cache import get_cache_directory

    deleted_bytes = surgzoo.clear_cache()
    click.echo(f"Deleted {deleted_bytes / 2**20:,.1f} MB in {get_cache_directory()}")
