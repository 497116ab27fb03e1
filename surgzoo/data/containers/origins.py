"""Rewrites messages so that they name a file in the user's container instead of its copy in the cache."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from surgzoo.data.pairing import PairingProblem
from surgzoo.errors import MultipleErrors, SurgzooError


def restore_paths(messages: list[str], origins: Mapping[str, str]) -> list[str]:
    """Replace each key of `origins`, which is `Listing.origins`, with its value."""
    if not origins:
        return messages
    cached_paths = "|".join(map(re.escape, sorted(origins, key=len, reverse=True)))
    pattern = re.compile(rf"(?:{cached_paths})(?![\w-]|\.\w)")

    def restore_text(text: str) -> str:
        for _ in range(2):  # a Parquet file may be inside an archive
            text = pattern.sub(lambda match: origins[match[0]], text)
        return text

    def restore_message(message: str) -> str:
        if not isinstance(message, PairingProblem):
            return restore_text(message)
        images, masks = ([Path(restore_text(str(path))) for path in paths] for paths in (message.images, message.masks))
        return PairingProblem(restore_text(message), images, masks)

    return list(map(restore_message, messages))


@contextmanager
def restore_paths_in_errors(origins: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except SurgzooError as error:
        if origins:
            error.args = tuple(restore_paths([str(error)], origins))
        if isinstance(error, MultipleErrors):
            error.problems = restore_paths(error.problems, origins)
        raise
