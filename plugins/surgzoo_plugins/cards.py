"""Exposes the path of each file in `cards/` as a module attribute, which is what an entry point can refer to."""

from pathlib import Path

from surgzoo.model import CARDS_DIRECTORY


def __getattr__(name: str) -> Path:
    path = CARDS_DIRECTORY / f"{name}.md"
    if not path.is_file():
        raise AttributeError(f"module {__name__!r} has no card {name!r}: {path} does not exist")
    return path
