"""The `video` and `patient` regular expressions of dataset.yaml, matched under a timeout."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from surgzoo.data.dataset import Frame
from surgzoo.errors import ConfigError

MAX_PATTERN_LENGTH = 1000
MAX_REPEATS = 100_000
TIMEOUT_SECONDS = 1.0
TIMEOUT_SECONDS_PER_FRAME = 0.001


def compile_pattern(key: str, pattern: str) -> Any:
    """Compile the value of the dataset.yaml key `key`, which must have a capture group."""
    import regex  # unlike `re`, it supports a timeout

    if len(pattern) > MAX_PATTERN_LENGTH or _estimate_repeats(pattern) > MAX_REPEATS:
        raise ConfigError(
            f"`{key}` is over the limit of {MAX_PATTERN_LENGTH:,} characters or {MAX_REPEATS:,} repeats. "
            "Simplify the pattern."
        )
    try:
        compiled_pattern = regex.compile(pattern)
        if not compiled_pattern.groups:
            raise regex.error("it has no capture group")
    except (regex.error, RecursionError) as error:
        raise ConfigError(
            f"`{key}` must be a regular expression whose first group is the {key} id, such as '^(\\d+)_'. "
            f"Got '{pattern}': {error}."
        ) from None
    return compiled_pattern


def match_frames(key: str, pattern: str, frames: Sequence[Frame]) -> Iterator[str | None]:
    """Yield the first group of `pattern` in each frame's `local_path`, or else its key, or else its file name."""
    compiled_pattern = compile_pattern(key, pattern)
    deadline = time.monotonic() + TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_FRAME * len(frames)
    for frame in frames:
        paths = (frame.local_path or frame.key, frame.key, frame.key.rpartition("/")[2])
        timeout = min(TIMEOUT_SECONDS, max(1e-6, deadline - time.monotonic()))
        try:
            matches = (compiled_pattern.search(path, timeout=timeout) for path in paths)
            yield next((match[1] for match in matches if match and match[1]), None)
        except (TimeoutError, MemoryError):
            raise ConfigError(
                f"`{key}: {pattern}` in dataset.yaml timed out on {frame.key}. Remove its nested quantifiers."
            ) from None


def _estimate_repeats(pattern: str) -> int:
    """Return an upper bound on the repeats that compilation unrolls. The counts of nested groups multiply."""
    group_repeats = math.prod(max(1, int(count)) for count in re.findall(r"\)\{(\d+)", pattern))
    atom_repeats = max([1, *map(int, re.findall(r"(?<!\))\{(\d+)", pattern))])
    return group_repeats * atom_repeats
