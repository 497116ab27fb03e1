"""Terminal output: progress bars on standard error, and tables."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import track
from rich.table import Table

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def track_progress[T](items: Iterable[T], total: int | None, description: str) -> Iterable[T]:
    """Wrap `items` in a progress bar if standard error is a terminal."""
    if not console.is_terminal:
        return items
    return track(items, description, total, console=console, transient=True)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with the first column aligned left and the others right."""
    table = Table.grid(padding=(0, 2))
    for column_index in range(len(rows[0])):
        table.add_column(justify="right" if column_index else "left")
    for row in rows:
        table.add_row(*row)
    # An unlimited width keeps rich from wrapping cells, and users' class names are not markup.
    plain_console = Console(width=sys.maxsize, markup=False, emoji=False, highlight=False, color_system=None)
    with plain_console.capture() as capture:
        plain_console.print(table)
    return capture.get().splitlines()
