"""Formats a pydantic validation error as one sentence: the key, the expected value and the actual one."""

import reprlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from pydantic_core import ErrorDetails, ValidationError

from surgzoo.errors import create_unknown_name_error

MAX_NAME_LENGTH = 80  # characters of a key or value that an error message quotes
MAX_MESSAGE_LENGTH = 2000
UNION_LABEL = "[union]"  # marks a union's member in an error's location


class MismatchError(ValueError):
    """A value has the wrong type or range. The argument describes the expected value."""


class UnknownChoiceError(ValueError):
    """A value is not among the choices of a `Literal`."""

    def __init__(self, name: Any, choices: Iterable[str]) -> None:
        self.name = _format_name(name)
        self.choices = choices


class UnknownOptionError(UnknownChoiceError):
    """A key is not among the parameters of a function or dataclass."""


class DuplicateKeyError(ValueError):
    """Two keys of a mapping are equal after conversion."""

    def __init__(self, keys: list) -> None:
        self.key = _format_name(Counter(keys).most_common(1)[0][0])


def format_validation_error(error: ValidationError) -> str:
    errors = error.errors(include_url=False)
    details = _select_error(errors)
    return _truncate_text(_format_error(details, _list_union_choices(errors, details)), MAX_MESSAGE_LENGTH)


def _list_union_choices(errors: list[ErrorDetails], details: ErrorDetails) -> list[str]:
    """Return the choices of a `Literal` in the same union as the type that `details` expects."""
    causes = [error.get("ctx", {}).get("error") for error in errors if error["loc"] == details["loc"]]
    return [repr(choice) for cause in causes if isinstance(cause, UnknownChoiceError) for choice in cause.choices]


def _select_error(errors: list[ErrorDetails]) -> ErrorDetails:
    """Return the first error or, if every member of a union failed, that of the likeliest member."""
    first_error = errors[0]
    location = first_error["loc"]
    if UNION_LABEL not in location:
        return first_error
    union_location = location[: location.index(UNION_LABEL) + 1]
    member_errors = [error for error in errors if error["loc"][: len(union_location)] == union_location]
    # The member that got furthest into the value matches it best.
    max_depth = max(len(_get_keys(error)) for error in member_errors)
    deepest_errors = [error for error in member_errors if len(_get_keys(error)) == max_depth]
    # Unions list the scalar form first, so a list or a mapping was meant for the last member.
    is_container = isinstance(deepest_errors[0]["input"], list | dict)
    return deepest_errors[-1 if is_container else 0]


def _get_keys(details: ErrorDetails) -> list[int | str]:
    return [key for key in details["loc"] if key not in (UNION_LABEL, "[key]")]


def _format_error(details: ErrorDetails, union_choices: list[str]) -> str:
    segments = [f"[{key}]" if isinstance(key, int) else f".{_format_name(key)}" for key in _get_keys(details)]
    path = "".join(segments).removeprefix(".")
    prefix = f"{path}: " if path else ""
    cause = details.get("ctx", {}).get("error")
    if details["type"] == "missing":
        return f"{path} is missing; give it a value."
    if isinstance(cause, UnknownOptionError):
        return str(create_unknown_name_error(f"option of {path}" if path else "option", cause.name, cause.choices))
    if isinstance(cause, UnknownChoiceError):
        return str(create_unknown_name_error(path or "value", cause.name, cause.choices))
    if isinstance(cause, DuplicateKeyError):
        return f"{prefix}the key {cause.key} is repeated. Keep one."
    if cause is not None and not isinstance(cause, MismatchError):
        return str(cause)  # raised by a dataclass's `__post_init__`
    actual = "no value" if details["input"] is None else _format_value(details["input"])
    expected = " or ".join([str(cause or details["msg"]), *union_choices])
    return f"{prefix}expected {expected}, got {actual}."


def _format_value(value: Any) -> str:
    """Return the start of `repr(value)`, without building all of a large container's."""
    formatter = reprlib.Repr(maxlevel=3, maxstring=MAX_NAME_LENGTH, maxother=MAX_NAME_LENGTH)
    return _truncate_text(formatter.repr(value), MAX_NAME_LENGTH)


def _format_name(name: Any) -> str:
    return _truncate_text(name, MAX_NAME_LENGTH) if isinstance(name, str) else _format_value(name)


def _truncate_text(text: str, max_length: int) -> str:
    """Elide the middle, since the end of a message states its cause and fix."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}...{text[-max_length // 2 :]}"
