"""Time and peak memory of a whole `surgzoo` command."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's size, so a minimal process launches the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure_command(arguments: Sequence[object], directory: Path) -> Usage:
    """Run the command in `directory`, which also holds its cache. The caller checks its outputs."""
    command = [sys.executable, "-m", "surgzoo", *map(str, arguments)]
    environment = os.environ | {"SURGZOO_CACHE": str(directory / "cache")}
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], cwd=directory, env=environment)
    seconds = time.perf_counter() - start_time
    cpu_seconds, max_rss = map(float, output.split())
    return Usage(seconds, cpu_seconds, max_rss / (1 << 20 if sys.platform == "darwin" else 1 << 10))
