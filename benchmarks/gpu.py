"""Runs the CUDA tests and every GPU benchmark.

python benchmarks/gpu.py ENDOSCAPES OUT

It needs the `test` extra. Each step's output is printed, and saved in OUT beside the runs.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import torch

ROOT = Path(__file__).parents[1]


class Step(NamedTuple):
    name: str
    arguments: list[object]  # of the Python interpreter
    cuda_graphs: bool = False


def generate_steps(data: Path, out: Path) -> Iterator[Step]:
    yield Step("tests", ["-m", "pytest", "-q", "--dist", "load", "-m", "cuda"])
    yield Step("deeppyram", ["benchmarks/deeppyram.py", "--batch-size", 8, "--compiled"])
    for decoder in ("unet", "linknet"):
        options = ["--decoder", decoder, "--seeds", 1, "--out", out / decoder]
        yield Step(f"training-{decoder}", ["benchmarks/training.py", data, *options])

    train = ["-m", "surgzoo", "train", "--data", data, "--out"]
    unet_options = ["unet_resnet18", "--size", "160x288", "--epochs", 15]
    yield Step("training-unet-graphs", [*train, out / "unet-graphs", *unet_options], cuda_graphs=True)
    yield Step("ternausnet", [*train, out / "ternausnet", "ternausnet", "--no-pretrained", "--epochs", 1])

    image = min(data.glob("val_seg/*.jpg"))
    predict = ["benchmarks/predict.py", out / "linknet" / "surgzoo-0", out / "ternausnet", "--images", image.parent]
    yield Step("predict", predict)
    yield Step("predict-graphs", predict, cuda_graphs=True)
    yield Step("best", [*train, out / "best", "--recipe", "best"])


def run_step(step: Step, out: Path) -> bool:
    """Run `step`, and return whether it succeeded."""
    environment = os.environ | {"SURGZOO_CUDA_GRAPHS": str(int(step.cuda_graphs)), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, *map(str, step.arguments)]
    log_path = out / f"{step.name}.log"
    with log_path.open("w") as log_file:
        process = subprocess.run(command, cwd=ROOT, env=environment, stdout=log_file, stderr=log_file)
    print(f"{log_path.read_text()}== {step.name} exited with {process.returncode}\n", flush=True)
    return process.returncode == 0


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("out", type=click.Path(resolve_path=True, path_type=Path))
def main(data: Path, out: Path) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException("No CUDA device is available.")
    out.mkdir(parents=True)
    failed_names = [step.name for step in generate_steps(data, out) if not run_step(step, out)]
    if failed_names:
        raise click.ClickException(f"These steps failed: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
