"""Signature inspection."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def get_parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `target`, with string annotations evaluated."""
    try:
        return inspect.signature(target, eval_str=True).parameters
    except NameError:  # a plugin's annotations may name types that it imports only for type checkers
        from annotationlib import Format  # imported here, since Python 3.12 on GPU images lacks it

        return inspect.signature(target, annotation_format=Format.FORWARDREF).parameters


def accepts_any_keyword(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def declares_parameter(target: Callable[..., Any], name: str) -> bool:
    """Return whether `target`, or a base class to which its `**kwargs` can lead, has the parameter `name`."""
    candidates = [target]
    if isinstance(target, type):
        candidates = [base for base in target.__mro__ if "__init__" in vars(base)]
    for candidate in candidates:
        parameters = get_parameters(candidate)
        if name in parameters or not accepts_any_keyword(parameters):
            return name in parameters
    return False
