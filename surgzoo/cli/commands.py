"""The click classes of all commands: they reject repeated options, and present library messages as the CLI's own."""

import logging
from collections import Counter
from typing import Any

import click

from surgzoo.cli.messages import translate_parameters
from surgzoo.errors import SurgzooError


class _EchoHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(translate_parameters(self.format(record)), err=True)


class Command(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        self._reject_repeated_options(context, arguments)
        return super().parse_args(context, arguments)

    def invoke(self, context: click.Context) -> Any:
        logger = logging.getLogger("surgzoo")
        handler = _EchoHandler(logging.WARNING)
        logger.addHandler(handler)
        try:
            return super().invoke(context)
        except SurgzooError as error:
            raise click.ClickException(translate_parameters(str(error))) from error
        except OSError as error:
            if not error.filename:
                raise
            message = f"{error.filename}: {error.strerror}. Check the path and its permissions."
            raise click.ClickException(message) from error
        finally:
            logger.removeHandler(handler)

    def _reject_repeated_options(self, context: click.Context, arguments: list[str]) -> None:
        """Raise where click would keep the last value of an option and drop the others silently."""
        parser = self.make_parser(click.Context(self, context.parent, resilient_parsing=True))
        _, _, parameters = parser.parse_args(list(arguments))
        for parameter, occurrence_count in Counter(parameters).items():
            is_switch = isinstance(parameter, click.Option) and parameter.is_flag and not parameter.secondary_opts
            if occurrence_count > 1 and not (parameter.multiple or is_switch):
                raise click.UsageError(f"{parameter.opts[0]} takes one value, and is given {occurrence_count} times.")


class Group(click.Group):
    command_class = Command
