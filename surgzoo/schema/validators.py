"""Builds pydantic-core validators from type annotations.

`pydantic.TypeAdapter` cannot attach coercions to every `int`, `Literal` or tuple of a plugin's signature, and importing
it takes over twice as long as importing pydantic-core.
"""

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from surgzoo.errors import ConfigError
from surgzoo.schema.constraints import Range
from surgzoo.schema.messages import (
    UNION_LABEL,
    DuplicateKeyError,
    MismatchError,
    UnknownChoiceError,
    UnknownOptionError,
    format_validation_error,
)
from surgzoo.schema.signatures import accepts_any_keyword, get_parameters

_BOOLEAN_BY_WORD = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d{0,18})(\.\d+)?(e[-+]?\d+)?")
_SIZE_SEPARATOR = re.compile("[xX\N{MULTIPLICATION SIGN},]")


@contextmanager
def translate_errors(source: str) -> Iterator[None]:
    """Raise a validation error as a `ConfigError` that names `source`."""
    try:
        yield
    except ValidationError as error:
        raise ConfigError(f"{source}: {format_validation_error(error)}") from None


def validate_value(annotation: Any, value: Any) -> Any:
    return SchemaValidator(_build_schema(annotation)).validate_python(value)


def validate_arguments(target: Callable[..., Any], injected_kwargs: Mapping[str, Any], options: Any) -> dict[str, Any]:
    """Return the `injected_kwargs` that `target` declares, with `options` validated against its annotations."""
    parameters = get_parameters(target)
    keyword_parameters = {
        parameter.name: parameter
        for parameter in parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    kwargs = {name: value for name, value in injected_kwargs.items() if name in keyword_parameters}

    def validate_options(value: Any) -> dict[str, Any]:
        fields = {}
        for name in _require_mapping(value):
            parameter = keyword_parameters.get(name)
            if name in kwargs or not (parameter or accepts_any_keyword(parameters)):
                raise UnknownOptionError(name, keyword_parameters.keys() - injected_kwargs.keys())
            fields[name] = core_schema.typed_dict_field(_build_schema(parameter.annotation if parameter else Any))
        for name, parameter in keyword_parameters.items():
            if parameter.default is parameter.empty and name not in kwargs:
                fields.setdefault(name, core_schema.typed_dict_field(core_schema.any_schema()))
        return SchemaValidator(core_schema.typed_dict_schema(fields)).validate_python(value)

    validator = SchemaValidator(core_schema.no_info_plain_validator_function(validate_options))
    return kwargs | validator.validate_python(options)


def _build_schema(annotation: Any) -> CoreSchema:
    if annotation is object:  # the caller parses it later, when its type is known
        return core_schema.any_schema()
    if isinstance(annotation, TypeAliasType):
        return _build_schema(annotation.__value__)
    origin = get_origin(annotation) or annotation
    args = get_args(annotation)
    if origin is Annotated:
        ranges = [metadata for metadata in args[1:] if isinstance(metadata, Range)]
        return core_schema.no_info_after_validator_function(partial(_check_ranges, ranges), _build_schema(args[0]))
    if origin in (Union, UnionType):
        members = [(_build_schema(member), UNION_LABEL) for member in args if member is not NoneType]
        union = core_schema.union_schema(list(members), mode="left_to_right")
        return core_schema.nullable_schema(union) if NoneType in args else union
    if origin is Literal:
        return core_schema.no_info_plain_validator_function(partial(_match_literal, args))
    if origin in _SCALAR_SCHEMAS:
        return _SCALAR_SCHEMAS[origin]
    if origin in (list, tuple, Sequence):
        return _build_sequence_schema(origin, args)
    if origin in (dict, Mapping):
        return _build_mapping_schema(*args or (Any, Any))
    if isinstance(origin, type) and dataclasses.is_dataclass(origin):
        return core_schema.no_info_plain_validator_function(partial(_create_dataclass, origin))
    return core_schema.no_info_plain_validator_function(_infer_scalars)


def _build_sequence_schema(origin: type, args: tuple) -> CoreSchema:
    item_schemas = [_build_schema(arg) for arg in args or (Any, ...) if arg is not Ellipsis]
    length = None
    schema: CoreSchema
    if origin is not tuple:
        schema = core_schema.list_schema(item_schemas[0], fail_fast=True)
    elif args and Ellipsis not in args:
        length = len(args)
        schema = core_schema.tuple_schema(item_schemas, fail_fast=True)
    else:
        schema = core_schema.tuple_schema(item_schemas, variadic_item_index=0, fail_fast=True)
    return core_schema.no_info_before_validator_function(partial(_require_sequence, length), schema)


def _build_mapping_schema(key_type: Any, value_type: Any) -> CoreSchema:
    key_schema = _build_schema(key_type)

    def validate_mapping(value: Any, handler: core_schema.ValidatorFunctionWrapHandler) -> dict:
        mapping = handler(_require_mapping(value))
        if len(mapping) < len(value):  # such as the keys 1 and 01
            keys = SchemaValidator(core_schema.list_schema(key_schema)).validate_python(list(value))
            raise DuplicateKeyError(keys)
        return mapping

    schema = core_schema.dict_schema(key_schema, _build_schema(value_type))
    return core_schema.no_info_wrap_validator_function(validate_mapping, schema)


def _create_dataclass(dataclass_type: type, value: Any) -> Any:
    if isinstance(value, dataclass_type):
        return value
    return dataclass_type(**validate_arguments(dataclass_type, {}, value))


def _require_mapping(value: Any) -> Mapping:
    if not isinstance(value, Mapping):
        raise MismatchError("a mapping of `key: value` pairs")
    return value


def _require_sequence(length: int | None, value: Any) -> Sequence:
    if length == 2 and isinstance(value, str):  # 480x854
        value = _SIZE_SEPARATOR.split(value)
    if not isinstance(value, list | tuple) or length not in (None, len(value)):
        raise MismatchError("a list" if length is None else f"a list of {length} values")
    return value


def _check_ranges(ranges: list[Range], value: float) -> float:
    for bounds in ranges:
        if not bounds.low <= value <= bounds.high:
            raise MismatchError(str(bounds))
    return value


def _match_literal(choices: tuple, value: Any) -> Any:
    """Compare as strings, so that "1" from a flag or a YAML file matches `Literal[1, 3]`."""
    choice_by_text = {str(choice): choice for choice in choices}
    if str(value) not in choice_by_text:
        raise UnknownChoiceError(value, choice_by_text)
    return choice_by_text[str(value)]


def _infer_scalars(value: Any) -> Any:
    """Convert the strings that spell a number or a boolean, in a value that has no usable annotation."""
    if isinstance(value, Mapping):
        return {key: _infer_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_infer_scalars(item) for item in value]
    if isinstance(value, str) and _JSON_SCALAR.fullmatch(value.lower()):
        return json.loads(value.lower())
    return value


def _coerce_boolean(value: Any) -> Any:
    return _BOOLEAN_BY_WORD.get(str(value).lower())


def _coerce_string(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return str(value) if is_number else value


def _coerce_number(number_type: type, value: Any) -> Any:
    """Convert a string or a NumPy scalar. pydantic's lax mode would also accept True, and "1.0" as an integer."""
    accepted_type = Integral if number_type is int else Real
    if isinstance(value, bool) or not isinstance(value, str | accepted_type):
        return None
    try:
        number = number_type(value)
        return number if math.isfinite(number) else None
    except OverflowError:
        return None


def _build_scalar_schema(description: str, coerce: Callable[[Any], Any], schema: CoreSchema) -> CoreSchema:
    coerced_schema = core_schema.no_info_before_validator_function(coerce, schema)
    return core_schema.custom_error_schema(coerced_schema, "scalar", custom_error_message=description)


_SCALAR_SCHEMAS = {
    bool: _build_scalar_schema("true or false", _coerce_boolean, core_schema.bool_schema(strict=True)),
    int: _build_scalar_schema("an integer", partial(_coerce_number, int), core_schema.int_schema(strict=True)),
    float: _build_scalar_schema("a number", partial(_coerce_number, float), core_schema.float_schema(strict=True)),
    str: _build_scalar_schema("a string", _coerce_string, core_schema.str_schema(strict=True)),
}
