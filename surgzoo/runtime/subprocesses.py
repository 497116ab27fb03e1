"""Calls a function in a new interpreter. Unlike `multiprocessing`, this never re-executes the caller's script."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

from surgzoo.errors import SurgzooError

_CHILD_SCRIPT = (
    "import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); "
    "from surgzoo.runtime.subprocesses import run_child; run_child()"
)
_SIGINT_EXIT_CODE = 130


class SubprocessCall:
    """A function call in a child process, which starts on construction.

    The child is killed when the context exits, and exits by itself if the parent is killed.
    """

    def __init__(self, function: Callable[[], Any], environment: Mapping[str, str], log_file: IO | None = None) -> None:
        self._temporary_directory = TemporaryDirectory()
        self._outcome_path = Path(self._temporary_directory.name, "outcome")
        # Two pickles, since the child needs `sys.path` to unpickle the function.
        payload = pickle.dumps(sys.path) + pickle.dumps((function, self._outcome_path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=log_file,
            env=os.environ | dict(environment),
            bufsize=0,
        )
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `result` reports an early exit
            self.process.stdin.write(payload)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self.process, self._temporary_directory:
            self.process.kill()

    @property
    def has_outcome(self) -> bool:
        """Whether the function has returned or raised a `SurgzooError`, as opposed to crashing."""
        return self._outcome_path.exists()

    def result(self) -> Any:
        """Wait for the call, and return its value or raise its error, like `Future.result`."""
        exit_code = self.process.wait()
        if not self.has_outcome:
            if exit_code < 0:
                raise SurgzooError(f"A subprocess was killed by signal {-exit_code}, possibly for lack of memory.")
            raise SurgzooError(f"A subprocess crashed with exit code {exit_code}; its output has the traceback.")
        outcome = pickle.loads(self._outcome_path.read_bytes())
        if isinstance(outcome, SurgzooError):
            raise outcome
        if exit_code:
            raise SurgzooError(f"A subprocess failed with exit code {exit_code} after its function had returned.")
        return outcome


def make_picklable(error: SurgzooError) -> SurgzooError:
    """Return `error`, as a plain `SurgzooError` if it is of a subclass that another process might not unpickle."""
    return error if type(error).__module__ == SurgzooError.__module__ else SurgzooError(str(error))


def run_child() -> None:
    """Run in the child process: read a function from standard input, call it and write the outcome."""
    function, outcome_path = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        outcome_path.write_bytes(pickle.dumps(function()))
    except SurgzooError as error:
        outcome_path.write_bytes(pickle.dumps(make_picklable(error)))
        sys.exit(1)
    except KeyboardInterrupt:  # the parent receives the signal too, and reports it
        sys.exit(_SIGINT_EXIT_CODE)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns at EOF, when the parent's end of the pipe closes
    os._exit(1)
