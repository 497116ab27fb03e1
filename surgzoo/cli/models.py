"""`list`, `info` and `import`."""

from fnmatch import fnmatchcase
from typing import Any

import click

import surgzoo
from surgzoo.cli.commands import Command
from surgzoo.registry import KINDS
from surgzoo.utils.files import get_resource_directory

_NAMING_HINT = (
    "A model is <decoder>_<encoder>, on any timm encoder. Search them with: surgzoo list models 'unet_convnext*'"
)
_LABEL_WIDTH = 11
_LINE_SEPARATOR = "\n" + " " * (_LABEL_WIDTH + 1)  # continues a row below its first line


@click.command("list", cls=Command, short_help="List models, plugins, pretrained weights or studies.")
@click.argument("kind", required=False)
@click.argument("pattern", required=False)
def list_(kind: str | None, pattern: str | None) -> None:
    """List the plugins of every kind, or of one KIND, such as decoders, encoders (backbones) or losses.

    `surgzoo list models PATTERN` searches the model names, `surgzoo list weights` lists the pretrained weights
    that cards register, and `surgzoo list studies` lists the bundled study files.
    """
    match kind:
        case None:
            for plural in KINDS.values():
                label = click.style(plural.ljust(_LABEL_WIDTH), bold=True)
                click.echo(f"{label} {'  '.join(surgzoo.list_plugins(plural))}")
        case "studies":
            paths = sorted(get_resource_directory("studies").glob("*.yaml"))
            _print_matches(kind, {path.stem: str(path) for path in paths}, pattern)
        case "weights":
            _print_weights(pattern or "*")
        case "model" | "models":
            _print_models(pattern)
        case _:
            _print_matches(kind, {name: name for name in surgzoo.list_plugins(kind)}, pattern)
    if pattern is None and kind in (None, "model", "models", "encoder", "encoders"):
        click.echo(f"\n{_NAMING_HINT}", err=True)


def _print_weights(pattern: str) -> None:
    from surgzoo.checkpoint.architecture_card import list_missing_weights

    missing = {name: f"not installed. {hint}" for name, hint in list_missing_weights().items()}
    origins = surgzoo.list_weights() | missing
    lines = [f"{name}  {origin}" for name, origin in origins.items() if fnmatchcase(name, pattern)]
    click.echo("\n".join(lines) or "No installed card registers such weights. `surgzoo search` searches the Hub.")


def _print_models(pattern: str | None) -> None:
    if pattern is None:
        names = surgzoo.list_plugins("decoder")
    else:
        names = surgzoo.list_models(pattern) or surgzoo.list_models(f"*{pattern}*")
    if not names:
        raise click.ClickException(f"No model matches {pattern!r}. {_NAMING_HINT}")
    click.echo("\n".join(names))


def _print_matches(kind: str, lines_by_name: dict[str, str], pattern: str | None) -> None:
    lines = [line for name, line in lines_by_name.items() if pattern is None or fnmatchcase(name, pattern)]
    if pattern is not None and not lines:
        raise click.ClickException(f"None of the {kind} matches {pattern!r}: {', '.join(lines_by_name)}.")
    click.echo("\n".join(lines))


@click.command(cls=Command, short_help="Show a model's parameters, FLOPs and training record.")
@click.argument("model")
@click.option("--num-classes", type=int, help="Output channels. Default: the saved model's, or 1.")
@click.option("--head", metavar="NAME", help="The head. Default: the saved model's, or the decoder's.")
def info(**options: Any) -> None:
    """Show the parameter count, FLOPs and training record of MODEL: a name, a run, a directory or hf-hub:ORG/NAME."""
    from surgzoo.evaluation.metrics import format_percent
    from surgzoo.model.pretrained_encoder import find_pretrained_encoder

    result = surgzoo.info(**options)
    parameter_counts: dict[str, Any] = dict(result["parameters"])
    total_count = parameter_counts.pop("total")
    module_counts = ", ".join(f"{module} {count:,}" for module, count in parameter_counts.items())
    gflop = f"{result['gflop']:.1f}" if result["gflop"] else "unknown"
    height, width = result["size"]
    strides = ", ".join(map(str, result["strides"]))
    rows = {
        "Parameters": f"{total_count:,} ({module_counts})",
        "Cost": f"{gflop} GFLOP for a frame of {height}x{width}",
        "Encoder": f"features at strides {strides}; mean {result['mean']}, std {result['std']}",
        "Head": f"{result['head']}; default loss {result['default_loss']}",
        "Classes": ", ".join(result["classes"]),
        "Weights": "trained" if result["trained"] else "untrained",
    }
    if plugin := find_pretrained_encoder(result["name"].partition("_")[2]):
        lines = [f"{plugin.address}, license {plugin.license or 'unknown'}", plugin.credit, plugin.note]
        rows["Pretraining"] = _LINE_SEPARATOR.join(filter(None, lines))
    if record := result["training"]:
        rows["Weights"] = f"epoch {record['epoch']} on {record['dataset'] or 'unnamed data'}, split: {record['split']}"
        scores = ", ".join(f"{name} {format_percent(value)}" for name, value in record["scores"].items())
        rows["Validation"] = _LINE_SEPARATOR.join([scores or "none", *record["caveats"]])
    if result["scope"]:
        rows["Scope"] = result["scope"]
    if result["license"]:
        rows["License"] = result["license"]
    if card := result["card"]:
        title = card["title"] + (" (a re-interpretation)" if card["reinterpretation"] else "")
        rows = {"About": f"{title}. {card['summary']}", **rows, "Cite": card["citation"]}
    click.secho(result["name"], bold=True)
    for label, text in rows.items():
        click.echo(f"{label:<{_LABEL_WIDTH}} {text}")


@click.command("import", cls=Command, short_help="Convert a checkpoint of the original authors' code.")
@click.argument("checkpoint")
@click.option("--model", metavar="NAME", required=True, help="The checkpoint's architecture, such as deeppyram_vgg16.")
@click.option("--out", metavar="DIR", required=True, help="A new directory for the model.")
def import_(checkpoint: str, model: str, out: str) -> None:
    """Convert a .pth CHECKPOINT of the original authors' code into a model directory."""
    config = surgzoo.import_checkpoint(checkpoint, model, out).config
    click.echo(f"Imported {config.name} ({len(config.classes)} classes, head {config.head}) into {out}")
