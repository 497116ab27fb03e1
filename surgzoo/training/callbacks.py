"""The `callbacks` of `train`: their validation, and how a subprocess calls those of its parent."""

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surgzoo.errors import ConfigError
from surgzoo.utils.files import encode_json, read_json, write_files

POLL_INTERVAL_SECONDS = 0.02

Callback = Callable[[dict[str, Any]], object]


def check_callbacks(callbacks: object) -> None:
    """Raise unless `callbacks` is a list of functions that take one argument, before an epoch is spent on it."""
    if not isinstance(callbacks, list | tuple):
        raise ConfigError(f"callbacks: expected a list of functions, as in [print], got {type(callbacks).__name__}.")
    for index, callback in enumerate(callbacks):
        expectation = f"callbacks[{index}]: expected a function that takes an epoch's history row"
        if not callable(callback):
            raise ConfigError(f"{expectation}, got {type(callback).__name__}.")
        if inspect.iscoroutinefunction(callback) or inspect.isgeneratorfunction(callback):
            raise ConfigError(f"{expectation}, got a coroutine or generator function, whose body would never run.")
        try:
            inspect.signature(callback).bind({})
        except ValueError:  # some built-in functions have no signature
            pass
        except TypeError as error:
            raise ConfigError(f"{expectation}, got one that cannot be called with one argument ({error}).") from None


def run_callbacks(callbacks: Sequence[Callback], row: Any) -> None:
    for callback in callbacks:
        callback(dict(row))


@dataclass(frozen=True)
class RowChannel:
    """Passes history rows from a subprocess to its parent, through the file `path`.

    Callbacks must run in the caller's process, where their closures and the session of a tracker exist.
    """

    path: Path

    def send_row(self, row: dict[str, Any]) -> None:
        """Block until the parent has run the callbacks, so that training does not continue past one that raises."""
        write_files({self.path: encode_json(row)}, durable=False)
        while self.path.exists():
            time.sleep(POLL_INTERVAL_SECONDS)

    def deliver_row(self, callbacks: Sequence[Callback]) -> None:
        """Run `callbacks` on the pending row, if there is one."""
        if self.path.exists():
            run_callbacks(callbacks, read_json(self.path))
            self.path.unlink()
