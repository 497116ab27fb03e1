"""The entry points of validation. pydantic is imported on first use, which keeps listing commands fast."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from surgzoo.errors import create_unknown_name_error


def parse[T](kind: type[T], data: Any, where: str) -> T:
    """Validate plain data and convert it to a type.

    Args:
        kind: The target type, usually a dataclass.
        data: Mappings, lists and scalars. Strings are coerced, so `"480x854"` is a valid `Size`.
        where: The file or parameter that error messages name.

    Returns:
        An instance of `kind`.

    Raises:
        ConfigError: A key is unknown or missing, or a value has the wrong type or range.
    """
    from surgzoo.schema import validators

    with validators.translate_errors(where):
        return validators.validate_value(kind, data)


def bind_arguments(
    target: Callable[..., Any], injected_kwargs: Mapping[str, Any], options: Mapping[str, Any], where: str
) -> dict[str, Any]:
    """Return the keywords to call `target` with: the `injected_kwargs` that it declares, and validated `options`."""
    from surgzoo.schema import validators

    with validators.translate_errors(where):
        return validators.validate_arguments(target, injected_kwargs, options)


def check_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to raise a `ConfigError` that suggests the nearest parameter for an unknown keyword."""
    parameter_names = inspect.signature(function).parameters.keys()
    function_name = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked_function(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs:
            if name not in parameter_names:
                raise create_unknown_name_error(f"option of {function_name}", name, parameter_names)
        return function(*args, **kwargs)

    return checked_function


def to_list(value: Any) -> list:
    """Return a setting that is None, one item or a list as a list. A tuple, such as a color, is one item."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
