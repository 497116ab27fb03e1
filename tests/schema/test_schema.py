from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgzoo import SurgzooError, schema
from surgzoo.errors import ConfigError

LONG_TEXT = "x" * 500_000

type Ratio = schema.Fraction


@dataclass
class Options:
    mode: Literal["fast", "exact"] = "fast"
    counts: dict[int, int] = field(default_factory=dict)
    groups: dict[str, list[int]] = field(default_factory=dict)
    ratio: Ratio = 0.5


@pytest.mark.parametrize(
    "data",
    [
        {LONG_TEXT: 1},
        {"mode": LONG_TEXT},
        {"counts": [LONG_TEXT] * 20_000},
        {"counts": {LONG_TEXT: 1}},
        {"groups": {LONG_TEXT: [LONG_TEXT]}},
    ],
    ids=["option", "choice", "list", "key", "path"],
)
def test_schema_errors_are_bounded(data):
    with pytest.raises(SurgzooError) as raised:
        schema.parse(Options, data, "input")
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize(
    ("data", "message"),
    [({"counts": {"1": 5, "01": 6}}, "counts: the key 1 is repeated"), ({"ratio": 2}, "between 0 and 1")],
)
def test_schema_drops_no_value_or_constraint(data, message):
    with pytest.raises(SurgzooError, match=message):
        schema.parse(Options, data, "input")


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (schema.Size, "480x854", (480, 854)),
        (Literal[1, 3], "1", 1),
        (bool, "No", False),
        (str, 12, "12"),
        (str, Path("frames"), "frames"),
        (str, "\udcff", "\udcff"),  # a file name that is not UTF-8
        (int, np.int64(2**60 + 1), 2**60 + 1),
        (float, "1e-3", 0.001),
        (int | str, "1.0", "1.0"),
        (dict[str, Any], {"width": "8", "name": "08"}, {"width": 8, "name": "08"}),
    ],
)
def test_parse_coerces_strings_and_scalars(annotation, value, expected):
    actual = schema.parse(annotation, value, "input")
    assert actual == expected
    assert type(actual) is type(expected)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, True, "input: expected an integer, got True."),
        (int, 2.5, "input: expected an integer, got 2.5."),
        (float, "nan", "input: expected a number, got 'nan'."),
        (str, None, "input: expected a string, got no value."),
        (schema.Size, [1, 2, 3], "input: expected a list of 2 values, got [1, 2, 3]."),
        (int | list[int], [1, "x"], "input: [1]: expected an integer, got 'x'."),
        (Options, {"groups": {"tools": [1, []]}}, "input: groups.tools[1]: expected an integer, got []."),
        (Options, {"mod": "fast"}, "input: Unknown option 'mod'. Did you mean 'mode'?"),
        (Options, {"mode": "fats"}, "input: Unknown mode 'fats'. Did you mean 'fast'?"),
    ],
)
def test_parse_names_the_key_and_the_expected_and_actual_values(annotation, value, message):
    with pytest.raises(ConfigError) as raised:
        schema.parse(annotation, value, "input")
    assert str(raised.value) == message


@given(st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False))
def test_parse_inverts_repr_for_numbers(number):
    assert schema.parse(int | float, repr(number), "input") == number


def test_bind_arguments_injects_only_declared_keywords_and_requires_the_others():
    def build(channels: int, width: schema.Count) -> None: ...

    injected_kwargs = {"channels": 3, "strides": [2]}
    assert schema.bind_arguments(build, injected_kwargs, {"width": "8"}, "input") == {"channels": 3, "width": 8}
    with pytest.raises(ConfigError, match="width is missing"):
        schema.bind_arguments(build, injected_kwargs, {}, "input")
    with pytest.raises(ConfigError, match="Unknown option 'channels'"):
        schema.bind_arguments(build, injected_kwargs, {"channels": 1, "width": 8}, "input")


def test_check_keywords_suggests_the_parameter_for_a_synonym():
    @schema.check_keywords
    def fit(lr):
        return lr

    assert fit(lr=1) == 1
    with pytest.raises(ConfigError, match="Did you mean 'lr'"):
        fit(learning_rate=1)
