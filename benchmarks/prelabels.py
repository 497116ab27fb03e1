"""Times `predict` with each `format` against plain `predict`: `python benchmarks/prelabels.py MODEL FRAMES`."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import surgzoo

REPETITION_COUNT = 3


def measure_milliseconds_per_frame(model: surgzoo.Model, frames: Path, format_name: str | None) -> float:
    with TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        paths = surgzoo.predict(model, frames, output_directory, format=format_name)
        return 1000 * (time.perf_counter() - start) / len(paths)


def main() -> None:
    model = surgzoo.load(sys.argv[1])
    frames = Path(sys.argv[2])
    timings: dict[str | None, list[float]] = {name: [] for name in (None, *surgzoo.list_plugins("writer"))}
    for _ in range(REPETITION_COUNT):
        for format_name, milliseconds in timings.items():
            milliseconds.append(measure_milliseconds_per_frame(model, frames, format_name))
    for format_name, milliseconds in timings.items():
        print(f"{format_name or 'masks and overlays':<20}{min(milliseconds):8.1f} ms per frame")


if __name__ == "__main__":
    main()
