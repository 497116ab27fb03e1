"""Validates plain data (YAML, JSON, flags, keyword arguments) against type annotations."""

from surgzoo.schema.constraints import Count, Fraction, Natural, NonNegative, Positive, Range, Side, Size
from surgzoo.schema.parsing import bind_arguments, check_keywords, parse, to_list
from surgzoo.schema.signatures import accepts_any_keyword, declares_parameter, get_parameters

__all__ = [
    "Count",
    "Fraction",
    "Natural",
    "NonNegative",
    "Positive",
    "Range",
    "Side",
    "Size",
    "accepts_any_keyword",
    "bind_arguments",
    "check_keywords",
    "declares_parameter",
    "get_parameters",
    "parse",
    "to_list",
]
