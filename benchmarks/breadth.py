"""Times each command and each Python function, on a small synthetic dataset and on a ten times larger one.

python benchmarks/breadth.py [--frames 20]
"""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from PIL import Image

import surgzoo

SIZE = (720, 1280)
VIDEO_COUNT = 10

FIXED_COST_COMMANDS = [
    "--help",
    "list decoders",
    "list models *resnet18",
    "list studies",
    "info deeppyram_vgg16",
    "plugin new mynet",
    "bench {run} --frames 20",
    "explain {run} {data}/images/v0_0000.jpg --out maps --class class_1",
    "export {run} --out model.onnx",
    "push {run} lab/model --dry-run",
]

SCALING_COMMANDS = [
    "data check {data}",
    "train linknet_resnet18 --no-pretrained --data {data} --size 96x160 --epochs 1 --out {run}",
    "evaluate {run} --data {data} --split all",
    "evaluate {run} --data {data} --report {run}.html",
    "predict {run} {data}/images --out {run}-masks",
    "compare {run} {run}-masks --data {data}",
    "study study.yaml --data {data} --out {run}-study",
]

STUDY = """
settings: {size: 96x160, epochs: 1, pretrained: false}
grid: {model: [linknet_resnet18, unet_resnet18]}
"""


FRAME = "small/images/v0_0000.jpg"

FIXED_COST_FUNCTIONS: dict[str, Callable[[str], object]] = {
    "list_models": lambda _: surgzoo.list_models(),
    "list_weights": lambda _: surgzoo.list_weights(),
    "create": lambda _: surgzoo.create("deeppyram_vgg16"),
    "create_loss": lambda _: surgzoo.create_loss("ce_dice"),
    "info": lambda _: surgzoo.info("deeppyram_vgg16"),
    "load": lambda _: surgzoo.load("small-run"),
    "load, save": lambda _: surgzoo.load("small-run").save("saved"),
    "load, Model.predict": lambda _: surgzoo.load("small-run").predict(FRAME),
    "bench": lambda _: surgzoo.bench("small-run", frames=20),
    "explain": lambda _: surgzoo.explain("small-run", FRAME, "maps", classes=["class_1"]),
    "export": lambda _: surgzoo.export("small-run", "model.onnx"),
    "push": lambda _: surgzoo.push("small-run", "lab/model", dry_run=True),
    "new_plugin": lambda _: surgzoo.new_plugin("othernet"),
    "check_plugin": lambda _: surgzoo.check_plugin("linknet", "decoder"),
}

SCALING_FUNCTIONS: dict[str, Callable[[str], object]] = {
    "clear_cache, check_data": lambda data: (surgzoo.clear_cache(), surgzoo.check_data(data)),
    "train": lambda data: surgzoo.train(
        "linknet_resnet18", data, out=f"{data}-again", pretrained=False, size=(96, 160), epochs=1
    ),
    "evaluate": lambda data: surgzoo.evaluate(f"{data}-run", data, split="all"),
    "evaluate with a report": lambda data: surgzoo.evaluate(f"{data}-run", data, report=f"{data}.html"),
    "predict": lambda data: surgzoo.predict(f"{data}-run", f"{data}/images", f"{data}-masks"),
    "compare": lambda data: surgzoo.compare(f"{data}-run", f"{data}-masks", data),
    "stream": lambda data: deque(surgzoo.stream(f"{data}-run", sorted(Path(data, "images").iterdir())), 0),
}


def write_dataset(root: Path, frames: int) -> None:
    """Write smooth random images. A pixel's class is its largest color channel."""
    for subdirectory in ("images", "masks"):
        (root / subdirectory).mkdir(parents=True)
    for index in range(frames):
        colors = np.random.default_rng(index).integers(256, size=(4, 6, 3), dtype=np.uint8)
        image = Image.fromarray(colors).resize(SIZE[::-1], Image.Resampling.BICUBIC)
        stem = f"v{index % VIDEO_COUNT}_{index // VIDEO_COUNT:04}"
        image.save(root / "images" / f"{stem}.jpg")
        Image.fromarray(np.array(image).argmax(2).astype(np.uint8)).save(root / "masks" / f"{stem}.png")


def run_command(command: str, data: str) -> None:
    arguments = command.format(data=data, run=f"{data}-run").split()
    process = subprocess.run([sys.executable, "-m", "surgzoo", *arguments], capture_output=True, text=True)
    if process.returncode:
        raise click.ClickException(process.stderr)


def print_times(name: str, function: Callable[[str], object], datasets: list[str]) -> None:
    cells = []
    for data in datasets:
        start_time = time.perf_counter()
        function(data)
        cells.append(f"{time.perf_counter() - start_time:6.2f} s")
    print(f"{name[:64]:<65}", *cells, flush=True)


@click.command()
@click.option("--frames", default=20)
def main(frames: int) -> None:
    with TemporaryDirectory() as directory, chdir(directory):
        os.environ["SURGZOO_CACHE"] = f"{directory}/cache"
        Path("study.yaml").write_text(STUDY)
        write_dataset(Path("small"), frames)
        write_dataset(Path("large"), 10 * frames)
        for command in SCALING_COMMANDS:
            print_times(command, partial(run_command, command), ["small", "large"])
        for command in FIXED_COST_COMMANDS:
            print_times(command, partial(run_command, command), ["small"])
        print_times("import every function", lambda _: [getattr(surgzoo, name) for name in surgzoo.__all__], ["small"])
        for name, function in SCALING_FUNCTIONS.items():
            print_times(name, function, ["small", "large"])
        for name, function in FIXED_COST_FUNCTIONS.items():
            print_times(name, function, ["small"])


if __name__ == "__main__":
    main()
