"""`plugin new` and `plugin check`."""

import shlex
import textwrap

import click

import surgzoo
from surgzoo.cli.commands import Group
from surgzoo.registry import KINDS
from surgzoo.utils.text import format_count


@click.group(cls=Group)
def plugin() -> None:
    """Create and test a custom plugin."""


@plugin.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(list(KINDS)), default="decoder", show_default=True, help="The plugin's kind.")
@click.option("--out", metavar="DIR", help="A new directory for the package. Default: surgzoo-NAME.")
def new(name: str, kind: str, out: str | None) -> None:
    """Scaffold an installable package with a working plugin called NAME, and its tests."""
    directory = surgzoo.new_plugin(name, kind, out)
    click.echo(f"Wrote {directory}. Install and check it:")
    click.echo(f"  pip install -e {shlex.quote(str(directory.absolute()))}")
    click.echo(f"  surgzoo plugin check {name}")


@plugin.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(list(KINDS)), help="The kind, if plugins of several kinds share NAME.")
def check(name: str, kind: str | None) -> None:
    """Run the contract tests on the plugin NAME, or on every plugin of the distribution NAME."""
    failure_by_case = surgzoo.check_plugin(name, kind)
    for case, failure in failure_by_case.items():
        if failure:
            click.echo(f"{click.style('FAIL', fg='red')} {case}")
            click.echo(textwrap.indent(failure, " " * 7))
        else:
            click.echo(f"ok   {case}")
    checks = format_count(len(failure_by_case), "check")
    failure_count = sum(map(bool, failure_by_case.values()))
    if failure_count:
        raise click.ClickException(f"{failure_count} of {checks} failed.")
    click.echo(f"{checks} passed.")
