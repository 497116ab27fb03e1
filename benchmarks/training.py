"""`surgzoo train` beside the smp loop on Endoscapes: whole commands, with start-up, validation and saving.

python benchmarks/training.py ENDOSCAPES [--decoder unet] [--size 160 288] [--epochs 15] [--seeds 3] [--out DIR]
"""

import csv
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
from timing import time_functions

from surgzoo.training.dataloader import BatchLoader
from surgzoo.training.samples import SampleCache, TrainingSamples
from surgzoo.training.settings import resolve_settings
from surgzoo.training.setup import prepare_training


class TimedRun(NamedTuple):
    seconds: float
    scores: list[float]  # mIoU in percent, per epoch
    epoch_seconds: list[float]

    def get_time_to_score(self, target: float) -> float:
        """Return the seconds until an epoch first reaches `target`. Time outside the epochs counts in full."""
        for epoch, score in enumerate(self.scores, 1):
            if score >= target:
                return self.seconds - sum(self.epoch_seconds[epoch:])
        return float("inf")


def run_training(command: list[object], out: Path, epochs: int, seed: int) -> TimedRun:
    arguments = [sys.executable, *command, out, "--epochs", epochs, "--seed", seed]
    start_time = time.perf_counter()
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise click.ClickException(process.stderr)
    rows = list(csv.DictReader((out / "history.csv").read_text("utf-8-sig").splitlines()))
    return TimedRun(seconds, [100 * float(row["mean_iou"]) for row in rows], [float(row["seconds"]) for row in rows])


def time_data_loading(run: Path) -> float:
    """Return the seconds to load one epoch's batches alone, an upper bound on the time that training waits for them."""
    setup = prepare_training(resolve_settings(run / "settings.yaml", {}), None)
    samples = TrainingSamples(SampleCache(setup.dataset, setup.split.train, setup.size))
    loader = BatchLoader(samples, setup.settings, setup.device)
    return time_functions({"data": lambda: deque(loader.iterate_epoch(1), 0)}, 3)["data"].median


@click.command()
@click.argument("root")
@click.option("--decoder", default="unet")
@click.option("--size", nargs=2, default=(160, 288))
@click.option("--epochs", default=15)
@click.option("--seeds", default=3)
@click.option("--out", help="Keep the runs here.")
def main(root: str, decoder: str, size: tuple[int, int], epochs: int, seeds: int, out: str | None) -> None:
    model = f"{decoder}_resnet18"
    commands: dict[str, list[object]] = {
        "smp": [Path(__file__).with_name("smp_loop.py"), root, "--decoder", decoder, "--size", *size],
        "surgzoo": ["-m", "surgzoo", "train", model, "--data", root, "--size", "{}x{}".format(*size), "--out"],
    }
    runs: dict[str, list[TimedRun]] = {name: [] for name in commands}
    with TemporaryDirectory() as temporary_directory:
        for seed in range(seeds):
            for name, command in commands.items():
                run = run_training(command, Path(out or temporary_directory, f"{name}-{seed}"), epochs, seed)
                runs[name].append(run)
                print(f"{model} {size} seed {seed} {name:<8}{run.seconds:7.1f} s, {run.scores[-1]:.1f}", flush=True)
        loading_seconds = time_data_loading(Path(out or temporary_directory, "surgzoo-0"))
    target = fmean(run.scores[-1] for run in runs["smp"])
    for name, library_runs in runs.items():
        print(
            f"{name:<8} final mIoU {fmean(run.scores[-1] for run in library_runs):.1f}, "
            f"command {fmean(run.seconds for run in library_runs):.1f} s, "
            f"epoch {median(seconds for run in library_runs for seconds in run.epoch_seconds):.2f} s, "
            f"first at {target:.1f} after {median(run.get_time_to_score(target) for run in library_runs):.1f} s"
        )
    print(f"An epoch of surgzoo's batches alone takes {loading_seconds:.2f} s")


if __name__ == "__main__":
    main()
