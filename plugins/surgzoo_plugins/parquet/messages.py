"""Formats the dataset.yaml lines that resolve an ambiguity."""

from collections.abc import Iterable
from itertools import islice

import yaml

MAX_LINES = 12


def format_manifest_lines(key: str, values: Iterable[object]) -> str:
    """Return a sentence and one line for each of `values`, quoted where YAML requires it."""
    mappings = (
        yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, width=float("inf"))
        for value in islice(values, MAX_LINES)
    )
    lines = "".join(f"\n      {mapping.strip()[1:-1]}" for mapping in mappings)
    return f"Add one of these lines to dataset.yaml:{lines}"
