"""The command line. It only parses and prints, and imports torch only in the commands that need it."""

import os
from pathlib import Path

import click

import surgzoo
from surgzoo.cli import data, evaluation, hub, inference, models, plugins, release, training
from surgzoo.cli.commands import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(surgzoo.__version__, prog_name="surgzoo")
def main() -> None:
    """Train, evaluate and run semantic segmentation models on surgical images and video."""
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # operators that MPS lacks run on the CPU
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # avoids page faults on large CPU tensors


for command in (
    data.data,
    training.train,
    training.study,
    evaluation.evaluate,
    evaluation.compare,
    inference.predict,
    inference.explain,
    inference.export,
    inference.bench,
    models.list_,
    models.info,
    models.import_,
    hub.push,
    hub.pull,
    hub.search,
    release.release,
    plugins.plugin,
):
    main.add_command(command)
