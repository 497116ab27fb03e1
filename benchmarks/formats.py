"""The first `surgzoo data check` of each format at 1,000 and 10,000 frames of 108x192.

python benchmarks/formats.py [FORMAT...]
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import formats_containers
import formats_masks
import formats_polygons
from commands import measure_command

FRAME_COUNTS = (1_000, 10_000)
WRITERS = {
    name.removeprefix("write_"): function
    for module in (formats_polygons, formats_masks, formats_containers)
    for name, function in vars(module).items()
    if name.startswith("write_")
}


def measure_format(name: str, frame_count: int) -> str:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "data").mkdir()
        WRITERS[name](directory / "data", frame_count)
        usage = measure_command(["data", "check", "data", "--json", "report.json"], directory)
        report = json.loads((directory / "report.json").read_bytes())
    if report["problems"] or report["frames"] != frame_count:
        raise click.ClickException(f"{name}: read {report['frames']} frames, with the problems {report['problems']}.")
    return f"{usage.cpu_seconds:.1f} s, {usage.megabytes:.0f} MB"


@click.command()
@click.argument("formats", nargs=-1, type=click.Choice(list(WRITERS)))
def main(formats: tuple[str, ...]) -> None:
    print("| Format | CPU time and peak memory at 1,000 frames | At 10,000 |\n|---|---|---|")
    for name in formats or WRITERS:
        print(f"| `{name}` | {' | '.join(measure_format(name, count) for count in FRAME_COUNTS)} |", flush=True)


if __name__ == "__main__":
    main()
