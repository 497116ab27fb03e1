"""`push`, `pull` and `search`."""

import json

import click

import surgzoo
from surgzoo.cli.commands import Command
from surgzoo.cli.messages import translate_parameters


@click.command(cls=Command, short_help="Upload a model to the Hugging Face Hub.")
@click.argument("model")
@click.argument("repo")
@click.option("--public", is_flag=True, help="Let anyone download it. Required for a repo that is already public.")
@click.option("--dry-run", is_flag=True, help="Show the files and validate the model card's metadata; upload no file.")
def push(model: str, repo: str, public: bool, dry_run: bool) -> None:
    """Upload MODEL, a run or a model directory, to REPO (ORG/NAME) on the Hugging Face Hub, private by default."""
    result = surgzoo.push(model, repo, public=public, dry_run=dry_run)
    if dry_run:
        for name, content in result.files.items():
            click.secho(f"==> {name}", bold=True)
            click.echo(_describe_safetensors(content) if name.endswith(".safetensors") else content.decode())
    action = "Would push" if dry_run else "Pushed"
    visibility = "public" if result.public else "private"
    click.echo(f"{action} to {result.repo}, which is {visibility}:")
    for name, content in result.files.items():
        click.echo(f"  {name:<18}{len(content):>14,} bytes")
    click.echo("Nothing was uploaded." if dry_run else f"Load it as {result.address}")
    for note in result.notes:
        click.secho(translate_parameters(note), fg="yellow")


def _describe_safetensors(content: bytes) -> str:
    header_length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_length])
    metadata = header.pop("__metadata__", {})
    return f"The model's {len(header):,} tensors, and the metadata {metadata}\n"


@click.command(cls=Command, short_help="Download a model from the Hugging Face Hub.")
@click.argument("repo")
@click.option("--out", metavar="DIR", required=True, help="A new directory for the model.")
def pull(repo: str, out: str) -> None:
    """Download the model in REPO (ORG/NAME or ORG/NAME@REVISION) from the Hugging Face Hub."""
    click.echo(f"Pulled {repo} into {surgzoo.pull(repo, out)}")


@click.command(cls=Command, short_help="Search the Hugging Face Hub for models.")
@click.argument("query", default="")
@click.option("--limit", default=30, show_default=True, help="The maximum number of results.")
def search(query: str, limit: int) -> None:
    """Search the Hugging Face Hub for surgzoo models whose names contain QUERY. Anyone can publish one."""
    results = surgzoo.search(query, limit)
    if not results:
        click.echo(f"No surgzoo model on the Hub matches {query!r}.", err=True)
        return
    name_width = max(len(result["model"]) for result in results)
    for result in results:
        details = f"{result['downloads']:>9,} downloads  license {result['license'] or 'unknown'}"
        visibility = "  private" if result["private"] else ""
        click.echo(f"{result['model']:<{name_width}} {details}{visibility}")
