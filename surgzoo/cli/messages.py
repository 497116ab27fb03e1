"""Translates the Python parameters that library messages name into command-line flags."""

import re
import shlex
from dataclasses import fields

import click

# Matches `out=`, `folds=5` and `split="random"`, with the backticks.
_PARAMETER_REFERENCE = re.compile(r"`(?P<name>[a-z_][\w.]*)=(?P<value>[^`\n]*)`")
# Matches a Python example that is followed by its equivalent: `create(...)` (CLI: `surgzoo train ...`).
_EXAMPLE_PAIR = re.compile(r"`[^`\n]+` \(CLI: (?P<command>`[^`\n]+`)\)")


def translate_parameters(message: str) -> str:
    """Return `message` with each parameter reference replaced by the equivalent flag of the running command."""
    message = _EXAMPLE_PAIR.sub(r"\g<command>", message)
    context = click.get_current_context(silent=True)
    if context is None:  # a worker thread has no context
        return message
    return _PARAMETER_REFERENCE.sub(lambda match: _format_flag(match, context.command), message)


def _format_flag(match: re.Match[str], command: click.Command) -> str:
    name = match["name"]
    value = match["value"].strip("\"'")
    options = {parameter.name: parameter for parameter in command.params if isinstance(parameter, click.Option)}
    if name not in options:
        is_setting = "assignments" in options and _is_setting(name)
        return f"--set {shlex.quote(f'{name}={value or "VALUE"}')}" if is_setting else match[0]
    option = options[name]
    flag = option.opts[0]
    if option.is_flag and value == "False":
        return option.secondary_opts[0] if option.secondary_opts else f"no {flag}"
    if option.is_flag or value in ("", "True"):
        return flag
    return f"{flag} {shlex.quote(value)}"


def _is_setting(name: str) -> bool:
    from surgzoo.training.settings import Settings

    return name.partition(".")[0] in {field.name for field in fields(Settings)}
